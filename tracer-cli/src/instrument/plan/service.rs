//! Answers the requests of traced processes for plans, on a thread of its own, and reports what came of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustc_hash::FxHashSet;
use tracer_rt::log::Kind;
use tracer_rt::plan::{Answer, Header, Request};
use tracer_rt::region::Region;

use super::cache::Cache;
use super::outcomes::{Outcome, Outcomes};
use super::probes::ProbeFinder;
use super::selection::Wanted;
use super::{ModuleRefusal, Refusal};
use crate::binary::{self, Binary, Image, Search};
use crate::os::System;
use crate::text::{count, counted, printable};
use crate::trace::{Choices, Module, Status, Trace};

/// The thread is woken for each request and at the end, so this is only a precaution.
const WAIT_NS: u64 = 1_000_000_000;
/// The summary names this many modules, and counts the rest together.
const NAMED_MODULES: usize = 5;

/// What the user is told when the run is over.
#[derive(Default)]
pub struct Report {
    pub remarks: Vec<String>,
    pub warnings: BTreeSet<String>,
    /// These are for the trace's status, which has fields of the same names.
    pub unpatched: Vec<String>,
    pub untimed_imports: BTreeSet<(String, u64)>,
    pub choices: Vec<Choices>,
}

impl Report {
    /// Returns the remarks, which are not kept.
    pub fn store(self, status: &mut Status) -> Vec<String> {
        self.warnings.into_iter().for_each(|warning| status.warn(warning));
        status.unpatched.extend(self.unpatched);
        status.untimed_imports.extend(self.untimed_imports);
        status.choices.extend(self.choices);
        self.remarks
    }
}

pub struct Planner {
    wanted: Wanted,
    search: Search,
    cache: Cache,
    answered: FxHashSet<Request>,
    /// For a process that was attached to, which may be in a container or be another user's: the ring file, to which its
    /// plans are added.
    ring_file: Option<File>,
    /// The answers that are ready before it asks: a module, whether it is the program, and where its plan is.
    prepared: Vec<(Module, bool, Vec<u8>)>,
    /// The counts of each plan that was handed out, by its module's path.
    plans: BTreeMap<String, Header>,
    outcomes: Outcomes,
    probe_finder: ProbeFinder,
    report: Report,
}

impl Planner {
    /// `None` if nothing is wanted. `program` is the first to run. The shim never asks about a static one, so its
    /// refusal is noted now.
    pub fn new(wanted: &Wanted, search: &Search, program: &Path) -> Result<Option<Planner>> {
        if wanted.is_nothing() {
            return Ok(None);
        }
        let mut planner = Planner::with(wanted, search, None)?;
        if let Ok(module) = binary::module_at(program)
            && let Ok(image) = Image::open(&module, &planner.search)
            && image.file.is_static()
            && let Err(refusal) = super::check(&image)
        {
            planner.warn(&module, refusal);
        }
        Ok(Some(planner))
    }

    pub fn for_running(wanted: &Wanted, search: &Search, ring_file: File) -> Result<Planner> {
        Planner::with(wanted, search, Some(ring_file))
    }

    fn with(wanted: &Wanted, search: &Search, ring_file: Option<File>) -> Result<Planner> {
        ensure!(cfg!(target_arch = "x86_64"), "--patch and --library-calls only work on x86-64");
        let (wanted, search, cache) = (wanted.clone(), search.clone(), Cache::open()?);
        let (answered, prepared, plans, outcomes, report) = Default::default();
        let probe_finder = ProbeFinder::new(&wanted.probes);
        Ok(Planner {
            wanted,
            search,
            cache,
            answered,
            ring_file,
            prepared,
            plans,
            outcomes,
            probe_finder,
            report,
        })
    }

    /// Plans modules that no process has asked about, to learn what becomes of the probes.
    pub fn rehearse(wanted: &Wanted, search: &Search, modules: &[(Module, bool)]) -> Result<Planner> {
        let mut planner = Planner::with(wanted, &search.with_debuginfod(), None)?;
        planner.prepare(modules);
        Ok(planner)
    }

    pub fn probe_finder(&self) -> &ProbeFinder {
        &self.probe_finder
    }

    /// The functions that patterns have been tried on.
    pub fn searched_names(&self) -> Trace {
        self.outcomes.searched_names(&self.search)
    }

    /// Plans the modules that a running process has, so that it does not wait for that while it is stopped. Each comes
    /// with whether it is the program. Returns whether there may be anything to patch, now or in a later library.
    pub fn prepare(&mut self, modules: &[(Module, bool)]) -> bool {
        for (module, is_program) in modules {
            let answer = self.answer(module, *is_program);
            self.prepared.push((module.clone(), *is_program, answer));
        }
        self.wanted.has_names() || self.prepared.iter().any(|(.., answer)| !answer.is_empty())
    }

