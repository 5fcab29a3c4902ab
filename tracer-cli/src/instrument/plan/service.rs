//! Answers the requests of traced processes for plans, on a thread of its own, and reports what came of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use anyhow::{Result, anyhow, ensure};
use rustc_hash::FxHashSet;
use tracer_rt::log::Kind;
use tracer_rt::plan::{Header, Request};
use tracer_rt::region::Region;

use super::ModuleRefusal;
use super::cache::Cache;
use super::outcomes::{Outcome, Outcomes};
use super::selection::Wanted;
use crate::binary::{self, Binary, Image, Search};
use crate::os::System;
use crate::text::{count, counted, printable};
use crate::trace::{Choices, Module, Status};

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
    /// The counts of each plan that was handed out, by its module's path.
    plans: BTreeMap<String, Header>,
    outcomes: Outcomes,
    report: Report,
}

impl Planner {
    /// `None` if nothing is wanted. `program` is the first to run. The shim never asks about a static one, so its
    /// refusal is noted now.
    pub fn new(wanted: &Wanted, search: &Search, program: &Path) -> Result<Option<Planner>> {
        if wanted.is_nothing() {
            return Ok(None);
        }
        ensure!(cfg!(target_arch = "x86_64"), "--patch and --library-calls only work on x86-64");
        let (wanted, search) = (wanted.clone(), search.clone());
        let (answered, plans, outcomes, report) = Default::default();
        let mut planner =
            Planner { wanted, search, cache: Cache::open()?, answered, plans, outcomes, report };
        if let Ok(module) = binary::module_at(program)
            && let Ok(image) = Image::open(&module, &planner.search)
            && image.file.section(".interp").is_none()
            && let Err(refusal) = super::check(&image)
        {
            planner.warn(&module, refusal);
        }
        Ok(Some(planner))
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
            let planned = self.plan(&module, request.is_program).unwrap_or_else(|error| {
                self.warn(&module, format!("{error:#}"));
                None
            });
            let path = planned.unwrap_or_default();
            let answer = [&request.encode(), path.as_os_str().as_encoded_bytes()];
            region.intern(&System::of(region.preface()), Kind::PlanAnswer, &answer);
        }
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
        if selection.has_functions() && image.has_hooks() {
            let name = printable(&module.file_name()).into_owned();
            self.report.remarks.push(format!("{name} is not patched: {}", ModuleRefusal::HasHooks));
            matches.iter().for_each(|found| self.outcomes.add(found.pattern, Outcome::Traced));
            selection.all_functions = false;
            selection.functions.clear();
        }
        if !selection.has_functions() && !selection.library_calls {
            return Ok(None);
        }
        let path = self.cache.path(module, image, &selection);
        let (header, notes) = match self.cache.find(&path) {
            Some(found) => found,
            None => match super::make(image, &selection) {
                Ok(planned) => self.cache.store(&path, &planned.file)?,
                // A wide pattern reaches these in every process.
                Err(refusal @ (ModuleRefusal::Loader | ModuleRefusal::Unwinder)) => {
                    let name = printable(&module.file_name()).into_owned();
                    self.report.unpatched.push(format!("{name} is not patched: {refusal}"));
                    return Ok(None);
                }
                Err(refusal) => return Err(anyhow!("{refusal}")),
            },
        };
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
        if !self.answered.is_empty() {
            self.report.warnings.extend(self.outcomes.warnings(&self.wanted.patterns, &self.search));
        }
        summarize(&self.plans, region.header().restored_functions.load(Relaxed), &mut self.report);
        self.report
    }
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
            .push(format!("put back the original code of {}", counted(restored.into(), "muted function")));
    }
}
