//! The lock around [`State`].
//!
//! Its holder has signals blocked, so a handler never waits for its own thread. The holder calls nothing in the
//! C library, so the lock comes after all of that library's.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::State;
use super::names::Names;
use super::stack_maps::StackMaps;
use crate::cpu;
use crate::os::{self, BlockedSignals, sys};

const HELD: u32 = 1;
const WANTED: u32 = 2;
const WAIT_STEP_NS: u64 = 50_000_000;
/// Longer than a holder waits for a stuck collector.
const BOUNDED_NS: u64 = 4_000_000_000;

struct Guarded<T>(UnsafeCell<T>);
// SAFETY: only the holder of the lock reaches the value.
unsafe impl<T> Sync for Guarded<T> {}

static WORD: AtomicU32 = AtomicU32::new(0);
static USED: AtomicBool = AtomicBool::new(false);
/// A bounded wait has run out, and the lock has not been free since.
static STUCK: AtomicBool = AtomicBool::new(false);
static STATE: Guarded<State> =
    Guarded(UnsafeCell::new(State { names: Names::EMPTY, maps: StackMaps::EMPTY, generation: 0 }));
/// The thread that holds the lock across a fork, by its local storage, and its guard.
static FORKING: AtomicUsize = AtomicUsize::new(0);
static FORK_GUARD: Guarded<Option<Guard>> = Guarded(UnsafeCell::new(None));

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Endless,
    /// For what the program has not asked for, and for signal handlers: the holder may be stopped or gone.
    Bounded,
}

pub struct Guard {
    _blocked: BlockedSignals,
}

pub fn is_unused() -> bool {
    !USED.load(Relaxed)
}

pub fn acquire(patience: Patience) -> Option<Guard> {
    let blocked = os::block_signals();
    USED.store(true, Relaxed);
    // The acquires pair with the release in `drop`.
    if WORD.compare_exchange(0, HELD, Acquire, Relaxed).is_err() {
        let start = os::monotonic_ns();
        while WORD.swap(WANTED, Acquire) != 0 {
            if patience == Patience::Bounded
                && (STUCK.load(Relaxed) || os::monotonic_ns() - start > BOUNDED_NS)
            {
                STUCK.store(true, Relaxed);
                return None;
            }
            sys::futex_wait(&WORD, WANTED, WAIT_STEP_NS);
        }
    }
    STUCK.store(false, Relaxed);
    Some(Guard { _blocked: blocked })
}

impl Drop for Guard {
    fn drop(&mut self) {
        if WORD.swap(0, Release) == WANTED {
            sys::futex_wake(&WORD);
        }
    }
}

impl Deref for Guard {
    type Target = State;

    fn deref(&self) -> &State {
        // SAFETY: there is one guard at a time.
        unsafe { &*STATE.0.get() }
    }
}

impl DerefMut for Guard {
    fn deref_mut(&mut self) -> &mut State {
        // SAFETY: there is one guard at a time.
        unsafe { &mut *STATE.0.get() }
    }
}

fn this_thread() -> usize {
    core::ptr::from_ref(cpu::local()).addr()
}

pub extern "C" fn before_fork() {
    if let Some(guard) = (!is_unused()).then(|| acquire(Patience::Bounded)).flatten() {
        // SAFETY: this thread holds the lock.
        unsafe { *FORK_GUARD.0.get() = Some(guard) };
        FORKING.store(this_thread(), Relaxed);
    }
}

/// In parent and child alike.
pub extern "C" fn after_fork() {
    if FORKING.compare_exchange(this_thread(), 0, Relaxed, Relaxed).is_ok() {
        // SAFETY: this thread holds the lock until the guard is dropped.
        drop(unsafe { (*FORK_GUARD.0.get()).take() });
    }
}
