//! Calls and times for each function.

use super::histogram::Histogram;
use crate::select::{Call, Query, Visitor};
use crate::trace::{Ending, Frame, FunctionId, Waiting};

#[derive(Clone, Default)]
pub struct Statistics {
    pub calls: u64,
    /// Time within a recursive call is counted once.
    pub total_ns: u64,
    pub self_ns: u64,
    /// The parts of those two that were spent off the CPU.
    pub waiting: Waiting,
    pub self_waiting: Waiting,
    pub unwound: u64,
    pub unfinished: u64,
    /// The durations of the calls that ended, and whose start is known.
    pub durations: Histogram,
    seen: bool,
    open: u32,
}

struct Tally(Vec<Statistics>);

impl Visitor for Tally {
    #[inline(always)]
    fn enter(&mut self, frame: &Frame) {
        self.0[frame.function as usize].open += 1;
    }

    #[inline(always)]
    fn exit(&mut self, call: &Call) {
        let function = &mut self.0[call.frame.function as usize];
        function.open -= 1;
        function.seen = true;
        function.calls += u64::from(call.counts());
        function.self_ns = function.self_ns.saturating_add(call.self_ns);
        function.total_ns =
            function.total_ns.saturating_add(if function.open == 0 { call.total_ns } else { 0 });
        if call.waiting != Waiting::default() {
            function.self_waiting = function.self_waiting.plus(call.self_waiting);
            if function.open == 0 {
                function.waiting = function.waiting.plus(call.waiting);
            }
        }
        if call.ending != Ending::Returned {
            function.unwound += u64::from(call.ending.completes());
            function.unfinished += u64::from(call.ending == Ending::Unfinished);
        }
        if let Some(duration) = call.duration() {
            function.durations.add(duration);
        }
    }
}

/// The functions that were on a stack at some time, by id.
pub fn by_function(query: &Query) -> Vec<(FunctionId, Statistics)> {
    let tallies = query.fold(|| Tally(vec![Statistics::default(); query.trace.functions.len()]));
    let merged = tallies.into_iter().map(|tally| tally.0).reduce(|mut all, more| {
        for (all, more) in all.iter_mut().zip(more) {
            all.seen |= more.seen;
            all.calls += more.calls;
            all.total_ns = all.total_ns.saturating_add(more.total_ns);
            all.self_ns = all.self_ns.saturating_add(more.self_ns);
            all.waiting = all.waiting.plus(more.waiting);
            all.self_waiting = all.self_waiting.plus(more.self_waiting);
            all.unwound += more.unwound;
            all.unfinished += more.unfinished;
            all.durations.merge(more.durations);
        }
        all
    });
    (0..).zip(merged.unwrap_or_default()).filter(|(_, function)| function.seen).collect()
}
