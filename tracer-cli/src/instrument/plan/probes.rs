//! The functions that `--probe` and `--capture` select in each module, and what came of each probe over all of them.

use std::collections::{BTreeMap, BTreeSet};

use super::ModuleRefusal;
use super::selection::{Match, Selection, matching_functions};
use crate::binary::x86_64::exits;
use crate::binary::{Binary, module_at};
use crate::os;
use crate::select::nearest_names;
use crate::text::demangle::Spellings;
use crate::text::{counted, printable};
use crate::trace::{Module, Trace};
use crate::values::{self, Probe, Spec};

/// A file of patterns can have thousands, so only this many get a message of their own.
const NAMED_PROBES: usize = 5;

/// What one probe has met.
#[derive(Default)]
pub struct Findings {
    pub is_traced: bool,
    /// The names of the functions that it matches and that are not patched, by the reason.
    pub obstacles: BTreeMap<String, BTreeSet<String>>,
    /// It matches an ifunc, of whose implementations a process uses only one.
    pub is_indirect: bool,
    /// For a capture: whether it can be had in any function, whether only by reading memory, and why not in others.
    pub is_captured: bool,
    pub needs_memory: bool,
    pub failures: BTreeSet<(String, String)>,
}

impl Findings {
    pub fn has_match(&self) -> bool {
        self.is_traced || !self.obstacles.is_empty()
    }

    /// Why what it matches is not patched.
    pub fn reasons(&self) -> String {
        self.obstacles.keys().cloned().collect::<Vec<_>>().join(", or ")
    }
}

#[derive(Default)]
pub struct ProbeFinder {
    pub probes: Vec<Probe>,
    /// For each probe.
    pub findings: Vec<Findings>,
    missing_debug_files: BTreeSet<String>,
    /// The names of the functions with a tail call that is not followed.
    cut_short: BTreeSet<String>,
}

/// The indices of the probes that match each function of a module, by its address.
pub type Matched = BTreeMap<u64, Vec<usize>>;

fn name_at(binary: &Binary, address: u64) -> String {
    let name = binary.names(address, true).first().map(|symbol| Spellings::short_of(symbol));
    printable(&name.unwrap_or_else(|| format!("{address:#x}"))).into_owned()
}

impl ProbeFinder {
    pub fn new(probes: &[Probe]) -> ProbeFinder {
        let findings = probes.iter().map(|_| Findings::default()).collect();
        ProbeFinder { probes: probes.to_vec(), findings, ..ProbeFinder::default() }
    }

    /// Adds the module's probed functions to `selection`.
    pub fn select(
        &mut self,
        module: &Module,
        binary: &Binary,
        is_program: bool,
        selection: &mut Selection,
    ) -> Matched {
        let (image, mut matched) = (&binary.image, Matched::new());
        for Match { pattern: index, function, is_indirect } in self.matches(module, binary, is_program) {
            self.findings[index].is_indirect |= is_indirect;
            let is_clone =
                |address| image.symbols_at(address).first().is_some_and(|symbol| symbol.name.contains('.'));
            let starts_function =
                |address| image.function_at(address).is_some() && !exits::has_frame(image, address);
            let is_address = !matches!(self.probes[index].spec, Spec::Function(_));
            let obstacle = match function {
                None => "it is an indirect function, whose code is in the vDSO or cannot be told",
                // The cold part of a function goes by the same name.
                Some(address) if !starts_function(address) && !is_address => continue,
                Some(address) if !starts_function(address) => "it is not the start of a function",
                // Its hooks go by the address of the function that it was made from.
                Some(address) if is_clone(address) && image.has_hooks() => {
                    "it is a clone in a build with hooks"
                }
                Some(address) => {
                    let indices = matched.entry(address).or_default();
                    indices.extend((!indices.contains(&index)).then_some(index));
                    continue;
                }
            };
            self.add_obstacle(
                index,
                obstacle,
                function.map(|address| name_at(binary, address)).unwrap_or_default(),
            );
        }
        matched.values_mut().for_each(|indices| indices.sort_unstable());
        for (address, described) in values::describe(binary, &self.probes, &matched) {
            for &index in &matched[&address] {
                let (Some(capture), findings) = (&self.probes[index].capture, &mut self.findings[index])
                else {
                    continue;
                };
                match described.failures.iter().find(|(failed, _)| *failed == index) {
                    Some((_, why)) => _ = findings.failures.insert((name_at(binary, address), why.clone())),
                    None => {
                        findings.is_captured = true;
                        findings.needs_memory |= !described.signature.is_in_registers(&capture.name);
                    }
                }
            }
            selection.probes.insert(address, described.signature);
        }
        if !matched.is_empty() {
            self.missing_debug_files.extend(values::missing_debug_file(binary, module));
        }
        matched
    }

