//! What a trace lacks or guesses, and why it is empty if it is, in words for the user.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use crate::text::{count, counted, duration, list, printable};
use crate::trace::{Limit, MAX_STORED_DEPTH, MAX_THREADS, NameStyle, Names, Place, Trace, UNNAMED_JIT_CODE};

/// An import's warning that begins with this has counted the lost events, and says how to keep them.
pub const LTTNG_DISCARDED: &str = "LTTng discarded";
/// A warning that begins with this goes on to name code whose hooks do not reach the shim, and says why.
pub const NOT_TRACED: &str = "no calls are traced in";
/// A warning that begins with this says why a stored plan, or a part of it, was not applied.
pub const THE_PLAN: &str = "the plan";
/// The problem of a module that only lacks its symbols ends with this.
pub const CURE_FOR_STRIPPED: &str = "install its debug symbols, or give the folder of its debug file or of an unstripped copy with --debug-dir";
const EMPTY: &str = "the trace is empty: ";

fn warning<'a>(trace: &'a Trace, start: &str) -> Option<&'a String> {
    trace.status.warnings.iter().find(|warning| warning.starts_with(start))
}

/// The warnings that every reading command gives, but for one that [`why_empty`] gives as its reason.
pub fn of(trace: &Trace) -> Vec<String> {
    let mut caveats: Vec<String> =
        trace.status.warnings.iter().map(|warning| printable(warning).into()).collect();
    if let Some(why) = why_empty(trace) {
        caveats.retain(|caveat| why.strip_prefix(EMPTY) != Some(caveat));
    }
    add_missing_events(trace, &mut caveats);
    add_doubtful_calls(trace, &mut caveats);
    caveats.extend(of_untimed_calls(trace));
    if trace.status.programs_untraced > 0 && trace.status.programs > 0 {
        caveats.push(format!(
            "{} ran untraced: static, setuid, started without LD_PRELOAD, or unable to open the trace",
            counted(trace.status.programs_untraced.into(), "child program")
        ));
    }
    caveats.extend(trace.exceeded.iter().map(|limit| match limit {
        Limit::Depth => format!("blocks with stacks of over {} frames are left out; no recording has such, so the trace is damaged", count(MAX_STORED_DEPTH as u64)),
        Limit::Threads => format!("only the first {} threads can be read; record a shorter run", count(MAX_THREADS.into())),
    }));
    caveats.extend(of_generated_functions(trace));
    caveats.extend(of_missing_names(trace));
    caveats
}

/// The system's stripped libraries share one line, as a server has several and every command repeats it.
fn of_missing_names(trace: &Trace) -> Vec<String> {
    let (mut lines, mut libraries) = (Vec::new(), Vec::new());
    for module in &trace.modules {
        match &module.problem {
            Some(problem) if module.is_system_library() && problem.ends_with(CURE_FOR_STRIPPED) => {
                libraries.push(module.file_name())
            }
            Some(problem) => {
                lines.push(format!("names or lines of {} are missing: {problem}", module.file_name()))
            }
            None => {}
        }
    }
    if !libraries.is_empty() {
        let libraries = list(libraries.into_iter(), 5);
        lines.push(format!("names or lines of {libraries} are missing; install the system's debug symbols, or use --debug-dir"));
    }
    lines.iter().map(|line| printable(line).into()).collect()
}

