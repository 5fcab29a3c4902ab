//! Estimates how much of a run's time went to tracing.

use std::collections::BinaryHeap;
use std::ops::Range;

use serde_json::{Value, json};

use crate::select::Query;
use crate::text::{count, counted, duration};
use crate::trace::{Ending, Frame, Names, Note, SampleCounts, Sink, Status, Thread, Trace, omissions};

/// From this share on, the hooks distort the profile enough to give advice.
const LARGE_SHARE: f64 = 0.2;
/// A run in which tracing took less than this gets no advice.
const NOTICEABLE_NS: f64 = 1e6;
/// Samples that find this share of the CPU time in the tracer, and this many times the estimate, get a remark.
const DOUBTFUL_SHARE: f64 = 0.1;
const DOUBTFUL_FACTOR: f64 = 2.0;

/// The cost of tracing, as the number of hooks times the cost of one, plus the waits for the collector.
pub struct Overhead {
    hook_ns: f64,
    /// All hooks that ran, whether or not the trace has their events.
    hooks: u64,
    tracing_ns: f64,
    /// The share of the elapsed time. At each moment the thread with the highest share counts, so idle ones do not.
    share: f64,
    /// The share of the time of the thread that has most events.
    busiest_share: f64,
    /// A probe costs more than a hook, and is not measured.
    has_probes: bool,
}

/// The times in which a thread may have run hooks that the trace says nothing of.
#[derive(Default)]
struct Unrecorded {
    /// Events that were overwritten before the first that was kept. The time that they took is not known.
    lost_at_start: u64,
    pauses: Vec<Range<u64>>,
    paused_since: Option<u64>,
    has_events: bool,
}

impl Unrecorded {
    /// Decodes only the blocks whose counts say that they have a pause or begin with a loss.
    fn of(trace: &Trace, thread: &Thread) -> Unrecorded {
        let mut found = Unrecorded::default();
        for (index, block) in thread.blocks.iter().enumerate() {
            found.resume(block.start);
            if block.counts.pauses > 0 || (index == 0 && block.counts.lost > 0) {
                trace.walk(thread, index..index + 1, &|_| {}, &mut found);
            }
            found.has_events = true;
        }
        found.resume(u64::MAX);
        found
    }

    fn resume(&mut self, time: u64) {
        if let Some(start) = self.paused_since.take() {
            self.pauses.push(start..time);
        }
    }

    /// The part of `times` that is outside the pauses, in nanoseconds.
    fn recorded_ns(&self, times: Range<u64>) -> f64 {
        let later = &self.pauses[self.pauses.partition_point(|pause| pause.end <= times.start)..];
        let overlapping = later.iter().take_while(|pause| pause.start < times.end);
        let paused =
            overlapping.map(|pause| pause.end.min(times.end).saturating_sub(pause.start.max(times.start)));
        paused.fold(times.end.saturating_sub(times.start), u64::saturating_sub) as f64
    }
}

impl Sink for Unrecorded {
    fn enter(&mut self, frame: Frame) {
        self.has_events = true;
        self.resume(frame.start);
    }

    fn exit(&mut self, _: u64, _: Ending) {}

    fn note(&mut self, time: u64, note: Note) {
        match note {
            Note::Lost { events } if !self.has_events => self.lost_at_start = events,
            Note::Paused => _ = self.paused_since.get_or_insert(time),
            _ => {}
        }
    }
}

/// A thread's lifetime in the trace, and the share of that which tracing took.
struct Load {
    times: Range<u64>,
    share: f64,
}

