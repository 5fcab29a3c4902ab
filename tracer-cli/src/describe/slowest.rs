//! The slowest calls as JSON, for `slowest --json` and the viewer.

use serde_json::{Value, json};

use crate::analysis::slowest::{Cause, Explained, Slowest};
use crate::select::Query;
use crate::text::moment;
use crate::trace::{Argument, Names, Note};

/// The options that make another command read just this call.
pub fn selectors(it: &Explained, query: &Query) -> String {
    let thread = &query.threads[it.call.thread].info;
    format!(
        "--pid {} --thread {} --from {} --to {}",
        thread.pid,
        thread.tid,
        moment(it.start),
        moment(it.call.end)
    )
}

pub fn mark(name: &str, value: u64, time: u64) -> Value {
    json!({ "name": name, "value": value, "time_ns": time })
}

pub fn describe(slowest: &Slowest, query: &Query, names: &Names) -> Value {
    let has_waiting = query.trace.has_waiting();
    let known = |ns: u64| has_waiting.then_some(ns);
    let has_samples = query.trace.has_samples();
    let path = |cause: &Cause| cause.path.iter().map(|&function| &names[function]).collect::<Vec<_>>();
    let calls = slowest.calls.iter().map(|it| {
        let (call, thread) = (it.call, &query.threads[it.call.thread].info);
        let marks = it.notes.iter().filter_map(|(time, note)| match note {
            Note::Mark { name, value } => Some(mark(name, *value, *time)),
            _ => None,
        });
        let causes = it.causes.iter().map(|cause| {
            let first = cause.departure;
            json!({
                "path": path(cause), "extra_ns": cause.extra_ns, "calls": cause.calls, "typical_calls": cause.typical_calls,
                "departure_depth": first.map(|it| it.depth), "departure_calls": first.map(|it| it.calls),
                "departure_typical_calls": first.map(|it| it.typical_calls),
            })
        });
        let sampled_causes = it.sampled_causes.iter().map(|cause| json!({ "path": path(cause), "extra_ns": cause.extra_ns }));
        json!({
            "start_ns": it.start, "end_ns": call.end, "duration_ns": call.duration_ns, "name": &names[call.function],
            "pid": thread.pid, "tid": thread.tid, "thread": thread.name,
            "blocked_ns": known(it.waiting.blocked_ns), "preempted_ns": known(it.waiting.preempted_ns),
            "collector_wait_ns": it.collector_wait_ns,
            "arguments": it.probed.arguments.as_deref().map(Argument::list), "result": it.probed.outcome(),
            "values": it.probed.to_json(),
            "marks": marks.collect::<Vec<_>>(), "more_marks": it.more_notes,
            "causes": causes.collect::<Vec<_>>(), "selectors": selectors(it, query),
            "samples": has_samples.then_some(it.samples), "sampled_causes": sampled_causes.collect::<Vec<_>>(),
        })
    });
    let (all, typical) = (&slowest.durations, slowest.typical);
    let bars = all.bars().into_iter().map(|(from, calls)| json!({ "from_ns": from, "calls": calls }));
    json!({
        "calls": calls.collect::<Vec<_>>(), "count": all.count(), "nested": slowest.nested, "unfinished": slowest.unfinished.0,
        "min_ns": all.min(), "mean_ns": all.mean(), "max_ns": all.max(),
        "p50_ns": all.percentile(50), "p90_ns": all.percentile(90), "p99_ns": all.percentile(99),
        "typical": {
            "duration_ns": typical.duration_ns,
            "blocked_ns": known(typical.waiting.blocked_ns), "preempted_ns": known(typical.waiting.preempted_ns),
        },
        "histogram": bars.collect::<Vec<_>>(), "lost": query.trace.lost(),
    })
}
