//! Decides before a run which probes become patches, and which are left to the kernel.
//!
//! The program's modules are planned once ahead for that. The plans are kept, so the run does not make them again.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, bail};

use super::Options;
use crate::binary::loading::Loading;
use crate::binary::{self, Image};
use crate::instrument::plan::probes::{Findings, ProbeFinder};
use crate::instrument::plan::selection::Wanted;
use crate::instrument::plan::service::Planner;
use crate::kernel::Method;
use crate::os;
use crate::trace::Module;
use crate::values::Spec;

/// Modules, each with whether it is the program. The error says why none can be patched.
pub type Modules = Result<Vec<(Module, bool)>>;

impl Options {
    pub(super) fn may_patch_probes(&self) -> bool {
        !self.observer_config.probes.is_empty()
            && matches!(self.observer_config.method, None | Some(Method::Patch))
    }

    /// Moves the probes that can be patches from the observer's to the patches. A capture that cannot be had is refused, and
    /// for a process that `is_running` so is a name that matches nothing.
    pub(super) fn choose_probe_methods(
        &mut self,
        modules: Modules,
        is_running: bool,
        say: &dyn Fn(&str),
    ) -> Result<()> {
        let (probes, insists) = (self.observer_config.probes.clone(), self.observer_config.method.is_some());
        let wanted = Wanted { probes: probes.clone(), ..self.patches.clone() };
        let rehearsal = self
            .check_patches_allowed()
            .and(modules)
            .and_then(|modules| Planner::rehearse(&wanted, &self.search, &modules));
        let planner = match rehearsal {
            Ok(planner) => planner,
            Err(why) if insists => bail!("cannot probe with patches: {why:#}; leave out --probe-method"),
            Err(why) => {
                self.observer_config.why_not_patched = Some(format!("{why:#}"));
                return Ok(());
            }
        };
        let finder = planner.probe_finder();
        if let Some(refusal) = (0..probes.len()).find_map(|index| finder.capture_refusal(index)) {
            bail!("{refusal}");
        }
        self.observer_config.probes.clear();
        let mut unmatched = Vec::new();
        for (index, probe) in probes.into_iter().enumerate() {
            let findings = &finder.findings[index];
            if let Some(why) = why_not_a_patch(&probe.spec, findings, insists) {
                refuse_unless_the_kernel_can(finder, index, &why, insists)?;
                self.observer_config.why_not_patched.get_or_insert(format!("{}: {why}", probe.spec));
                self.observer_config.probes.push(probe);
                continue;
            }
            if !findings.has_match() && is_running {
                bail!("{}", finder.no_match(index, &planner.searched_names()));
            }
            unmatched.extend((!findings.has_match()).then(|| probe.spec.to_string()));
            self.patches.probes.push(probe);
        }
        if !self.patches.probes.is_empty() && !self.quiet {
            say("probing with patches, at a fraction of a microsecond a call");
        }
        match &unmatched[..] {
            _ if self.quiet => {}
            [] => {}
            [spec] => say(&format!(
                "{spec} is not in the program or its libraries, and will be probed if it appears"
            )),
            [spec, ..] => say(&format!(
                "{spec} and others are not in the program or its libraries, and will be probed if they appear"
            )),
        }
        Ok(())
    }

    fn check_patches_allowed(&self) -> Result<()> {
        let forbidding =
            [("--no-patch", self.muting.no_patch), ("--lttng", self.lttng), ("--plan", self.plan.is_some())];
        forbidding
            .iter()
            .find(|(_, is_given)| *is_given)
            .map_or(Ok(()), |(option, _)| bail!("{option} is given"))
    }
}

fn why_not_a_patch(spec: &Spec, findings: &Findings, insists: bool) -> Option<String> {
    match spec {
        // A module that is loaded later may have a function there, or any other instruction.
        Spec::InFile(..) if !findings.has_match() => (!insists).then(|| "its file is not loaded yet".into()),
        Spec::Address(_) if !findings.has_match() => Some("it is an address in the process".into()),
        _ if findings.obstacles.is_empty() => None,
        // The implementation that the process will use may be one of those that cannot be patched.
        Spec::Function(pattern) if findings.is_indirect && !pattern.contains('*') && !insists => {
            Some(findings.reasons())
        }
        _ => (!findings.is_traced).then(|| findings.reasons()),
    }
}

fn refuse_unless_the_kernel_can(finder: &ProbeFinder, index: usize, why: &str, insists: bool) -> Result<()> {
    let probe = &finder.probes[index];
    if finder.findings[index].needs_memory {
        bail!("{}", probe.refusal(&format!("only a patch can read memory, and there can be none, as {why}")));
    }
    if insists {
        bail!("cannot probe {} with a patch: {why}; leave out --probe-method", probe.spec);
    }
    Ok(())
}

/// The program and the libraries that its loader would start it with. A script has none that are known.
pub fn modules_of_program(program: &Path, options: &Options) -> Modules {
    let Ok(module) = binary::module_at(&program.canonicalize()?) else { return Ok(Vec::new()) };
    let image = Image::open(&module, &options.search).map_err(|problem| anyhow!(problem))?;
    let Some(Loading::Dynamic(loader)) = image.file.loading() else {
        bail!("the program is linked statically")
    };
    // The loader only maps the files for this, and runs none of their code. Lines end in `PATH (0xADDRESS)`.
    let listed =
        Command::new(loader).arg("--list").arg(program).stdin(Stdio::null()).stderr(Stdio::null()).output();
    let listed = listed.map(|output| output.stdout).unwrap_or_default();
    let paths = listed.split(|&byte| byte == b'\n').filter_map(|line| {
        let start = memchr::memmem::find(line, b" => ")? + 4;
        line.get(start..memchr::memmem::rfind(line, b" (0x")?)
    });
    let libraries = paths.filter_map(|path| binary::module_at(&os::path_from_bytes(path)).ok());
    Ok([(module, true)].into_iter().chain(libraries.map(|library| (library, false))).collect())
}