/// Averages the highest share among the live threads, over the time from `from` on in which there are any.
fn mean_peak_share(mut loads: Vec<Load>, from: u64, unrecorded: &Unrecorded) -> f64 {
    loads.sort_by_key(|load| load.times.start);
    let mut edges: Vec<_> =
        loads.iter().flat_map(|load| [load.times.start.max(from), load.times.end.max(from)]).collect();
    edges.sort_unstable();
    let mut waiting = loads.iter().peekable();
    // The shares and ends of the threads that have begun. Floats that are not negative sort as their bits do.
    let mut begun = BinaryHeap::new();
    let (mut tracing_ns, mut elapsed_ns) = (0.0, 0.0);
    for (&start, &end) in edges.iter().zip(edges.iter().skip(1)) {
        while let Some(load) = waiting.next_if(|load| load.times.start <= start) {
            begun.push((load.share.to_bits(), load.times.end));
        }
        while begun.peek().is_some_and(|&(_, thread_end)| thread_end <= start) {
            begun.pop();
        }
        if let Some(&(share, _)) = begun.peek() {
            let ns = unrecorded.recorded_ns(start..end);
            tracing_ns += f64::from_bits(share) * ns;
            elapsed_ns += ns;
        }
    }
    tracing_ns / elapsed_ns.max(1.0)
}

/// Hooks that ran, but whose events were lost or left out on purpose.
fn hooks_not_kept(trace: &Trace) -> u64 {
    trace.lost().saturating_add(trace.status.ignored).saturating_add(trace.status.skipped)
}

impl Overhead {
    /// `None` if the trace does not say what a hook cost.
    pub fn of(trace: &Trace) -> Option<Overhead> {
        let hook_ns = f64::from(trace.status.hook_cost_ps?) / 1000.0;
        let hooks_of = |thread: &Thread| thread.counts().events().saturating_add(thread.counts().lost);
        let cost = |hooks: u64, waited_ns: u64| hooks as f64 * hook_ns + waited_ns as f64;
        let busiest = trace.threads.values().max_by_key(|thread| hooks_of(thread))?;
        // Pauses hold for a whole process, but only threads that run hooks meanwhile take note of them.
        let unrecorded = Unrecorded::of(trace, busiest);
        let load = |thread: &Thread| {
            let times = thread.start()..thread.end();
            let has_lost = thread.blocks.front().is_some_and(|block| block.counts.lost > 0);
            let lost_at_start = if has_lost { Unrecorded::of(trace, thread).lost_at_start } else { 0 };
            let ns = cost(hooks_of(thread).saturating_sub(lost_at_start), thread.counts().waited_ns);
            Load { share: (ns / unrecorded.recorded_ns(times.clone()).max(1.0)).min(1.0), times }
        };
        // Before the busiest thread's oldest event that was kept, the trace has only the quiet threads.
        let from = if unrecorded.lost_at_start > 0 { busiest.start() } else { 0 };
        let mut share = mean_peak_share(trace.threads.values().map(load).collect(), from, &unrecorded);
        if unrecorded.lost_at_start > 0 {
            // What was kept may be a quiet end. The thread's hooks, spread over the whole run, are a lower bound.
            let run_ns = unrecorded.recorded_ns(0..trace.span().end);
            share = share.max(cost(hooks_of(busiest), busiest.counts().waited_ns) / run_ns.max(1.0));
        }

        // Some hooks are counted for the run alone. They are taken to be spread like those of the threads.
        let counts = trace.counts();
        let hooks = counts.events().saturating_add(hooks_not_kept(trace));
        let tracing_ns = cost(hooks, counts.waited_ns);
        let of_threads_ns = cost(counts.events().saturating_add(counts.lost), counts.waited_ns);
        Some(Overhead {
            hook_ns,
            hooks,
            tracing_ns,
            share: (share * tracing_ns / of_threads_ns.max(1.0)).min(1.0),
            busiest_share: load(busiest).share,
            has_probes: trace.status.probed || trace.status.has_patched_probes,
        })
    }

    /// Such as `about 40% of the elapsed time (1.2 s; 100,000,000 events at 12.0 ns)`.
    pub fn describe(&self) -> String {
        let percent = |share: f64| {
            if share < 0.01 { "under 1%".into() } else { format!("about {:.0}%", share * 100.0) }
        };
        let mut busiest = String::new();
        if self.busiest_share > self.share + 0.1 {
            busiest = format!(", and {} in the busiest thread", percent(self.busiest_share));
        }
        format!(
            "{} of the elapsed time{} ({}; {} at {:.1} ns){}",
            percent(self.share),
            busiest,
            duration(self.tracing_ns as u64),
            counted(self.hooks, "event"),
            self.hook_ns,
            if self.has_probes { ", without the cost of the probes" } else { "" }
        )
    }

