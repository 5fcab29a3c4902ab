//! Works out when the sampling timer found a thread in the kernel, for a user who may not see into it.
//!
//! Such a tick leaves no record. But each thread has a timer on each CPU that runs only while the thread does, and
//! context switches say when that is. So a tick that was due and left no sample was in the kernel.

use rustc_hash::FxHashMap;

use super::RawSample;
use crate::kernel::EventKind;
use crate::kernel::linux::records::{Body, Record};

/// A sample may come this much after it is due, as the timer's interrupt takes time.
const LATE_NS: u64 = 100_000;

/// The ticks of one CPU.
pub struct HiddenTicks {
    period_ns: u64,
    /// The thread that is on the CPU, as its process and itself, and when its next tick is due.
    running: Option<((u32, u32), Timer)>,
    /// The timers of the other threads, with what they have left to run.
    stopped: FxHashMap<u32, Timer>,
    /// The ticks that have been found, each with its thread and time.
    found: Vec<((u32, u32), u64)>,
}

#[derive(Clone, Copy)]
struct Timer {
    due_ns: u64,
    /// Whether its last tick is among those that were found.
    last_was_hidden: bool,
}

impl HiddenTicks {
    pub fn new(period_ns: u64) -> HiddenTicks {
        HiddenTicks { period_ns, running: None, stopped: FxHashMap::default(), found: Vec::new() }
    }

    /// Takes the CPU's records up to `now`, and adds a sample for each hidden tick among them.
    pub fn add_to(&mut self, records: &mut Vec<Record>, now: u64) {
        records.retain(|&Record { pid, tid, ns, ref body }| {
            match body {
                Body::Sample(_) => return self.sampled((pid, tid), ns),
                Body::Event(EventKind::SwitchIn) => self.switched_in((pid, tid), ns),
                Body::Event(EventKind::SwitchOut(..) | EventKind::Exit) => self.switched_out(ns),
                Body::Event(EventKind::Lost) | Body::Lost(_) => self.forget_all(),
                _ => {}
            }
            true
        });
        self.passed(now);
        records.extend(self.found.drain(..).map(|((pid, tid), ns)| {
            let sample = RawSample { is_in_kernel: true, ..RawSample::default() };
            Record { pid, tid, ns, body: Body::Sample(sample.into()) }
        }));
    }

    fn switched_in(&mut self, thread: (u32, u32), ns: u64) {
        let new = Timer { due_ns: self.period_ns, last_was_hidden: false };
        let timer = self.stopped.remove(&thread.1).unwrap_or(new);
        self.running = Some((thread, Timer { due_ns: ns + timer.due_ns, ..timer }));
    }

    fn switched_out(&mut self, ns: u64) {
        self.find_until(ns);
        if let Some(((_, tid), timer)) = self.running.take() {
            self.stopped.insert(tid, Timer { due_ns: timer.due_ns - ns, ..timer });
        }
    }

    /// Returns whether the sample counts. A switch is stamped a little apart from when it starts or stops the timer,
    /// so after many switches a sample can be that of a tick which has just been taken for a hidden one.
    fn sampled(&mut self, thread: (u32, u32), ns: u64) -> bool {
        let half = self.period_ns / 2;
        self.find_until(ns.saturating_sub(half));
        let timer = Timer { due_ns: ns + self.period_ns, last_was_hidden: false };
        let before = self.running.replace((thread, timer));
        !before.is_some_and(|(_, timer)| timer.last_was_hidden && timer.due_ns > ns + half)
    }

    /// Says that all records up to `ns` have been seen.
    fn passed(&mut self, ns: u64) {
        self.find_until(ns.saturating_sub(LATE_NS));
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.stopped.remove(&tid);
    }

    /// After records were lost, no timer is known.
    fn forget_all(&mut self) {
        self.running = None;
        self.stopped.clear();
    }

    fn find_until(&mut self, ns: u64) {
        while let Some((thread, timer)) = self.running.as_mut().filter(|(_, timer)| timer.due_ns <= ns) {
            self.found.push((*thread, timer.due_ns));
            *timer = Timer { due_ns: timer.due_ns + self.period_ns, last_was_hidden: true };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_tick_without_a_sample_is_found_at_its_time_on_the_cpu() {
        let mut ticks = HiddenTicks::new(10 * MS);
        ticks.switched_in((1, 1), 0);
        assert!(ticks.sampled((1, 1), 11 * MS));
        assert!(ticks.sampled((1, 1), 41 * MS));
        ticks.switched_out(45 * MS);
        ticks.switched_in((1, 2), 45 * MS);
        ticks.switched_out(50 * MS);
        ticks.switched_in((1, 1), 100 * MS);
        ticks.passed(106 * MS);
        assert_eq!(ticks.found, [((1, 1), 21 * MS), ((1, 1), 31 * MS)]);
        ticks.passed(107 * MS);
        assert_eq!(ticks.found[2..], [((1, 1), 106 * MS)]);
    }

    #[test]
    fn a_tick_is_not_counted_twice_when_its_sample_comes_after_a_switch() {
        let mut ticks = HiddenTicks::new(10 * MS);
        ticks.switched_in((1, 1), 0);
        ticks.switched_out(10 * MS);
        ticks.switched_in((1, 1), 50 * MS);
        assert!(!ticks.sampled((1, 1), 51 * MS));
        assert!(ticks.sampled((1, 1), 61 * MS));
        assert_eq!(ticks.found.len(), 1);
    }
}
