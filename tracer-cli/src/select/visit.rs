//! Adds up the times of calls, for those who want a call at a time.

use crate::trace::{Ending, Frame, Note, Origin, Sink};

/// A call that has left the stack, or a stretch of one.
pub struct Call {
    pub frame: Frame,
    pub end: u64,
    pub ending: Ending,
    /// The number of its callers.
    pub depth: usize,
    pub total_ns: u64,
    pub self_ns: u64,
}

impl Call {
    /// Whether this is the stretch in which the call was made.
    #[inline(always)]
    pub fn counts(&self) -> bool {
        self.frame.origin == Origin::Called
    }

    /// The time of the whole call, if it ends here and its start is known.
    #[inline(always)]
    pub fn duration(&self) -> Option<u64> {
        (self.ending.completes() && !self.frame.older).then(|| self.frame.age(self.end))
    }
}

pub trait Visitor {
    /// What follows is of this thread, by its place in the query. Only parallel walks say so.
    fn begin(&mut self, _thread: usize) {}
    fn enter(&mut self, _frame: &Frame) {}
    fn exit(&mut self, call: &Call);
    fn note(&mut self, _time: u64, _note: Note) {}
}

pub struct Accounts<'a, V> {
    visitor: &'a mut V,
    /// Each open frame, and its caller's time in callees before it.
    stack: Vec<(Frame, u64)>,
    in_callees: u64,
}

impl<'a, V> Accounts<'a, V> {
    pub fn new(visitor: &'a mut V) -> Self {
        Accounts { visitor, stack: Vec::new(), in_callees: 0 }
    }
}

impl<V: Visitor> Sink for Accounts<'_, V> {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        self.visitor.enter(&frame);
        self.stack.push((frame, std::mem::take(&mut self.in_callees)));
    }

    #[inline(always)]
    fn exit(&mut self, end: u64, ending: Ending) {
        let Some((frame, in_earlier_callees)) = self.stack.pop() else { return };
        let total_ns = if frame.context { self.in_callees } else { end - frame.start };
        let self_ns = total_ns - self.in_callees;
        self.in_callees = in_earlier_callees + total_ns;
        self.visitor.exit(&Call { frame, end, ending, depth: self.stack.len(), total_ns, self_ns });
    }

    fn note(&mut self, time: u64, note: Note) {
        self.visitor.note(time, note);
    }
}
