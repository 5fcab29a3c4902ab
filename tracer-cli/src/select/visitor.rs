//! Adds up the times of calls, for those who want a call at a time.

use crate::trace::{Ending, Frame, Note, Origin, Sink, Waiting};

/// A call that has left the stack, or a stretch of one.
pub struct Call {
    pub frame: Frame,
    pub end: u64,
    pub ending: Ending,
    /// The number of its callers.
    pub depth: usize,
    pub total_ns: u64,
    pub self_ns: u64,
    /// The parts of `total_ns` and of `self_ns` that the thread was off the CPU.
    pub waiting: Waiting,
    pub self_waiting: Waiting,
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
    /// Only parallel walks call it, with the index in the query of the thread whose calls follow.
    fn begin(&mut self, _thread: usize) {}
    fn enter(&mut self, _frame: &Frame) {}
    fn exit(&mut self, call: &Call);
    fn note(&mut self, _time: u64, _note: Note) {}
}

/// Turns entries and exits into whole calls with their total and self times, for a [`Visitor`].
pub struct CallTimer<'a, V> {
    visitor: &'a mut V,
    /// Each open frame, with the time that its caller had spent in callees when it was entered.
    stack: Vec<(Frame, u64)>,
    in_callees: u64,
    /// The waits of those open frames that have any. A separate stack keeps their cost away from all other frames.
    waited: Vec<Waited>,
    /// The `height` of the last of those, or 0.
    waited_height: usize,
}

#[derive(Default)]
struct Waited {
    /// The height of the stack, with that frame on top.
    height: usize,
    total: Waiting,
    own: Waiting,
}

impl<'a, V: Visitor> CallTimer<'a, V> {
    pub fn new(visitor: &'a mut V) -> Self {
        CallTimer { visitor, stack: Vec::new(), in_callees: 0, waited: Vec::new(), waited_height: 0 }
    }

    #[inline(always)]
    fn leave(&mut self, end: u64, ending: Ending, waiting: Waiting, self_waiting: Waiting) {
        let Some((frame, in_earlier_callees)) = self.stack.pop() else { return };
        let total_ns = if frame.context { self.in_callees } else { end - frame.start };
        let self_ns = total_ns - self.in_callees;
        self.in_callees = in_earlier_callees + total_ns;
        let depth = self.stack.len();
        self.visitor.exit(&Call { frame, end, ending, depth, total_ns, self_ns, waiting, self_waiting });
    }

    #[cold]
    #[inline(never)]
    fn leave_after_waiting(&mut self, end: u64, ending: Ending) {
        let Waited { total, own, .. } = self.waited.pop().unwrap_or_default();
        self.leave(end, ending, total, own);
        self.add_waiting(total, Waiting::default());
    }

    fn add_waiting(&mut self, total: Waiting, own: Waiting) {
        let height = self.stack.len();
        match self.waited.last_mut().filter(|waited| waited.height == height) {
            Some(waited) => (waited.total, waited.own) = (waited.total.plus(total), waited.own.plus(own)),
            None => self.waited.push(Waited { height, total, own }),
        }
        self.waited_height = height;
    }
}

impl<V: Visitor> Sink for CallTimer<'_, V> {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        self.visitor.enter(&frame);
        self.stack.push((frame, std::mem::take(&mut self.in_callees)));
    }

    #[inline(always)]
    fn exit(&mut self, end: u64, ending: Ending) {
        // One comparison finds both rare cases: a frame that has waited, and an empty stack.
        if self.stack.len() <= self.waited_height {
            return self.leave_after_waiting(end, ending);
        }
        self.leave(end, ending, Waiting::default(), Waiting::default());
    }

    fn note(&mut self, time: u64, note: Note) {
        if let Note::OffCpu { ns, why } = note {
            self.add_waiting(Waiting::of(why, ns), Waiting::of(why, ns));
        }
        self.visitor.note(time, note);
    }
}