    /// Samples measure what the estimate only derives from the number of hooks.
    fn doubt(&self, sampled: SampleCounts) -> Option<String> {
        let is_large = sampled.overhead_ns as f64 >= DOUBTFUL_SHARE * sampled.cpu_ns as f64;
        let is_unexplained = sampled.overhead_ns as f64 > DOUBTFUL_FACTOR * self.tracing_ns;
        (is_large && is_unexplained && sampled.samples >= 100).then(|| {
            "that share is the true cost of tracing, and a longer run or a smaller --budget lowers it; estimates leave out cold \
             caches, the first touch of the buffer, and following jumps"
                .into()
        })
    }

    fn advice(&self, trace: &Trace, compensated: bool) -> Option<String> {
        if self.share.max(self.busiest_share) < LARGE_SHARE || self.tracing_ns < NOTICEABLE_NS {
            return None;
        }
        // A budget that was not met has a warning of its own, with the cause.
        if trace.status.budget.limit.is_some() {
            return None;
        }
        let cure = match trace.throttled.is_empty() {
            true => "`record --throttle` or `--budget 5%` switches off the hooks of hot, tiny functions",
            false => "a larger --throttle-below switches off more hooks",
        };
        Some(match compensated {
            true => format!("what is left of small functions' times is rough: {cure}"),
            false => format!(
                "that makes small functions look larger than they are: {cure}, a build with `tracer-cli cc` has fewer, and `--compensate` subtracts their cost on reading"
            ),
        })
    }
}

/// What `sampled`, which is all or part of the trace's samples, stands for and lacks. `None` if none were asked for.
pub fn describe_samples(trace: &Trace, sampled: SampleCounts) -> Option<String> {
    let Status { sample_hz, lost_samples, .. } = trace.status;
    if sample_hz.is_none() && sampled.samples == 0 {
        return None;
    }
    let rate = sample_hz.map(|hz| format!(" at {} Hz", count(hz.into()))).unwrap_or_default();
    let some = |samples: u64| if samples == 0 { "none".into() } else { count(samples) };
    Some(format!(
        "{}{rate}, for ~{} of CPU time, {:.1}% of it in the tracer; {} lost, {} with callers missing",
        counted(sampled.samples, "sample"),
        duration(sampled.cpu_ns),
        sampled.overhead_ns as f64 * 100.0 / sampled.cpu_ns.max(1) as f64,
        some(lost_samples),
        some(sampled.incomplete),
    ))
}

/// What to say after a recording or under a report.
pub fn remarks(trace: &Trace, compensated: bool) -> Vec<String> {
    let sampling = describe_samples(trace, trace.counts().sampled);
    let overhead = Overhead::of(trace).filter(|overhead| overhead.hooks > 0 || sampling.is_none());
    let Some(overhead) = overhead else { return Vec::from_iter(sampling) };
    let outcome = match hooks_not_kept(trace) {
        _ if !compensated => String::new(),
        0 => ", which has been subtracted".into(),
        hooks => {
            format!(", which has been subtracted but for {} that the trace left out", counted(hooks, "hook"))
        }
    };
    let share = format!("tracing took {}{outcome}", overhead.describe());
    let remarks = match overhead.doubt(trace.counts().sampled) {
        Some(doubt) if compensated => {
            [Some(share), sampling, Some(format!("too little has been subtracted: {doubt}"))]
        }
        Some(doubt) => [sampling, Some(doubt), None],
        None => [Some(share), overhead.advice(trace, compensated), sampling],
    };
    remarks.into_iter().flatten().collect()
}

