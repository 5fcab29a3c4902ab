//! The word that every hook reads first. While it is 0, hooks take their fast path.
//!
//! A hook can run before this library is relocated, and while the program has overwritten its own anonymous memory.
//! So the way to the word needs no relocation, and lies in a page that is mapped from the library's file.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use tracer_rt::region::{Header, Trouble};

pub use tracer_rt::region::gate::{LTTNG, PAUSED, SYSTEM_CLOCK};

/// This process is not tracing. The ring file's gate never has this bit or the next.
pub const OFF: u32 = 1 << 8;
/// Comes with [`OFF`] once it is certain that the process never will.
pub const FOR_GOOD: u32 = 1 << 9;

#[repr(C)]
pub struct Gate {
    /// The word in force before the process has joined a run, and after it has overruled the run's.
    own: AtomicU32,
    /// How many bytes after `own` the word in force lies.
    pub distance: AtomicUsize,
    header: AtomicPtr<Header>,
}

pub static GATE: Gate = Gate {
    own: AtomicU32::new(OFF),
    distance: AtomicUsize::new(0),
    header: AtomicPtr::new(core::ptr::null_mut()),
};

#[inline(always)]
pub fn read() -> u32 {
    let address = GATE.own.as_ptr().expose_provenance().wrapping_add(GATE.distance.load(Relaxed));
    // SAFETY: the word is `own`, or is in the ring file's header, which is never unmapped.
    unsafe { &*core::ptr::with_exposed_provenance::<AtomicU32>(address) }.load(Relaxed)
}

/// Puts the run's word in force. The header must stay mapped.
pub fn follow(header: &Header) {
    GATE.header.store(core::ptr::from_ref(header).cast_mut(), Release);
    let distance = header.gate.as_ptr().expose_provenance().wrapping_sub(GATE.own.as_ptr().addr());
    GATE.distance.store(distance, Release);
}

fn overrule(word: u32) {
    let _ = GATE.own.fetch_update(SeqCst, SeqCst, |own| (own & FOR_GOOD == 0).then_some(word));
    GATE.distance.store(0, SeqCst);
}

/// Pauses or resumes this process, whatever the rest of the run does from now on.
pub fn set_paused(header: &Header, paused: bool) {
    let others = header.gate.load(Relaxed) & !PAUSED;
    overrule(if paused { others | PAUSED } else { others });
}

/// Makes every later hook return at once.
pub fn close_for_good() {
    overrule(OFF | FOR_GOOD);
}

/// Tells the run of a trouble without reading any anonymous memory.
pub fn report(trouble: Trouble) {
    // SAFETY: null, or a header that stays mapped. The acquire pairs with the release in `follow`.
    if let Some(header) = unsafe { GATE.header.load(Acquire).as_ref() } {
        header.report(trouble);
    }
}