    /// Here a match's `pattern` is the index of its probe.
    fn matches(&self, module: &Module, binary: &Binary, is_program: bool) -> Vec<Match> {
        let (mut patterns, indices) = Probe::patterns(&self.probes);
        let mut matches = matching_functions(&mut patterns, module, binary);
        matches.iter_mut().for_each(|found| found.pattern = indices[found.pattern]);
        // The loader has private copies of the C library's functions, which nobody means.
        if super::check(&binary.image) == Err(ModuleRefusal::Loader) {
            matches.retain(|found| matches!(&self.probes[found.pattern].spec, Spec::Function(name) if name.starts_with('_')));
        }
        let without_path = |module: &Module| Module { path: Vec::new(), ..module.clone() };
        let is_this_file = |file: &std::path::Path| match module_at(file) {
            Ok(found) => without_path(&found) == without_path(module),
            Err(_) => Spec::names_module(file, &os::path_from_bytes(&module.path)),
        };
        for (index, probe) in self.probes.iter().enumerate() {
            let address = match probe.spec {
                Spec::InFile(ref file, address) if is_this_file(file) => address,
                Spec::Address(address)
                    if is_program && binary.image.is_fixed && binary.image.segment(address).is_some() =>
                {
                    address
                }
                _ => continue,
            };
            matches.push(Match { pattern: index, function: Some(address), is_indirect: false });
        }
        matches
    }

    fn add_obstacle(&mut self, index: usize, why: &str, name: String) {
        self.findings[index].obstacles.entry(why.into()).or_default().insert(name);
    }

    /// `verdict` says why the function at an address is left alone, if it is.
    pub fn note_verdicts(
        &mut self,
        matched: &Matched,
        binary: &Binary,
        verdict: impl Fn(u64) -> Option<String>,
    ) {
        for (&address, indices) in matched {
            let refusal = verdict(address);
            for &index in indices {
                match &refusal {
                    Some(why) => self.add_obstacle(index, why, name_at(binary, address)),
                    None => self.findings[index].is_traced = true,
                }
            }
        }
    }

    pub fn note_cut_short(&mut self, binary: &Binary, addresses: &BTreeSet<u64>) {
        self.cut_short.extend(addresses.iter().map(|&address| name_at(binary, address)));
    }

    pub fn remark_on_tail_calls(&self) -> Option<String> {
        let which = match (self.cut_short.first()?, self.cut_short.len()) {
            (name, 1) => name.clone(),
            (name, count) => format!("{}, such as {name},", counted(count as u64, "probed function")),
        };
        Some(format!(
            "{which} can end in a tail call that is not followed: such a call is timed up to that jump, and has no result"
        ))
    }

    /// Why a capture can be had in none of the functions that it matches, if that is so.
    pub fn capture_refusal(&self, index: usize) -> Option<String> {
        let findings = &self.findings[index];
        let (name, why) = findings.failures.first().filter(|_| !findings.is_captured)?;
        Some(self.probes[index].refusal(&match findings.failures.len() {
            1 => why.clone(),
            count => format!("none of its {count} functions has that; as for {name}, {why}"),
        }))
    }

    /// `names` has the functions that were searched.
    pub fn no_match(&self, index: usize, names: &Trace) -> String {
        let spec = &self.probes[index].spec;
        let Spec::Function(pattern) = spec else {
            return format!("cannot probe {spec}: its file was never loaded");
        };
        let nearest = pattern.parse().ok().and_then(|pattern| nearest_names(&pattern, names));
        format!(
            "cannot probe {spec}: no function of the program or its libraries has that name{}. If it is stripped, give \
             FILE+0xADDRESS; one that is always inlined has no code of its own",
            nearest.map(|names| format!("; {names}")).unwrap_or_default()
        )
    }

    pub fn warnings(&self, names: impl FnOnce() -> Trace) -> Vec<String> {
        let names = if self.findings.iter().all(Findings::has_match) { Trace::new() } else { names() };
        let is_whole = |it: &Findings| it.is_traced && it.obstacles.is_empty() && it.failures.is_empty();
        let mut troubled = (0..self.probes.len()).filter(|&index| !is_whole(&self.findings[index]));
        let mut warnings: Vec<_> =
            troubled.by_ref().take(NAMED_PROBES).map(|index| self.warning(index, &names)).collect();
        let rest = troubled.count() as u64;
        warnings.extend(
            (rest > 0).then(|| {
                format!("{} also matched nothing, or left something out", counted(rest, "more probe"))
            }),
        );
        warnings.extend(self.missing_debug_files.iter().cloned());
        warnings
    }

    fn warning(&self, index: usize, names: &Trace) -> String {
        let (probe, findings) = (&self.probes[index], &self.findings[index]);
        let (spec, cure) = (&probe.spec, "--probe-method uprobes or breakpoints can take such code");
        let left_out: BTreeSet<_> = findings.obstacles.values().flatten().collect();
        match findings.failures.first() {
            _ if !findings.has_match() => self.no_match(index, names),
            _ if !findings.is_traced => {
                format!("cannot probe {spec} with a patch: {}; {cure}", findings.reasons())
            }
            Some((name, why)) => format!(
                "{}. It shows as ? in {}, such as {name}",
                probe.refusal(why),
                counted(findings.failures.len() as u64, "function")
            ),
            None => format!(
                "the probe on {spec} leaves out {}, such as {}: {}; {cure}",
                counted(left_out.len() as u64, "function"),
                left_out.last().map_or("", |name| name),
                findings.reasons()
            ),
        }
    }
}
