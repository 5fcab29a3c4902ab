//! What `attach` and the shim agree on when the shim is put into a running process, on x86-64 Linux.
//!
//! The command line does the loader's work: it maps an *area* that starts with a [`Control`] block, and relocates the
//! shim there, behind a [`Banner`]. The area stays for good, and later attaches use it again.
//!
//! # Parking
//!
//! Code is changed while every thread is stopped, but a tracer that is killed lets its threads run at once. So each is
//! first *parked*: its registers go to a [`Parked`] on its stack, and it is pointed at a routine of the shim. Only then
//! is the request armed. The first thread to run serves an armed request while the others wait, and all go on with their
//! own registers afterwards. A tracer that lives runs just one thread through this, and resets them all itself.

use crate::plan::Plain;

/// It changes with the layout of anything here.
pub const MAGIC: [u8; 8] = *b"TRACERi1";

/// The loader gives the shim no thread-local storage. It uses these bytes after the thread pointer instead, which are
/// the first half of a field that glibc has kept unused in its thread control block since version 2.23.
pub const THREAD_STORAGE: core::ops::Range<u64> = 0x80..0x180;
/// Where glibc keeps a thread's id, after the thread pointer.
pub const THREAD_ID_OFFSET: u64 = 0x2d0;
/// How many modules can have a plan at once.
pub const MAX_PLANS: usize = 4096;

/// The first bytes of the area's code, by which it is found again.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Banner {
    pub magic: [u8; 8],
    /// A hash of the shim's file, or 0 until all of that has been copied.
    pub build: u64,
    pub control: u64,
    /// The routine that threads are parked in. It takes the control block's address in `rbx`.
    pub park: Span,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Span {
    pub address: u64,
    pub bytes: u64,
}

impl Span {
    pub fn range(self) -> core::ops::Range<u64> {
        self.address..self.address + self.bytes
    }
}

/// Values of [`Control::state`].
pub mod state {
    pub const IDLE: u64 = 0;
    pub const ARMED: u64 = 1;
    pub const SERVING: u64 = 2;
}

#[repr(C)]
pub struct Control {
    pub state: u64,
    /// The command line writes this, and the shim the rest.
    pub request: Request,
    pub status: Status,
    /// The addresses of the plans that are mapped.
    pub plans: [u64; MAX_PLANS],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Request {
    /// 1 to attach, and 0 to let go.
    pub attaches: u64,
    /// The end of a stack to serve it on.
    pub stack_top: u64,
    /// Where the shim's file is mapped.
    pub image: u64,
    /// The shim's statics: those that start with a value, a copy of those values, and those that start as zero.
    pub data: Span,
    pub first_data: u64,
    pub zeroed_data: Span,
    /// Of [`Thread`].
    pub threads: Span,
    /// Of [`Frame`]: those of the first thread, outermost first, then those of the next, and so on.
    pub frames: Span,
    /// Of `u64`: the addresses of the words that say where a thread, or code that a signal has interrupted, goes on.
    pub resume_words: Span,
    /// Of [`Span`]: the process's mappings of the ring file.
    pub ring_mappings: Span,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Status {
    /// 1 from the first change to the process until all have been undone.
    pub is_attached: u64,
    /// Where the ring file's header is mapped, or 0.
    pub header: u64,
    /// While attaching, a descriptor of the process. What is sent through it must bring the ring file's.
    pub socket: u64,
    /// 0 if the last request was served, or else a [`Failure`] and an `errno` value.
    pub failure: u64,
    pub errno: u64,
    pub plan_count: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Failure {
    /// The loader is changing its list of modules.
    Loading = 1,
    NoRingFile = 2,
    CannotWatchLoader = 3,
    CannotRestore = 4,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Thread {
    pub thread_pointer: u64,
    pub name: [u8; 16],
    /// As the process knows it.
    pub tid: u32,
    pub frame_count: u16,
    /// 1 if unwinding did not reach its first frame.
    pub lacks_callers: u16,
}

/// A call that was open when its thread was stopped.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Frame {
    /// The function's address, or 0 if that is not known.
    pub function: u64,
    /// Where on the stack its return address is.
    pub sp: u64,
    /// Where its own callee will return to, or 0 if it is not in a call; and where on the stack that address is.
    pub callee_returns_to: u64,
    pub callee_sp: u64,
}

/// What a parked thread goes on with. It lies right below the red zone, and the stack pointer points to it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Parked {
    pub signal_mask: u64,
    /// `rax`, `rbx`, `rcx`, `rdx`, `rsi`, `rdi`, `rbp`, and `r8` to `r15`.
    pub registers: [u64; 15],
    pub flags: u64,
    pub resume: u64,
}

const _: () = assert!(size_of::<Thread>() == 32);
// SAFETY: an integer.
unsafe impl Plain for u64 {}
// SAFETY: integers, whose sizes add up to the size that is asserted above.
unsafe impl Plain for Thread {}
// SAFETY: all of its fields are made of whole words.
unsafe impl Plain for Banner {}
// SAFETY: as for `Banner`.
unsafe impl Plain for Span {}
// SAFETY: as for `Banner`.
unsafe impl Plain for Request {}
// SAFETY: as for `Banner`.
unsafe impl Plain for Status {}
// SAFETY: as for `Banner`.
unsafe impl Plain for Frame {}
// SAFETY: as for `Banner`.
unsafe impl Plain for Parked {}