    /// Call it before the first process starts, with a search that can find the files of running processes.
    pub fn serve<'a>(mut self, region: &'a Region, search: &Search) -> Result<Service<'a>> {
        self.search = search.clone();
        let (requests, copy) = (&region.header().planning, *region);
        requests.announce(&System::of(region.preface()), std::process::id());
        let serve = move || {
            let (_withdraw, system) = (Withdraw(&copy), System::of(copy.preface()));
            while copy.header().planning.is_on() {
                copy.header().planning.serve(&system, WAIT_NS, |_| self.answer_all(&copy));
            }
            self.into_report(&copy)
        };
        Ok(Service { region, thread: Some(std::thread::Builder::new().name("planner".into()).spawn(serve)?) })
    }

    fn answer_all(&mut self, region: &Region) {
        for request in region.log().all(Kind::PlanRequest).map(|entry| Request::decode(&entry)) {
            if !self.answered.insert(request) {
                continue;
            }
            let Some((module, _)) = Module::from_log(region.log(), request.file) else { continue };
            let answer = self.answer(&module, request.is_program);
            region.intern(&System::of(region.preface()), Kind::PlanAnswer, &[&request.encode(), &answer]);
        }
    }

    /// Where the module's plan is, as [`Answer`] has it.
    fn answer(&mut self, module: &Module, is_program: bool) -> Vec<u8> {
        // The loader may know it by another path than the kernel does.
        let without_path = |module: &Module| Module { path: Vec::new(), ..module.clone() };
        let is_it = |(known, role, _): &&(Module, bool, _)| {
            *role == is_program && without_path(known) == without_path(module)
        };
        if let Some((.., answer)) = self.prepared.iter().find(is_it) {
            return answer.clone();
        }
        let answer = self.plan(module, is_program).and_then(|planned| match (planned, &self.ring_file) {
            (None, _) => Ok(Vec::new()),
            (Some(path), None) => Ok(path.into_os_string().into_encoded_bytes()),
            (Some(path), Some(ring_file)) => {
                append(&path, ring_file).context("its plan cannot be added to the trace")
            }
        });
        answer.unwrap_or_else(|error| {
            self.warn(module, format!("{error:#}"));
            Vec::new()
        })
    }

    /// `None` if nothing of the module is to be patched.
    fn plan(&mut self, module: &Module, is_program: bool) -> Result<Option<PathBuf>> {
        if !self.wanted.may_apply(is_program) {
            return Ok(None);
        }
        let binary = Binary::open(module, &self.search).map_err(|problem| anyhow!(problem))?;
        let ((mut selection, matches), image) =
            (self.wanted.select(module, &binary, is_program), &binary.image);
        self.outcomes.searched.push(module.clone());
        for found in matches.iter().filter(|found| found.function.is_none()) {
            self.outcomes.add(found.pattern, Outcome::Indirect);
        }
        if selection.has_functions() && image.has_hooks() && self.ring_file.is_some() {
            bail!(
                "it has hooks, which only reach a shim that it was started with; restart it with TRACER_PAUSED=1 \
                 LD_PRELOAD=$(tracer-cli shim)"
            );
        }
        if selection.has_functions() && image.has_hooks() {
            let name = printable(&module.file_name()).into_owned();
            self.report.remarks.push(format!("{name} is not patched: {}", ModuleRefusal::HasHooks));
            matches.iter().for_each(|found| self.outcomes.add(found.pattern, Outcome::Traced));
            selection.all_functions = false;
            selection.functions.clear();
        }
        let probed = self.probe_finder.select(module, &binary, is_program, &mut selection);
        if !selection.has_functions() && !selection.library_calls && probed.is_empty() {
            return Ok(None);
        }
        let path = self.cache.path(module, image, &selection);
        let (header, notes) = match self.cache.find(&path) {
            Some(found) => found,
            None => match super::make(image, &selection) {
                Ok(planned) => self.cache.store(&path, &planned.file)?,
                Err(refusal) => {
                    self.probe_finder.note_verdicts(&probed, &binary, |_| Some(refusal.to_string()));
                    // A wide pattern reaches these in every process.
                    ensure!(matches!(refusal, ModuleRefusal::Loader | ModuleRefusal::Unwinder), "{refusal}");
                    let name = printable(&module.file_name()).into_owned();
                    self.report.unpatched.push(format!("{name} is not patched: {refusal}"));
                    return Ok(None);
                }
            },
        };
        self.probe_finder.note_verdicts(&probed, &binary, |address| {
            let refusal = notes.verdicts.get(&address).copied().unwrap_or(Some(Refusal::SharedCode));
            refusal.map(|refusal| refusal.explanation().into())
        });
        self.probe_finder.note_cut_short(&binary, &notes.cut_short);
        for found in matches {
            if let Some(verdict) = found.function.and_then(|address| notes.verdicts.get(&address)) {
                self.outcomes.add(found.pattern, verdict.map_or(Outcome::Traced, Outcome::Refused));
            }
        }
        self.report
            .untimed_imports
            .extend(notes.untimed_slots.iter().map(|&slot| (module.display_path(), slot)));
        self.plans.insert(module.display_path(), header);
        if !self.report.choices.iter().any(|choices| choices.is_for(module)) {
            self.report.choices.push(super::choices::of_selection(module, image, &selection));
        }
        Ok((header.functions.bytes > 0).then_some(path))
    }

    fn warn(&mut self, module: &Module, why: impl std::fmt::Display) {
        self.report.warnings.insert(format!("{} is not patched: {why}", module.file_name()));
    }

    fn into_report(mut self, region: &Region) -> Report {
        if !self.answered.is_empty() || !self.prepared.is_empty() {
            self.report.warnings.extend(self.outcomes.warnings(&self.wanted.patterns, &self.search));
            self.report
                .warnings
                .extend(self.probe_finder.warnings(|| self.outcomes.searched_names(&self.search)));
        }
        self.report.remarks.extend(self.probe_finder.remark_on_tail_calls());
        summarize(&self.plans, region.header().restored_functions.load(Relaxed), &mut self.report);
        self.report
    }
}