fn add_missing_events(trace: &Trace, caveats: &mut Vec<String>) {
    let (counts, status) = (trace.counts(), &trace.status);
    if trace.lost() > 0 && warning(trace, LTTNG_DISCARDED).is_none() {
        let (lost, all) = (count(trace.lost()), count(trace.lost().saturating_add(counts.events())));
        caveats.push(format!(
            "{lost} of {all} events were overwritten, and are left out. Plain `record` keeps all unless it runs short of disk or address space, and a flight recorder keeps more with a larger buffer"
        ));
    }
    if status.lost_kernel_records > 0 {
        caveats.push(of_lost_kernel_records(status.lost_kernel_records));
    }
    if status.lost_samples > 0 {
        caveats.push(format!(
            "{} had no room, so CPU times are too low; sample at a lower rate with --sample=HZ",
            counted(status.lost_samples, "sample")
        ));
    }
    let damaged = trace.damaged.load(Relaxed);
    if damaged > 0 {
        caveats.push(format!(
            "the trace is damaged in {}; the calls there are left out",
            counted(damaged, "place")
        ));
    }
    if status.skipped > 0 {
        let events = counted(status.skipped, "event");
        caveats.push(format!("--trigger left out {events} that were not near a slow call"));
    }
    if counts.pauses > 0 {
        caveats.push("recording was paused at times; the calls and time of those are left out".into());
    }
}

/// Says which stacks and times may not be what the program did.
fn add_doubtful_calls(trace: &Trace, caveats: &mut Vec<String>) {
    let counts = trace.counts();
    if counts.guessed > 0 {
        caveats.push(format!(
            "{} never returned, and when each was left is a guess",
            counted(counts.guessed, "call")
        ));
        if !trace.throttled.is_empty() || !trace.selection.hide.is_empty() {
            caveats.push("if a throttled or hidden function ran right after such a jump, its callees may sit under the calls that were left; record it too".into());
        }
    }
    if counts.stray_exits > 0 {
        let cause = if trace.status.probed {
            "A probe misses the calls that were open before it was set, or in another process or coroutine"
        } else {
            "If the program switches fibers, announce that with tracer.h"
        };
        let returns = counted(counts.stray_exits, "return");
        caveats.push(format!("{returns} matched no open call, so some stacks lack a caller. {cause}"));
    }
    if counts.unknown_callers > 0 {
        caveats.push(
            "some callers were never seen, or too deep to carry over a break; they show as [unknown]".into(),
        );
    }
    if counts.waited_ns > (trace.span().end - trace.span().start) / 100 {
        caveats.push(format!(
            "threads waited {} for the collector, and that is part of their calls' times; `record --on-full drop` never waits",
            duration(counts.waited_ns)
        ));
    }
}

fn of_generated_functions(trace: &Trace) -> impl Iterator<Item = String> {
    let distinct = (0..).zip(&trace.functions).filter(|&(id, _)| trace.canonical()[id as usize] == id);
    let (mut unnamed, mut reused) = (0, 0);
    for (_, function) in distinct {
        unnamed += u64::from(matches!(function.place, Place::Address(_)) && function.symbol.is_none());
        reused += u64::from(matches!(function.place, Place::Reused(_)));
    }
    // A crash at an address that cannot be run says nothing of what was there.
    unnamed += (trace.crashes.iter())
        .flat_map(|crash| crash.frames.iter().map(|frame| (frame.at.place, crash.address)))
        .filter(|(place, fault)| matches!(place, Place::Address(address) if Some(*address) != *fault))
        .count() as u64;
    let unnamed = (unnamed > 0).then(|| {
        format!(
            "there is no name for {} in no known module. For JIT code, use `record --jit`, or add tracer_llvm.h or tracer_jit_register to the program",
            counted(unnamed, "function")
        )
    });
    let reused = (reused > 0).then(|| {
        format!(
            "the JIT's file gives several names to {}, and does not tell which held at each call; tracer_jit_register would",
            counted(reused, "address")
        )
    });
    let is_sampled =
        trace.functions.iter().any(|function| function.symbol.as_deref() == Some(UNNAMED_JIT_CODE));
    let sampled = is_sampled.then(|| {
        format!(
            "samples in JIT code without a name show as {UNNAMED_JIT_CODE}. Have the engine write a perf map or a jitdump, as `node --perf-basic-prof` does, and record with --jit"
        )
    });
    unnamed.into_iter().chain(reused).chain(sampled)
}

