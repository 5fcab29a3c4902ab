//! Takes an observer's events into the queues of their threads, by the clocks of a run.

use tracer_rt::clock::Reading;
use tracer_rt::region::Region;

use super::{EventKind, FunctionIds, Observer, ThreadQueues};

pub struct Listener<'a> {
    region: &'a Region,
    pub observer: Observer,
    pub queues: ThreadQueues,
}

impl<'a> Listener<'a> {
    /// At most `capacity` events wait in the queues.
    pub fn new(region: &'a Region, mut observer: Observer, capacity: usize) -> Listener<'a> {
        // SAFETY: the region outlives the listener, which owns the observer.
        unsafe { observer.join(region) };
        Listener { region, observer, queues: ThreadQueues::new(capacity) }
    }

    /// Queues all that the kernel has seen so far, and returns the time up to which that is.
    pub fn poll(&mut self, ids: &impl FunctionIds) -> Reading {
        let start_ns = self.region.preface().start_ns;
        let in_run = |Reading { ticks, ns }| Reading {
            ticks: if self.region.uses_system_clock() { ns } else { ticks },
            ns: ns.saturating_sub(start_ns),
        };
        let (events, horizon) = self.observer.take_events();
        for mut event in events {
            if event.time.ns >= start_ns
                || !matches!(event.kind, EventKind::Probe { .. } | EventKind::Sample(_))
            {
                event.time = in_run(event.time);
                self.queues.add(event, ids);
            }
        }
        in_run(horizon)
    }

    /// Takes the probes away, and ends the waits that are going on.
    pub fn stop(&mut self, ids: &impl FunctionIds) {
        self.observer.stop();
        let now = self.poll(ids);
        self.queues.end_all_waits(now);
    }

    /// How many samples there was no room for.
    pub fn lost_samples(&self) -> u64 {
        self.queues.dropped_samples + self.observer.lost_samples()
    }

    /// The same for the kernel's other records.
    pub fn lost_records(&self) -> u64 {
        self.queues.dropped + self.observer.lost()
    }
}