/// The keys that the JSON of the reading commands shares.
pub fn add_json(object: &mut Value, query: &Query, names: &Names) {
    let (trace, overhead) = (query.trace, Overhead::of(query.trace));
    let throttled = omissions::throttled(trace)
        .into_iter()
        .map(|(id, mean_ns)| json!({ "name": &names[id], "mean_ns": mean_ns }));
    object["hook_ns"] = json!(overhead.as_ref().map(|it| it.hook_ns));
    object["tracing_ns"] = json!(overhead.as_ref().map(|it| it.tracing_ns as u64));
    object["tracing_share"] = json!(overhead.as_ref().map(|it| it.share));
    object["compensated"] = json!(query.compensation_ps.is_some());
    object["throttled"] = throttled.collect();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::Encoder;

    /// Makes a call every `period` nanoseconds. At 10 ns a hook, tracing takes `20 / period` of that time.
    fn calls(thread: &mut Encoder, times: Range<u64>, period: u64) {
        for start in times.step_by(period as usize) {
            thread.enter(Frame::called(0, start));
            thread.exit(start + period, Ending::Returned);
        }
    }

    fn idle(thread: &mut Encoder) {
        calls(thread, 0..1_000_000, 1_000_000);
    }

    fn overhead(threads: &[&dyn Fn(&mut Encoder)]) -> Overhead {
        let mut trace = Trace::new();
        trace.status.hook_cost_ps = Some(10_000);
        for (id, write) in (0..).zip(threads) {
            let mut thread = Encoder::new(id, 0);
            write(&mut thread);
            thread.flush().into_iter().for_each(|block| trace.add(block, None));
        }
        Overhead::of(&trace).unwrap()
    }

    fn percent(threads: &[&dyn Fn(&mut Encoder)]) -> f64 {
        (overhead(threads).share * 100.0).round()
    }

    #[test]
    fn idle_threads_do_not_dilute_the_share_and_parallel_ones_do_not_add_up() {
        let busy = |thread: &mut Encoder| calls(thread, 0..1_000_000, 100);
        assert_eq!(percent(&[&busy, &idle, &idle, &idle]), 20.0);
        assert_eq!(percent(&[&busy, &busy, &busy]), 20.0);
    }

    #[test]
    fn samples_that_find_far_more_than_the_estimate_cast_doubt_on_it() {
        let one_percent = overhead(&[&|thread| calls(thread, 0..1_000_000, 2000)]);
        let doubts = |samples, overhead_ns| {
            one_percent
                .doubt(SampleCounts { samples, cpu_ns: 1_000_000, overhead_ns, incomplete: 0 })
                .is_some()
        };
        assert_eq!([doubts(1000, 300_000), doubts(1000, 30_000), doubts(3, 300_000)], [true, false, false]);
    }

    #[test]
    fn a_thread_counts_for_as_long_as_it_lives() {
        let first = |thread: &mut Encoder| calls(thread, 0..100_000, 40);
        let second = |thread: &mut Encoder| calls(thread, 500_000..600_000, 40);
        assert_eq!(percent(&[&first, &second, &idle]), 10.0);
    }

    #[test]
    fn overwritten_events_do_not_change_the_share() {
        let oldest_lost = |thread: &mut Encoder| {
            thread.note(990_000, Note::Lost { events: 19_800 });
            calls(thread, 990_000..1_000_000, 100);
        };
        let middle_lost = |thread: &mut Encoder| {
            calls(thread, 0..10_000, 100);
            thread.note(990_000, Note::Lost { events: 19_600 });
            calls(thread, 990_000..1_000_000, 100);
        };
        let quiet_end = |thread: &mut Encoder| {
            thread.note(500_000, Note::Lost { events: 20_000 });
            calls(thread, 500_000..1_000_000, 500_000);
        };
        assert_eq!(percent(&[&quiet_end]), 20.0);
        assert_eq!(percent(&[&oldest_lost]), 20.0);
        assert_eq!(percent(&[&oldest_lost, &idle]), 20.0);
        assert_eq!(percent(&[&middle_lost, &idle]), 20.0);
        assert_eq!(overhead(&[&oldest_lost]).tracing_ns, 200_000.0);
    }

    #[test]
    fn a_pause_does_not_dilute_the_share() {
        let attached_late = |thread: &mut Encoder| {
            thread.note(0, Note::Paused);
            calls(thread, 990_000..1_000_000, 100);
        };
        assert_eq!(percent(&[&attached_late, &idle]), 20.0);
    }
}
