//! Counts the calls that a worker reads, until the budget is charged for them.

use crate::trace::FunctionId;

/// How often a function was called, and the time in it and its callees. Recursion's time counts once.
#[derive(Clone, Copy, Default)]
pub struct Calls {
    pub count: u64,
    pub ns: u64,
}

/// What one thread has done since it was last charged, which is a chunk at most.
#[derive(Default)]
pub struct Usage {
    pub calls: Vec<(FunctionId, Calls)>,
    /// Hooks that ran for functions which are muted.
    pub muted_events: u64,
    /// When its first frame was entered.
    pub start: Option<u64>,
    pub end: u64,
    /// For the collector.
    pub waited_ns: u64,
    /// What the thread did just before `start` has not been seen.
    pub follows_gap: bool,
    pub ends_thread: bool,
}

#[derive(Default)]
pub struct Meter {
    /// By function. Only those in `touched` are not zero.
    calls: Vec<Calls>,
    touched: Vec<FunctionId>,
    /// All but its calls.
    usage: Usage,
}

impl Meter {
    pub fn set_function_count(&mut self, count: usize) {
        self.calls.resize(count, Calls::default());
    }

    #[inline(always)]
    pub fn enter(&mut self, function: FunctionId, time: u64, is_call: bool) {
        self.usage.start.get_or_insert(time);
        self.add(function, Calls { count: is_call.into(), ns: 0 });
    }

    /// Says that `function` has been on the stack from `since` to `now`.
    #[inline(always)]
    pub fn add_time(&mut self, function: FunctionId, since: u64, now: u64) {
        self.usage.end = now;
        self.add(function, Calls { count: 0, ns: now.saturating_sub(since) });
    }

    #[inline(always)]
    fn add(&mut self, function: FunctionId, more: Calls) {
        let Some(calls) = self.calls.get_mut(function as usize) else { return };
        if calls.count | calls.ns == 0 && more.count | more.ns != 0 {
            self.touched.push(function);
        }
        *calls = calls.plus(more);
    }

    pub fn add_wait(&mut self, ns: u64) {
        self.usage.waited_ns = self.usage.waited_ns.saturating_add(ns);
    }

    /// Says that events before `time` are missing.
    pub fn note_gap(&mut self, time: u64) {
        self.usage.start.get_or_insert(time);
        self.usage.follows_gap = true;
    }

    /// All since the last time, which goes up to `now` or to the last exit if that is later.
    pub fn take(&mut self, now: u64) -> Usage {
        let take_calls = |function| (function, std::mem::take(&mut self.calls[function as usize]));
        let calls = self.touched.drain(..).map(take_calls).collect();
        Usage { calls, end: self.usage.end.max(now), ..std::mem::take(&mut self.usage) }
    }
}

impl Calls {
    #[inline(always)]
    pub fn plus(self, more: Calls) -> Calls {
        Calls { count: self.count.saturating_add(more.count), ns: self.ns.saturating_add(more.ns) }
    }

    pub fn mean_ns(self) -> u64 {
        self.ns / self.count.max(1)
    }
}
