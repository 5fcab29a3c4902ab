//! Warns of the modules and programs that have hooks whose calls do not reach the shim.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use tracer_rt::log::{Kind, Log};
use tracer_rt::region::Region;
use tracer_rt::settings::MAX_RINGS_OF_32_BITS;
use tracer_rt::untraced::{Cause, Untraced};

use crate::binary::ObjectFile;
use crate::binary::linkage::Linkage;
use crate::binary::loading::why_not_preloaded;
use crate::os;
use crate::text::{list, quoted};
use crate::trace::caveats::NOT_TRACED;
use crate::trace::{Module, Status};

const NAMED_IN_A_LINE: usize = 5;
const DEEP_BIND: &str = "it was loaded with RTLD_DEEPBIND, so it does not look for the hooks in the shim; load it without that flag";
const NAMESPACE: &str =
    "it was loaded with dlmopen, into a namespace that does not have the shim; load it with dlopen";
const OWN_HOOKS: &str =
    "it defines the hooks itself, and its calls go to those; link it without that definition";
const BUFFER_TOO_LARGE: &str =
    "it is a 32-bit program, which cannot use a buffer of more than 2G; give --flight or TRACER_BUFFER less";
const STARTED_OUTSIDE: &str = "it was started without the shim in LD_PRELOAD or without TRACER_RUN, as `env -i` and \
    sudo do; keep LD_PRELOAD, TRACER_RUN and TRACER_OUTPUT, or run `tracer-cli record` inside that wrapper";

/// Adds a warning for each cause. `program` is the first of the run, which nothing has logged the start of.
///
/// This opens every file in the log, so it is for the end of a recording and for readers.
pub fn warn(region: &Region, program: Option<&Path>, status: &mut Status) {
    let log = region.log();
    let mut causes = logged_causes(log, status.programs_untraced > 0);
    if region.geometry().file_bytes() > MAX_RINGS_OF_32_BITS {
        causes.extend(started_with_32_bits(log).map(|program| (program, BUFFER_TOO_LARGE.into())));
    }
    // If no program has joined the run, the reason is given for the empty trace.
    if let Some(program) = program
        && status.programs > 0
    {
        causes
            .extend(why_program_is_untraced(program, Cause::Started, true).map(|why| (program.into(), why)));
    }
    for entry in log.all(Kind::File) {
        if let Some((module, _)) = Module::from_log(log, entry.id)
            && let Ok(file) = ObjectFile::open(&os::path_from_bytes(&module.path))
            && file.is_build_of(&module)
            && Linkage::of(&file) == Linkage::Own
        {
            causes.push((file.path, OWN_HOOKS.into()));
        }
    }

    // A file gets its first cause, which is the most specific.
    let mut seen = BTreeSet::new();
    let mut by_cause: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (path, why) in causes {
        if seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            by_cause.entry(why).or_default().insert(quoted(&path));
        }
    }
    for (why, files) in by_cause {
        let names = list(files.iter().cloned(), NAMED_IN_A_LINE);
        let each = if files.len() > 1 { ", for one reason" } else { "" };
        status.warn(format!("{NOT_TRACED} {names}{each}: {why}"));
    }
    if untraced_entries(log).any(|(entry, _)| entry.cause == Cause::Namespace && entry.module == 0) {
        status.warn(format!("{NOT_TRACED} any library from dlmopen; load it with dlopen"));
    }
}

/// The 32-bit programs among those that the run has started, after its first.
pub fn started_with_32_bits(log: Log) -> impl Iterator<Item = PathBuf> {
    let programs = untraced_entries(log).filter(|(entry, _)| entry.cause == Cause::Started);
    programs.map(|(_, program)| program).filter(|program| os::is_32_bit_program(program))
}

fn path_of(log: Log, file: u32) -> Option<PathBuf> {
    Some(os::path_from_bytes(&Module::from_log(log, file)?.0.path))
}

/// Each comes with the path of its program, if it is about one.
fn untraced_entries(log: Log) -> impl Iterator<Item = (Untraced, PathBuf)> {
    log.all(Kind::Untraced).filter_map(|entry| {
        let path: Vec<_> = entry.bytes().skip(Untraced::WORDS * 8).collect();
        let fields = Untraced::decode(&entry)?;
        entry.is_intact().then(|| (fields, os::path_from_bytes(&path)))
    })
}

/// The files that the shim has noted and that do lose calls, each with the reason.
fn logged_causes(log: Log, any_program_is_missing: bool) -> Vec<(PathBuf, String)> {
    let mut entries: Vec<_> = untraced_entries(log).collect();
    entries.sort_by_key(|(entry, _)| entry.cause);
    let explain = |(entry, program): (Untraced, PathBuf)| {
        let why = match entry.cause {
            Cause::DeepBind => DEEP_BIND.into(),
            Cause::Namespace => NAMESPACE.into(),
            Cause::OtherHooks if entry.provider == entry.module => OWN_HOOKS.into(),
            Cause::OtherHooks => why_provider_wins(&path_of(log, entry.provider)?)?,
            Cause::Started | Cause::StartedOutside => {
                let why = why_program_is_untraced(&program, entry.cause, any_program_is_missing)?;
                return Some((program, why));
            }
        };
        Some((path_of(log, entry.module)?, why))
    };
    entries.into_iter().filter_map(explain).collect()
}

/// `None` if the provider is another copy of the shim, which records the calls just as well.
fn why_provider_wins(provider: &Path) -> Option<String> {
    if ObjectFile::open(provider).is_ok_and(|file| Linkage::of(&file) == Linkage::Shim) {
        return None;
    }
    Some(format!(
        "it calls the hooks in {}, which the loader finds before the shim's; remove those, or put the shim first in \
         LD_PRELOAD if they are in a library",
        quoted(provider)
    ))
}

/// `None` if the program has no hooks, or nothing is known to keep them from the shim.
fn why_program_is_untraced(program: &Path, cause: Cause, may_be_missing: bool) -> Option<String> {
    let linkage = Linkage::of(&ObjectFile::open(program).ok()?);
    if matches!(linkage, Linkage::None | Linkage::Shim) {
        return None;
    }
    match why_not_preloaded(program) {
        Some(why) => may_be_missing.then(|| format!("it {why}")),
        None if linkage == Linkage::Own => Some(OWN_HOOKS.into()),
        None => (may_be_missing && cause == Cause::StartedOutside).then(|| STARTED_OUTSIDE.into()),
    }
}
