//! The CPU time of each function, as samples tell it.

use crate::select::Query;
use crate::trace::{Ending, Frame, FunctionId, Note, Sink, UNKNOWN_FUNCTION};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SampledTime {
    /// A sample counts once, however often the function is on its stack.
    pub total_ns: u64,
    pub self_ns: u64,
    /// The number of samples in `self_ns`.
    pub samples: u64,
}

#[derive(Clone, Default)]
struct Account {
    time: SampledTime,
    open: u32,
    /// The tally's clock when the outermost open call was entered.
    since: u64,
}

struct Tally {
    functions: Vec<Account>,
    stack: Vec<FunctionId>,
    /// The time of all samples so far. A call's total is how far this moves during it, so a sample costs nothing
    /// for its open callers.
    clock: u64,
}

impl Tally {
    #[inline(always)]
    fn push(&mut self, function: FunctionId) {
        let account = &mut self.functions[function as usize];
        if account.open == 0 {
            account.since = self.clock;
        }
        account.open += 1;
        self.stack.push(function);
    }

    #[inline(always)]
    fn pop(&mut self) {
        let Some(function) = self.stack.pop() else { return };
        let account = &mut self.functions[function as usize];
        account.open -= 1;
        if account.open == 0 {
            account.time.total_ns = account.time.total_ns.saturating_add(self.clock - account.since);
        }
    }
}

impl Sink for Tally {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        self.push(frame.function);
    }

    #[inline(always)]
    fn exit(&mut self, _: u64, _: Ending) {
        self.pop();
    }

    fn note(&mut self, _: u64, note: Note) {
        let Note::Sample(sample) = note else { return };
        if sample.is_overhead {
            return;
        }
        let depth = self.stack.len();
        sample.frames.iter().for_each(|frame| self.push(frame.function));
        if self.stack.is_empty() {
            self.push(UNKNOWN_FUNCTION);
        }
        let innermost = &mut self.functions[self.stack[self.stack.len() - 1] as usize].time;
        innermost.self_ns = innermost.self_ns.saturating_add(sample.ns);
        innermost.samples += 1;
        self.clock = self.clock.saturating_add(sample.ns);
        (depth..self.stack.len()).for_each(|_| self.pop());
    }
}

/// By function id. The tracer's overhead is in none of them.
pub fn by_function(query: &Query) -> Vec<SampledTime> {
    let count = query.trace.functions.len();
    let new = || Tally { functions: vec![Account::default(); count], stack: Vec::new(), clock: 0 };
    let mut all = vec![SampledTime::default(); count];
    for tally in query.with_samples().with_whole_paths().fold_sinks(new, |_, _| {}) {
        for (sum, Account { time, .. }) in all.iter_mut().zip(tally.functions) {
            sum.total_ns = sum.total_ns.saturating_add(time.total_ns);
            sum.self_ns = sum.self_ns.saturating_add(time.self_ns);
            sum.samples += time.samples;
        }
    }
    all
}
