//! How long each function's calls took, of those that ended and whose start is known. `report` goes by the same.

use crate::select::{Call, Visitor};
use crate::trace::FunctionId;

#[derive(Clone, Copy, Default)]
pub struct Ended {
    count: u64,
    sum_ns: u64,
    pub max_ns: u64,
}

impl Ended {
    #[inline(always)]
    pub fn merge(&mut self, more: Ended) {
        self.count += more.count;
        self.sum_ns = self.sum_ns.saturating_add(more.sum_ns);
        self.max_ns = self.max_ns.max(more.max_ns);
    }

    pub fn mean_ns(self) -> Option<u64> {
        self.sum_ns.checked_div(self.count)
    }
}

/// One is used for many walks, since it has room for every function while a walk meets few.
#[derive(Default)]
pub struct EndedCalls {
    by_function: Vec<Ended>,
    met: Vec<FunctionId>,
}

impl EndedCalls {
    /// Returns all that it has been shown, and forgets it.
    pub fn take(&mut self) -> Vec<(FunctionId, Ended)> {
        self.met.drain(..).map(|id| (id, std::mem::take(&mut self.by_function[id as usize]))).collect()
    }

    #[cold]
    fn add_first(&mut self, function: FunctionId, call: Ended) {
        self.by_function.resize(self.by_function.len().max(function as usize + 1), Ended::default());
        self.by_function[function as usize] = call;
        self.met.push(function);
    }
}

impl Visitor for EndedCalls {
    #[inline(always)]
    fn exit(&mut self, call: &Call) {
        let Some(ns) = call.duration() else { return };
        let one = Ended { count: 1, sum_ns: ns, max_ns: ns };
        match self.by_function.get_mut(call.frame.function as usize) {
            Some(known) if known.count > 0 => known.merge(one),
            _ => self.add_first(call.frame.function, one),
        }
    }
}
