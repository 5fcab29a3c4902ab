//! What the lock objects of glibc and musl say of themselves. These fields are the same on both of our CPUs.
//!
//! Each unsafe function takes the address of a live object of its kind.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use tracer_rt::glibc::{INHERITS_PRIORITY, PROTECTS_PRIORITY, ROBUST, SHARED, TID_MASK};

use crate::cpu;
use crate::os::linux::c_library::{errno_address, is_glibc};

/// The bits of a musl mutex's type that make it keep its owner. That type has [`SHARED`] too.
const MUSL_KINDS: u32 = 15;

#[inline(always)]
unsafe fn word(object: usize, index: usize) -> u32 {
    // SAFETY: the object is live, and has that many words.
    unsafe { (object as *const u32).add(index).read_volatile() }
}

/// Whether `pthread_mutex_trylock` may differ from `pthread_mutex_lock` in more than not waiting. glibc's leaves a robust
/// mutex locked when it finds that it cannot be recovered.
#[inline(always)]
pub unsafe fn is_special(mutex: usize) -> bool {
    // SAFETY: the caller's promise.
    is_glibc() && unsafe { word(mutex, 4) } & (ROBUST | INHERITS_PRIORITY | PROTECTS_PRIORITY) != 0
}

pub unsafe fn is_shared_mutex(mutex: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { word(mutex, if is_glibc() { 4 } else { 0 }) & SHARED != 0 }
}

/// The id of the thread that holds it, or 0 if it does not say.
pub unsafe fn mutex_owner(mutex: usize) -> u32 {
    // SAFETY: the caller's promise.
    unsafe {
        match is_glibc() {
            true if word(mutex, 4) & (ROBUST | INHERITS_PRIORITY) != 0 => word(mutex, 0) & TID_MASK,
            true => word(mutex, 2),
            false if word(mutex, 0) & MUSL_KINDS != 0 => word(mutex, 1) & TID_MASK,
            false => 0,
        }
    }
}

pub unsafe fn is_shared_rwlock(rwlock: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { word(rwlock, if is_glibc() { 7 } else { 2 }) != 0 }
}

/// The id of the thread that holds it for writing, or 0 if it does not say.
pub unsafe fn rwlock_writer(rwlock: usize) -> u32 {
    // SAFETY: the caller's promise.
    if is_glibc() { unsafe { word(rwlock, 6) } } else { 0 }
}

pub unsafe fn is_shared_semaphore(semaphore: usize) -> bool {
    // SAFETY: the caller's promise. glibc sets this word if it is shared, and musl if it is not.
    (unsafe { word(semaphore, 2) } != 0) == is_glibc()
}

/// How far `errno` lies from our own thread-local storage. Both are at fixed distances from the thread pointer.
static ERRNO_DISTANCE: AtomicUsize = AtomicUsize::new(0);

pub fn find_errno() {
    ERRNO_DISTANCE.store(errno_address().wrapping_sub(core::ptr::from_ref(cpu::local()).addr()), Relaxed);
}

/// Reads `errno` without a call.
#[inline(always)]
pub fn errno() -> i32 {
    let address = core::ptr::from_ref(cpu::local()).addr().wrapping_add(ERRNO_DISTANCE.load(Relaxed));
    // SAFETY: the thread's own `errno`, since no wrapper is bound before `find_errno` has run.
    unsafe { (address as *const i32).read_volatile() }
}
