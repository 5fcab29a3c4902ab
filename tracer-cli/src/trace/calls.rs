//! A thread's calls once its stacks have been rebuilt: every entry has its exit, and time never goes back.
//!
//! Times are nanoseconds since the run began.

use serde::{Deserialize, Serialize};

/// An index into a trace's functions.
pub type FunctionId = u32;
/// Stands for callers that were never seen.
pub const UNKNOWN_FUNCTION: FunctionId = 0;

/// How a frame came to be on the stack. Only `Called` counts as a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Called,
    /// It was open before the part of the trace that is being read.
    Continued,
    /// Its coroutine or fiber was resumed.
    Resumed,
    /// It was open when recording went on after a gap or a pause.
    Restored,
    /// A fork child found it open.
    Inherited,
}

/// How a frame left the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Returned,
    /// By a jump, an exception or the end of its thread.
    Unwound,
    /// Unwound, by all signs, but nothing recorded when.
    Guessed,
    /// Its coroutine or fiber was switched away from.
    Suspended,
    /// A gap or a pause follows, or the end of the part that is being read.
    Cut,
    /// It was still open when the thread was last seen.
    Unfinished,
}

impl Ending {
    /// Whether the call is over, so that its duration is known.
    pub fn completes(self) -> bool {
        matches!(self, Ending::Returned | Ending::Unwound | Ending::Guessed)
    }
}

/// An open call, or a stretch of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub function: FunctionId,
    pub origin: Origin,
    /// The call is older than `earlier` says, or part of it belongs to another process.
    pub older: bool,
    /// It is only kept as a caller of what is in focus, and has no time of its own.
    pub context: bool,
    pub start: u64,
    /// How long the call had run before `start`.
    pub earlier: u64,
}

impl Frame {
    #[inline(always)]
    pub fn called(function: FunctionId, start: u64) -> Frame {
        Frame { function, origin: Origin::Called, older: false, context: false, start, earlier: 0 }
    }

    #[inline(always)]
    pub fn age(&self, now: u64) -> u64 {
        self.earlier.saturating_add(now.saturating_sub(self.start))
    }

    /// The rest of the same call, from `time` on.
    pub fn from(self, time: u64, origin: Origin) -> Frame {
        Frame { origin, start: time, earlier: self.age(time), ..self }
    }
}

/// Something that happened at a moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// From `tracer_mark`.
    Mark { name: String, value: u64 },
    /// The thread had been waiting this long for the collector.
    Waited { ns: u64 },
    /// This many events were overwritten just before.
    Lost { events: u64 },
    /// Recording stopped here.
    Paused,
    /// A function returned whose entry is not on the stack.
    StrayExit,
}

/// Takes one thread's calls in order.
pub trait Sink {
    fn enter(&mut self, frame: Frame);
    /// Ends the innermost frame.
    fn exit(&mut self, time: u64, ending: Ending);
    fn note(&mut self, time: u64, note: Note);

    /// Many ordinary calls and returns at once, for sinks that can take them faster so.
    fn plain(&mut self, calls: &super::PlainCalls) {
        calls.replay(self);
    }
}

impl<S: Sink + ?Sized> Sink for &mut S {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        (**self).enter(frame);
    }

    #[inline(always)]
    fn exit(&mut self, time: u64, ending: Ending) {
        (**self).exit(time, ending);
    }

    fn note(&mut self, time: u64, note: Note) {
        (**self).note(time, note);
    }
}
