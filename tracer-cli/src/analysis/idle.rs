//! Notices threads which did nothing, and a wall-clock picture that is mostly of those.

use std::collections::BTreeSet;

use super::tree::Tree;
use crate::select::Query;
use crate::text::{counted, printable};
use crate::trace::{Counts, Thread};

/// A thread is idle if it was on a CPU for less than one part in this many of its time in the picture.
const IDLE_PARTS: u64 = 10;
/// Where CPU time is not known, a thread seems idle if it has less than one event in this much time, while
/// another that is not so quiet has this many times its events.
const QUIET_NS: u64 = 1_000_000;
const BUSIER: u64 = 20;
/// In a shorter time a few samples, or none, say nothing of what a thread did.
const LEAST_IDLE_NS: u64 = 20_000_000;
const NAMED: usize = 3;

/// What the heads of a thread's blocks say of the selected time. They may cover more than that.
struct Activity<'a> {
    thread: &'a Thread,
    pictured_ns: u64,
    events: u64,
    cpu_ns: u64,
}

impl<'a> Activity<'a> {
    fn of(query: &Query, thread: &'a Thread, pictured_ns: u64, has_samples: bool) -> Activity<'a> {
        // A wait is in the block where it ends, which starts no later than the wait does.
        let blocks = || thread.blocks.iter().filter(|it| it.end >= query.from && it.start <= query.to);
        let counts: Counts = blocks().map(|block| block.counts).sum();
        let cpu_ns = match has_samples {
            true => counts.sampled.cpu_ns,
            false => blocks().map(|it| it.end - it.start).sum::<u64>().saturating_sub(counts.waiting.ns()),
        };
        Activity { thread, pictured_ns, events: counts.events().saturating_add(counts.lost), cpu_ns }
    }

    fn is_quiet(&self) -> bool {
        self.events < self.pictured_ns / QUIET_NS
    }
}

/// For each of `threads`, whether it is idle.
fn judge(threads: &[Activity], has_cpu_time: bool) -> Vec<bool> {
    let busiest = threads.iter().filter(|it| !it.is_quiet()).map(|it| it.events).max().unwrap_or(0);
    let is_idle = |it: &Activity| match has_cpu_time {
        _ if it.pictured_ns < LEAST_IDLE_NS => false,
        true => it.cpu_ns < it.pictured_ns / IDLE_PARTS,
        false => it.is_quiet() && it.events < busiest / BUSIER,
    };
    threads.iter().map(is_idle).collect()
}

/// When a thread was last seen. One that is left in a call lasts as long as the trace.
fn last_seen(query: &Query, thread: &Thread) -> u64 {
    let Counts { calls, returns, unwound, guessed, unfinished, .. } = thread.counts();
    let ended = [returns, unwound, guessed, unfinished].into_iter().fold(0, u64::saturating_add);
    if calls > ended { query.end } else { thread.end() }
}

/// For each of the query's threads, whether it is idle in the selected time and makes few of the calls. A server's
/// workers can wait for most of the time, and still do all of its work.
pub fn threads(query: &Query) -> Vec<bool> {
    let has_samples = query.trace.has_samples();
    let threads = query.threads.iter().map(|thread| {
        let ns = last_seen(query, thread).min(query.to).saturating_sub(thread.start().max(query.from));
        Activity::of(query, thread, ns, has_samples)
    });
    let threads: Vec<_> = threads.collect();
    let most = threads.iter().map(|it| it.events).max().unwrap_or(0);
    let verdicts = threads.iter().zip(judge(&threads, query.trace.has_cpu_time()));
    verdicts.map(|(it, is_idle)| is_idle && it.events <= most / BUSIER).collect()
}

/// What to tell the user of `tree`, which was built from `query`, if most of its time is that of idle threads.
pub fn remark(query: &Query, tree: &Tree) -> Option<String> {
    let (has_samples, has_cpu_time) = (query.trace.has_samples(), query.trace.has_cpu_time());
    let threads = tree.thread_ns.iter();
    let threads: Vec<_> =
        threads.map(|(&index, &ns)| Activity::of(query, query.threads[index], ns, has_samples)).collect();
    let verdicts = threads.iter().zip(judge(&threads, has_cpu_time));
    let idle: Vec<_> = verdicts.filter(|(_, is_idle)| *is_idle).map(|(thread, _)| thread).collect();
    let all_ns: f64 = threads.iter().map(|it| it.pictured_ns as f64).sum();
    let share = idle.iter().map(|it| it.pictured_ns as f64).sum::<f64>() / all_ns.max(1.0);
    if share <= 0.5 {
        return None;
    }
    let names: BTreeSet<_> = idle.iter().map(|it| printable(&it.thread.info.name)).collect();
    let more = (names.len() > NAMED).then(|| "...".into());
    let names = Vec::from_iter(names.into_iter().take(NAMED).chain(more)).join(", ");
    let (finding, cure) = match has_cpu_time {
        true => ("mostly idle", "`--weight cpu` shows"),
        false => ("probably idle, going by so few calls", "`record --sample` and then `--weight cpu` show"),
    };
    Some(format!(
        "{:.0}% of this wall-clock time is in {} ({names}), {finding}; {cure} where the CPU went, and --thread chooses threads",
        share * 100.0,
        counted(idle.len() as u64, "thread"),
    ))
}
