//! What the page is told of a trace as a whole.

use serde_json::{Value, json};

use super::selectors;
use super::span_builder::is_sample;
use super::spans;
use super::summary::Summary;
use crate::analysis::idle;
use crate::analysis::tree::DEFAULT_DEPTH;
use crate::select::{Query, unmatched};
use crate::text::{self, printable};
use crate::trace::{Crash, NameStyle, Names, Outcome, caveats, omissions};

const OVERVIEW_CELLS: usize = 600;
/// A trace with up to this many events is read again for the overview. A larger one has so many leaves that its
/// summary is fine enough.
const REREAD_FOR_OVERVIEW: u64 = 20_000_000;
const THREADS_AT_ONCE: usize = 256;
const MAX_CRASH_FRAMES: usize = 100;

pub fn describe(summary: &Summary) -> Value {
    let (query, trace, span) = (&summary.query, summary.query.trace, summary.query.span());
    let threads = query.threads.iter().zip(&summary.tracks).zip(idle::threads(query)).map(|((thread, track), is_idle)| {
        let (info, depth) = (&thread.info, track.rows.saturating_sub(spans::CALLS));
        json!({
            "pid": info.pid, "tid": info.tid, "name": printable(&info.name), "depth": depth, "events": thread.counts().events(),
            "start_ns": thread.start(), "idle": is_idle,
        })
    });
    let has_blocks = trace.threads.values().any(|thread| !thread.blocks.is_empty());
    let why_nothing = match has_blocks {
        true => "the selectors leave no call",
        false => {
            "no call was traced before the crash; compile the program with -finstrument-functions, or record it with --patch"
        }
    };
    let command: Vec<_> = trace.run.command.iter().map(|word| text::shell_word(word)).collect();
    let failure = match trace.status.outcome {
        Some(Outcome::Killed { signal, .. }) => Some(format!("was killed by {}", text::signal(signal))),
        Some(Outcome::Exited(status)) if status != 0 => Some(format!("exited with status {status}")),
        _ => None,
    };
    json!({
        "command_line": command.join(" "), "start_ns": span.start, "end_ns": span.end, "events": trace.counts().events(),
        "threads": threads.collect::<Vec<_>>(), "overview": overview(summary), "warnings": warnings(summary),
        "samples": trace.counts().sampled.samples, "has_cpu_time": trace.has_cpu_time(), "has_only_samples": trace.has_only_samples(),
        "why_empty": caveats::why_empty(trace).or(summary.is_empty().then(|| why_nothing.into())),
        "has_waiting": trace.has_waiting(), "has_links": trace.counts().links > 0,
        "functions": trace.functions.len(), "read": summary.share_read(),
        "failure": failure, "crashes": trace.crashes.iter().map(|crash| describe_crash(crash, query)).collect::<Vec<_>>(),
        "call_selectors": selectors::of_calls(query), "thread_selectors": selectors::of_threads(query),
    })
}

fn warnings(summary: &Summary) -> Vec<String> {
    let trace = summary.query.trace;
    let mut warnings = caveats::of(trace);
    warnings.extend(omissions::of(trace));
    warnings.extend(unmatched(summary.query.rules.patterns(), trace));
    if summary.cut_calls() > 0 {
        let calls = text::counted(summary.cut_calls(), "deeper call");
        warnings.push(format!(
            "stacks stop at depth {}, with the time of {calls}",
            text::count(DEFAULT_DEPTH as u64)
        ));
    }
    if trace.live {
        warnings.push("the program is still running; this is the trace as it was when `view` started".into());
    }
    warnings
}

fn describe_crash(crash: &Crash, query: &Query) -> Value {
    let frames = crash.frames.iter().enumerate().take(MAX_CRASH_FRAMES).map(|(index, frame)| {
        json!({
            "name": printable(&Names::of_one(query.trace, &frame.at, NameStyle::Short)),
            "file": frame.at.file.as_deref().map(printable), "line": frame.at.line, "repeats": frame.repeats,
            "guessed": crash.guessed_from.is_some_and(|first| index >= first as usize), "inlined": crash.is_inlined(index),
        })
    });
    // The system may have given an earlier thread the same id.
    let thread = query
        .threads
        .iter()
        .rposition(|it| (it.info.pid, it.info.tid) == (crash.pid, crash.tid) && it.start() <= crash.time);
    json!({
        "signal": text::signal(crash.signal), "address": crash.address.map(|address| format!("{address:#x}")),
        "pid": crash.pid, "tid": crash.tid, "thread_index": thread, "time_ns": crash.time,
        "frames": frames.collect::<Vec<_>>(), "more_frames": crash.frames.len().saturating_sub(MAX_CRASH_FRAMES),
    })
}

/// For each cell of the whole time, about how many calls began in it, or samples if the timeline has those.
fn overview(summary: &Summary) -> Vec<u64> {
    let (query, span, mut cells) = (&summary.query, summary.query.span(), vec![0.0; OVERVIEW_CELLS]);
    let width = (span.end - span.start).max(1) as f64 / OVERVIEW_CELLS as f64;
    let cell =
        |time: u64| ((time.saturating_sub(span.start) as f64 / width) as usize).min(OVERVIEW_CELLS - 1);
    let mut spread = |start: u64, end: u64, calls: u64| {
        let covered = &mut cells[cell(start)..=cell(end)];
        let share = calls as f64 / covered.len() as f64;
        covered.iter_mut().for_each(|cell| *cell += share);
    };
    if summary.share_read() < 1.0 {
        // The heads of the blocks give the whole shape at once, though not under the selectors.
        let blocks = query.threads.iter().flat_map(|thread| &thread.blocks);
        for block in blocks.filter(|block| block.end >= span.start && block.start <= span.end) {
            spread(block.start, block.end, block.counts.calls);
        }
    } else {
        let quick = query.work() > REREAD_FOR_OVERVIEW;
        for threads in Vec::from_iter(0..summary.tracks.len()).chunks(THREADS_AT_ONCE) {
            let tracks = summary.spans(threads, span.start, span.end, width as u64 / 4, quick);
            for calls in tracks.iter().flatten().filter(|span| span.row >= spans::CALLS || is_sample(span)) {
                spread(calls.start, if calls.count > 1 { calls.end } else { calls.start }, calls.count);
            }
        }
    }
    cells.into_iter().map(|calls| calls.ceil() as u64).collect()
}