/// Adds a plan to the ring file, at the start of a page. Returns the answer that says where.
fn append(plan: &Path, mut ring_file: &File) -> Result<Vec<u8>> {
    let offset = ring_file.seek(SeekFrom::Start(ring_file.metadata()?.len().next_multiple_of(4096)))?;
    let len = std::io::copy(&mut File::open(plan)?, &mut ring_file)?;
    Ok(Answer::appended(offset, len).concat())
}

/// The planner's thread, which is not left running when the rings are unmapped.
pub struct Service<'a> {
    region: &'a Region,
    thread: Option<JoinHandle<Report>>,
}

impl Service<'_> {
    pub fn finish(&mut self) -> Report {
        drop(Withdraw(self.region));
        let failed = |_| Report {
            warnings: ["the planner failed, so later modules were not patched".into()].into(),
            ..Report::default()
        };
        self.thread.take().map(|thread| thread.join().unwrap_or_else(failed)).unwrap_or_default()
    }
}

impl Drop for Service<'_> {
    fn drop(&mut self) {
        self.finish();
    }
}

/// Tells waiting processes and the planner's thread that no more answers will come, even after a panic.
struct Withdraw<'a>(&'a Region);

impl Drop for Withdraw<'_> {
    fn drop(&mut self) {
        self.0.header().planning.announce(&System::of(self.0.preface()), 0);
    }
}

fn summarize(plans: &BTreeMap<String, Header>, restored: u32, report: &mut Report) {
    let total =
        |field: fn(&Header) -> u32| plans.values().map(|header| u64::from(field(header))).sum::<u64>();
    let (traced, refused) = (total(|it| it.traced), total(|it| it.refused));
    if traced + refused > 0 {
        let with_functions = plans.iter().filter(|(_, header)| header.traced + header.refused > 0);
        let names: Vec<_> = with_functions.map(|(path, _)| printable(crate::text::file_name(path))).collect();
        let modules = if names.len() > NAMED_MODULES {
            counted(names.len() as u64, "module")
        } else {
            names.join(", ")
        };
        let left_out = match refused {
            0 => "none left out".to_owned(),
            _ => format!("{} left out; `tracer-cli inspect --all FILE` says why", count(refused)),
        };
        let lines = if refused > 0 { &mut report.unpatched } else { &mut report.remarks };
        lines.push(format!("patched {} of {modules}, {left_out}", counted(traced, "function")));
    }
    let (timed, untimed, unread) =
        (total(|it| it.timed_calls), total(|it| it.untimed_calls), total(|it| it.unread));
    if timed + untimed + unread > 0 {
        let mut remark = format!("patched {} into libraries", counted(timed + untimed, "call"));
        if untimed > 0 {
            remark += &format!("; {} of them, such as tail calls, are counted but not timed", count(untimed));
        }
        if unread > 0 {
            remark +=
                &format!("; those of {} that cannot be patched are left out", counted(unread, "function"));
        }
        let lines = if unread > 0 { &mut report.unpatched } else { &mut report.remarks };
        lines.push(remark);
    }
    if restored > 0 {
        report
            .remarks
            .push(format!("put back the original code of {}", counted(restored.into(), "function")));
    }
}
