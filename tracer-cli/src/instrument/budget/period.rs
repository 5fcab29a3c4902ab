//! Gathers a thread's usage into periods that are long enough to judge, and works out how busy it was in each.

use rustc_hash::FxHashMap;

use super::Usage;
use crate::trace::FunctionId;

/// A period ends after this many events, which cost about a millisecond, or else after this time.
const PERIOD_EVENTS: u64 = 1 << 15;
const PERIOD_NS: u64 = 1_000_000_000;
/// A thread counts as busy for at least this share of the time, so one that mostly sleeps is left alone.
const LEAST_BUSY: f64 = 0.1;
/// The kernel adds to a running thread's CPU time at each tick of its timer, of which there are 100 a second or more.
const CPU_TIME_LAG_NS: u64 = 10_000_000;
/// Where hooks come thick and fast they overlap the program's work, and may seem to take all of the time. The work is
/// then taken to be this share of their cost.
const LEAST_WORK: f64 = 0.25;

#[derive(Default)]
pub struct Period {
    pub start: u64,
    pub end: u64,
    /// Without gaps in the events, and waits for the collector.
    elapsed_ns: u64,
    /// How long the thread would have been busy without any hooks.
    pub work_ns: f64,
    pub calls: FxHashMap<FunctionId, u64>,
    pub muted_events: u64,
    /// All hooks that ran.
    pub events: u64,
}

impl Period {
    pub fn has_enough_events(&self) -> bool {
        self.events >= PERIOD_EVENTS
    }

    pub fn add(&mut self, other: Period) {
        self.start = if self.events == 0 { other.start } else { self.start.min(other.start) };
        self.end = self.end.max(other.end);
        self.work_ns += other.work_ns;
        self.muted_events += other.muted_events;
        self.events += other.events;
        for (function, calls) in other.calls {
            *self.calls.entry(function).or_default() += calls;
        }
    }
}

/// One thread's period that has not ended yet.
pub struct OpenPeriod {
    period: Period,
    /// How much of the thread's CPU time belongs to earlier periods.
    earlier_cpu_ns: u64,
}

impl OpenPeriod {
    pub fn starting_with(usage: &Usage) -> OpenPeriod {
        let start = usage.start.unwrap_or(usage.end);
        OpenPeriod { period: Period { start, end: start, ..Period::default() }, earlier_cpu_ns: 0 }
    }

    pub fn end(&self) -> u64 {
        self.period.end
    }

    pub fn is_due(&self) -> bool {
        self.period.has_enough_events() || self.period.elapsed_ns >= PERIOD_NS
    }

    pub fn add(&mut self, usage: &Usage) {
        let period = &mut self.period;
        let start = usage.start.filter(|_| usage.follows_gap).unwrap_or(period.end);
        let elapsed_ns = usage.end.saturating_sub(start).saturating_sub(usage.waited_ns);
        period.elapsed_ns = period.elapsed_ns.saturating_add(elapsed_ns);
        period.end = period.end.max(usage.end);
        period.muted_events += usage.muted_events;
        period.events += usage.muted_events;
        for (function, calls) in usage.calls.iter().filter(|(_, calls)| calls.count > 0) {
            *period.calls.entry(*function).or_default() += calls.count;
            period.events += 2 * calls.count;
        }
    }

    /// Ends the period and begins the next. `cpu_ns` is the thread's CPU time at `now`, if that can be read.
    ///
    /// The thread is ahead of the collector, so its CPU time only gives a bound: all periods so far cannot have had
    /// more. A function is dropped for good, and so the thread gets the benefit of the doubt.
    pub fn close(&mut self, cpu_ns: Option<u64>, now: u64, hook_ns: f64) -> Period {
        let next = Period { start: self.period.end, end: self.period.end, ..Period::default() };
        let mut period = std::mem::replace(&mut self.period, next);
        let mut busy_ns = period.elapsed_ns;
        if let Some(cpu_ns) = cpu_ns {
            let surely_earlier_ns = cpu_ns.saturating_sub(now.saturating_sub(period.start));
            self.earlier_cpu_ns = self.earlier_cpu_ns.max(surely_earlier_ns);
            busy_ns = busy_ns.min(cpu_ns.saturating_add(CPU_TIME_LAG_NS).saturating_sub(self.earlier_cpu_ns));
            self.earlier_cpu_ns += busy_ns;
        }
        let hooks_ns = period.events as f64 * hook_ns;
        let least_ns = (hooks_ns * LEAST_WORK).max(period.elapsed_ns as f64 * LEAST_BUSY);
        period.work_ns = (busy_ns as f64 - hooks_ns).max(least_ns);
        period
    }
}
