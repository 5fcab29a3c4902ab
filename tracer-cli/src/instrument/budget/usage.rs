//! Counts the calls that a worker reads, until the budget is charged for them.

use crate::trace::FunctionId;

/// How often a function was called, and the time in it and its callees. Recursion's time counts once.
#[derive(Clone, Copy, Default)]
pub struct Calls {
    pub count: u64,
    pub ns: u64,
}

/// What one thread has done since it was last charged, which is a chunk at most.
#[derive(Clone, Default)]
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

/// Counts the calls of the thread that a worker is reading.
#[derive(Default)]
pub struct Meter {
    /// By function. Only those in `touched` are not zero.
    calls: Vec<Calls>,
    touched: Vec<FunctionId>,
}

impl Meter {
    pub fn set_function_count(&mut self, count: usize) {
        self.calls.resize(count, Calls::default());
    }

    #[inline(always)]
    pub fn add_call(&mut self, function: FunctionId) {
        self.add(function, Calls { count: 1, ns: 0 });
    }

    #[inline(always)]
    pub fn add_time(&mut self, function: FunctionId, ns: u64) {
        self.add(function, Calls { count: 0, ns });
    }

    #[inline(always)]
    fn add(&mut self, function: FunctionId, more: Calls) {
        let Some(calls) = self.calls.get_mut(function as usize) else { return };
        if calls.is_zero() && !more.is_zero() {
            self.touched.push(function);
        }
        *calls = calls.plus(more);
    }

    /// All since the last time.
    pub fn take(&mut self) -> Vec<(FunctionId, Calls)> {
        let take_calls = |function| (function, std::mem::take(&mut self.calls[function as usize]));
        self.touched.drain(..).map(take_calls).collect()
    }
}

impl Calls {
    #[inline(always)]
    fn is_zero(self) -> bool {
        self.count == 0 && self.ns == 0
    }

    #[inline(always)]
    pub fn plus(self, more: Calls) -> Calls {
        Calls { count: self.count.saturating_add(more.count), ns: self.ns.saturating_add(more.ns) }
    }

    pub fn mean_ns(self) -> u64 {
        self.ns / self.count.max(1)
    }
}
