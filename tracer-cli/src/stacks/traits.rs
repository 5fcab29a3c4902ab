//! What rebuilding asks of the traced program, and where its calls go.

use tracer_rt::links::{WaitKind, WaitTarget};
use tracer_rt::plan::ALIGNED_SITE;
use tracer_rt::record::Slot;

use super::{Rebuilder, ValueBytes};
use crate::binary::Prologue;
use crate::kernel::ThreadEvent;
use crate::trace::{ArgumentRow, Ending, Frame, FunctionId, Lock, Note, Sink};

/// What the code of a function says about its entries.
#[derive(Clone, Copy, Debug, Default)]
pub struct FunctionCode {
    pub id: FunctionId,
    /// The site of the hook call in its own prologue. Entries from other sites are inlined copies.
    pub site: u16,
    pub kind: CodeKind,
    /// At least this many bytes lie between its caller's stack pointer and its own at that call.
    pub frame_bytes: u32,
    /// Whether it stands for the calls of a function in another module, as `--library-calls` reports them.
    pub is_library_call: bool,
    /// For a function that is probed by a patch: the log id of its signature, else 0; and whether its module has hooks.
    pub signature: u32,
    pub may_have_hooks: bool,
}

impl FunctionCode {
    /// Whether an entry comes from the stub of a probe.
    #[inline(always)]
    pub(super) fn is_probed_entry(&self, entry: Slot) -> bool {
        self.signature != 0 && entry.site().wrapping_sub(entry.function() as u16) & !ALIGNED_SITE == 0
    }

    /// What holds for one entry. In a build with hooks, all else here is about the hook's call and not about the stub.
    #[inline(always)]
    pub(super) fn at_entry(self, entry: Slot) -> FunctionCode {
        if !self.is_probed_entry(entry) {
            return self;
        }
        let Prologue { site, frame_bytes } = Prologue::of_stub(entry.function());
        FunctionCode { site: site as u16, kind: CodeKind::Prologue, frame_bytes, ..self }
    }

    /// On 32-bit Linux, that is so for a function whose frame holds nothing but its hook's arguments. It has to count as
    /// lower, or it would outlive a jump to its caller.
    #[inline(always)]
    pub(super) fn is_entered_at_callers_sp(&self, entry: Slot) -> bool {
        self.frame_bytes == 0 && self.kind == CodeKind::Prologue && self.is_own_entry(entry)
    }

    /// Whether an entry comes from the function's own prologue. A stub there has a second site, which is the function's
    /// very address, for when the stack is misaligned.
    #[inline(always)]
    pub(super) fn is_own_entry(&self, entry: Slot) -> bool {
        let is_from_stub = self.site == (entry.function() as u16).wrapping_add(ALIGNED_SITE);
        self.site == entry.site() || (is_from_stub && entry.site() == entry.function() as u16)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CodeKind {
    /// The code could not be read.
    #[default]
    Unread,
    Prologue,
    Span,
    /// It is in no module's code, so only [`Code::generated`] can tell which function it is.
    Generated,
}

/// Where and when an event happened.
#[derive(Clone, Copy)]
pub struct EventOrigin {
    pub pid: u32,
    pub ticks: u64,
    /// Since the start of the run.
    pub ns: u64,
}

/// The traced program, as far as rebuilding needs it. Addresses are under the last layout that was set.
pub trait Code {
    fn set_layout(&mut self, layout: u32);
    fn function(&mut self, address: u64) -> FunctionCode;
    /// The function that was at `address` then, and the tick until which it stayed at least.
    fn generated(&mut self, _address: u64, _at: EventOrigin) -> (FunctionCode, u64) {
        (FunctionCode::default(), u64::MAX)
    }
    /// Says that calls of a generated function went on until `ns` at most.
    fn generated_until(&mut self, _function: FunctionId, _ns: u64) {}
    /// Whether a function's compiler may skip the exit hooks of frames that an exception unwinds.
    fn skips_exits(&mut self, function: u64) -> bool;
    /// The names of the functions that are active just before `address`, outermost first, by debug information.
    fn inline_chain(&mut self, address: u64) -> Vec<String>;
    fn mark_name(&mut self, id: u32) -> String;
    /// The name of the variable that holds `address`, and how far into it that is.
    fn variable(&mut self, _address: u64) -> Option<(Box<str>, u64)> {
        None
    }
    fn lock(&mut self, WaitTarget { kind, address, is_shared }: WaitTarget) -> Lock {
        let variable = if kind == WaitKind::Join { None } else { self.variable(address) };
        Lock { kind, address, is_shared, variable }
    }
    fn records_locks(&self) -> bool {
        false
    }
    /// What the bytes before an entry mean, by a [`FunctionCode::signature`].
    fn arguments(&mut self, _signature: u32, _values: &ValueBytes) -> Option<ArgumentRow> {
        None
    }
    /// The same for those before an exit.
    fn return_notes(&mut self, _signature: u32, _values: &ValueBytes) -> [Option<Note>; 2] {
        [None, None]
    }
}

/// Where calls go.
pub trait Output: Sink {
    /// The calls that follow are of a new thread. The last one has no open calls.
    fn begin_thread(&mut self, pid: u32, tid: u32);
    fn name_thread(&mut self, name: [u8; 16]);

    /// Starts to give what the kernel has seen of the thread that lives at `ticks`, unless that is being done.
    /// Returns the thread's calls so far, if it has made some without a ring.
    fn follow_thread(&mut self, _ticks: u64) -> Option<Rebuilder> {
        None
    }

    /// The ticks of the next such event.
    fn next_observed(&self) -> Option<u64> {
        None
    }

    /// That event, unless it is after `ticks`.
    fn take_observed(&mut self, _ticks: u64) -> Option<ThreadEvent> {
        None
    }
}

/// An output for slots that are only read to learn the stack that they lead to.
pub struct Discard;

impl Sink for Discard {
    fn enter(&mut self, _: Frame) {}
    fn exit(&mut self, _: u64, _: Ending) {}
    fn note(&mut self, _: u64, _: Note) {}
}

impl Output for Discard {
    fn begin_thread(&mut self, _: u32, _: u32) {}
    fn name_thread(&mut self, _: [u8; 16]) {}
}
