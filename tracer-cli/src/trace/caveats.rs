//! What a trace lacks or guesses, and why it is empty if it is, in words for the user.

use std::sync::atomic::Ordering::Relaxed;

use crate::text::{count, counted, duration, printable};
use crate::trace::{Limit, MAX_STORED_DEPTH, MAX_THREADS, Place, Trace};

/// How the warning of an import begins that has counted the lost events, and says how to keep them.
pub const LTTNG_DISCARDED: &str = "LTTng discarded";

pub fn of(trace: &Trace) -> Vec<String> {
    let (counts, status) = (trace.counts(), &trace.status);
    let mut caveats: Vec<String> = status.warnings.iter().map(|warning| printable(warning).into()).collect();
    let mut say =
        |number: u64, text: &dyn Fn(u64) -> String| caveats.extend((number > 0).then(|| text(number)));
    let is_explained = status.warnings.iter().any(|warning| warning.starts_with(LTTNG_DISCARDED));
    say(if is_explained { 0 } else { trace.lost() }, &|lost| {
        let (lost, all) = (count(lost), count(lost.saturating_add(counts.events())));
        format!(
            "{lost} of {all} events were overwritten, and are left out. A larger buffer keeps more; plain `record` keeps all"
        )
    });
    say(status.lost_kernel_records, &of_lost_kernel_records);
    say(trace.damaged.load(Relaxed), &|places| {
        format!("the trace is damaged in {}; the calls there are left out", counted(places, "place"))
    });
    say(status.skipped, &|events| {
        format!("--trigger left out {} between the moments that it kept", counted(events, "event"))
    });
    say(counts.pauses, &|_| "recording was paused at times; the calls and time of those are left out".into());
    say(counts.guessed, &|calls| {
        format!("{} never returned, and when each was left is a guess", counted(calls, "call"))
    });
    say(counts.guessed * u64::from(!trace.throttled.is_empty() || !trace.selection.hide.is_empty()), &|_| {
        "if a throttled or hidden function ran right after such a jump, its callees may sit under the calls that were left; record it too".into()
    });
    say(counts.stray_exits * u64::from(status.probed), &|exits| {
        format!(
            "{} matched no open call, so some stacks lack a caller. A probe misses the calls that were open before it was set, or in another process or coroutine",
            counted(exits, "return")
        )
    });
    say(counts.stray_exits * u64::from(!status.probed), &|exits| {
        format!(
            "{} matched no open call, so some stacks lack a caller. If the program switches fibers, announce that with tracer.h",
            counted(exits, "return")
        )
    });
    say(counts.unknown_callers, &|_| {
        "some callers were never seen, or too deep to carry over a break; they show as [unknown]".into()
    });
    say(
        counts.waited_ns * u64::from(counts.waited_ns > (trace.span().end - trace.span().start) / 100),
        &|ns| {
            format!(
                "threads waited {} for the collector, and that is part of their calls' times; --on-full drop never waits",
                duration(ns)
            )
        },
    );
    say(u64::from(status.programs_untraced) * u64::from(status.programs > 0), &|programs| {
        format!(
            "{} ran untraced: static, setuid, started without LD_PRELOAD, or unable to open the trace",
            counted(programs, "child program")
        )
    });
    caveats.extend(trace.exceeded.iter().map(|limit| match limit {
        Limit::Depth => format!("blocks with stacks of over {} frames are left out; no recording has such, so the trace is damaged", count(MAX_STORED_DEPTH as u64)),
        Limit::Threads => format!("only the first {} threads can be read; record a shorter run", count(MAX_THREADS.into())),
    }));
    caveats.extend(of_generated_functions(trace));
    for module in &trace.modules {
        if let Some(problem) = &module.problem {
            caveats.push(
                printable(&format!("names or lines of {} are missing: {problem}", module.file_name())).into(),
            );
        }
    }
    caveats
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
    unnamed.into_iter().chain(reused)
}

pub fn of_lost_kernel_records(records: u64) -> String {
    format!(
        "{} of probes and context switches had no room: probed calls are cut there, and waiting shows as running. Probe less busy code, or give --flight more",
        counted(records, "kernel record")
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
        () if status.programs > 0 && status.programs_with_hooks == 0 => {
            "the program has no hooks; compile it with -finstrument-functions".into()
        }
        () if status.skipped > 0 || status.ignored > 0 || trace.lost() > 0 || !status.warnings.is_empty() => {
            "none of its events were kept".into()
        }
        () => {
            "no function with hooks has been called; compile the code that runs with -finstrument-functions"
                .into()
        }
    };
    Some(format!("the trace is empty: {why}"))
}