/// Names the library functions that were called, and that have a call site whose end cannot be seen.
pub fn of_untimed_calls(trace: &Trace) -> Option<String> {
    let untimed: BTreeSet<_> =
        trace.status.untimed_imports.iter().map(|(path, slot)| (*slot, path)).collect();
    if untimed.is_empty() {
        return None;
    }
    let mut names = BTreeSet::new();
    for function in &trace.functions {
        if let (Place::Module { offset, .. }, Some(module)) = (function.place, trace.module_of(function))
            && untimed.contains(&(offset, &module.display_path()))
        {
            names.insert(Names::of_one(trace, function, NameStyle::Short));
        }
    }
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "the times of {} are not measured in full: tail calls into a library, and a few others, are counted but take no time. --patch=NAME times the function itself",
        printable(&Vec::from_iter(names).join(", "))
    ))
}

pub fn of_lost_kernel_records(records: u64) -> String {
    format!(
        "{} of probes and context switches had no room: probed calls are cut there, and waiting shows as running. Probe less busy code, or give --flight more",
        counted(records, "kernel record")
    )
}

/// Why a command that shows calls has nothing to show, if the trace has only samples, waits or flows.
pub fn why_no_calls(trace: &Trace) -> Option<&'static str> {
    if trace.has_only_links() {
        return Some(
            "the trace has waits or flows, and no calls; `report --locks` and `slowest --flows` show those, and `record --patch` traces calls too",
        );
    }
    trace.has_only_samples().then_some(
        "the trace has samples and no calls; `flamegraph`, `tree` and `report` show those, and `record --patch` traces calls too",
    )
}

/// `None` if the trace has anything to show.
pub fn why_empty(trace: &Trace) -> Option<String> {
    let status = &trace.status;
    let why = match () {
        () if trace.threads.values().any(|thread| !thread.blocks.is_empty()) || !trace.crashes.is_empty() => {
            return None;
        }
        () if trace.damaged.load(Relaxed) > 0 || !trace.exceeded.is_empty() => {
            "none of it can be read".into()
        }
        () if status.probed && [status.lost_kernel_records, status.skipped, status.ignored] == [0; 3] => {
            "no probe was hit, and no hook was called".into()
        }
        () if status.not_joined.is_some() => printable(status.not_joined.as_deref()?).into_owned(),
        () if status.paused => {
            "the program is paused by TRACER_PAUSED; `tracer-cli attach` records it".into()
        }
        () if warning(trace, NOT_TRACED).is_some()
            && trace.lost() == 0
            && status.skipped == 0
            && status.ignored == 0 =>
        {
            printable(warning(trace, NOT_TRACED)?).into_owned()
        }
        () if status.sample_hz.is_some() && trace.lost() == 0 && status.skipped == 0 && status.ignored == 0 => {
            "no call was traced and no sample was taken; record a longer run, or raise the rate with --sample=HZ".into()
        }
        () if status.has_locks && status.warnings.is_empty() && trace.lost() == 0 && status.skipped == 0 && status.ignored == 0 => {
            "no thread waited for a lock, and no call was traced".into()
        }
        () if status.programs_with_hooks == 0 && warning(trace, THE_PLAN).is_some() => {
            "the program has no hooks, and its plan was not applied".into()
        }
        () if status.programs > 0 && status.programs_with_hooks == 0 && status.programs_untraced > 0 => {
            format!(
                "{} ran without the shim, and those that had it have no hooks; trace the one that you mean directly, \
             compiled with -finstrument-functions or recorded with --patch",
                counted(status.programs_untraced.into(), "child program")
            )
        }
        () if status.programs > 0 && status.programs_with_hooks == 0 => {
            "the program has no hooks; compile it with -finstrument-functions, or record it with --patch".into()
        }
        () if status.skipped > 0 || status.ignored > 0 || trace.lost() > 0 || !status.warnings.is_empty() => {
            "none of its events were kept".into()
        }
        () => {
            "no function with hooks has been called; compile the code that runs with -finstrument-functions, or record it with --patch"
                .into()
        }
    };
    Some(format!("{EMPTY}{why}"))
}
