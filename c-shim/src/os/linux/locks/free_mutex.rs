//! Takes a free mutex of the default kind just as glibc would. Its `pthread_mutex_trylock` costs a tenth more than its
//! `pthread_mutex_lock`, and more than twice as much in a process that has one thread.
//!
//! This is only done once the C library has been seen to leave the very same bytes in a mutex.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32};

use super::functions::{MUTEX_LOCK, MUTEX_UNLOCK};
use crate::cpu::linux::glibc_thread_id;
use crate::os::linux::c_library::is_glibc;
use crate::os::linux::elf::find_module;

/// The start of glibc's `pthread_mutex_t`.
#[repr(C)]
struct Mutex {
    lock: AtomicU32,
    _count: AtomicU32,
    owner: AtomicU32,
    users: AtomicU32,
    kind: AtomicU32,
}

const DEFAULT_KIND: u32 = 0;
/// glibc's `__libc_single_threaded`, or null if no mutex is to be taken here.
static SINGLE_THREADED: AtomicPtr<AtomicU8> = AtomicPtr::new(core::ptr::null_mut());

pub fn learn() {
    static NEVER: AtomicU8 = AtomicU8::new(0);
    if !is_glibc() || glibc_thread_id() != Some(crate::os::current_thread().tid) {
        return;
    }
    let flag = find_module(|it| Some(it.bias.wrapping_add(it.symbol(b"__libc_single_threaded")?.value)));
    let flag = flag.map_or(&raw const NEVER, |address| address as *const AtomicU8);
    let (mut theirs, mut ours) = ([0u64; 6], [0u64; 6]);
    let [their_mutex, our_mutex] = [&raw mut theirs, &raw mut ours].map(|it| it.expose_provenance());
    // SAFETY: zeroes are a free mutex, and no other thread knows these two.
    unsafe {
        MUTEX_LOCK.call_on(their_mutex);
        let is_same = take(our_mutex, false)
            && (&raw const theirs).read_volatile() == (&raw const ours).read_volatile();
        MUTEX_UNLOCK.call_on(their_mutex);
        if is_same {
            SINGLE_THREADED.store(flag.cast_mut(), Relaxed);
        }
    }
}

/// Returns false, and has changed nothing, if the mutex is held or of another kind.
///
/// # Safety
/// It is the address of a live mutex.
#[inline(always)]
pub unsafe fn try_lock(mutex: usize) -> bool {
    // SAFETY: null, or a variable of a module that the program started with; and the caller's promise.
    unsafe { SINGLE_THREADED.load(Relaxed).as_ref().is_some_and(|flag| take(mutex, flag.load(Relaxed) != 0)) }
}

#[inline(always)]
unsafe fn take(mutex: usize, is_only_thread: bool) -> bool {
    // SAFETY: a live mutex of glibc's.
    let mutex = unsafe { &*(mutex as *const Mutex) };
    let Some(tid) = glibc_thread_id().filter(|_| mutex.kind.load(Relaxed) == DEFAULT_KIND) else {
        return false;
    };
    // The acquire pairs with the release in glibc's `pthread_mutex_unlock`.
    if is_only_thread && mutex.lock.load(Relaxed) == 0 {
        mutex.lock.store(1, Relaxed);
    } else if mutex.lock.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
        return false;
    }
    mutex.owner.store(tid, Relaxed);
    mutex.users.store(mutex.users.load(Relaxed).wrapping_add(1), Relaxed);
    true
}
