//! What the lock objects of glibc and musl say of themselves. These fields are the same on both of our CPUs.
//!
//! Each function takes the address of a live object of its kind.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32};

use crate::os::linux::c_library::is_glibc;
use crate::os::linux::elf::find_module;

const TID_MASK: u32 = (1 << 30) - 1;
/// Bits of a glibc mutex's `__kind`.
const ROBUST: u32 = 16;
const INHERITS_PRIORITY: u32 = 32;
const PROTECTS_PRIORITY: u32 = 64;
const SHARED: u32 = 128;
/// The bit of a musl mutex's type that glibc has as [`SHARED`], and those that make it keep its owner.
const MUSL_SHARED: u32 = 128;
const MUSL_KINDS: u32 = 15;

/// The bits of `__kind` that make a mutex [special](is_special), or 0 with musl.
static SPECIAL_KINDS: AtomicU32 = AtomicU32::new(0);
static NEVER: AtomicU8 = AtomicU8::new(0);
/// glibc's `__libc_single_threaded`, where there is one.
static SINGLE_THREADED: AtomicPtr<AtomicU8> = AtomicPtr::new((&raw const NEVER).cast_mut());

pub fn learn() {
    if is_glibc() {
        SPECIAL_KINDS.store(ROBUST | INHERITS_PRIORITY | PROTECTS_PRIORITY | SHARED, Relaxed);
    }
    if let Some(address) =
        find_module(|it| Some(it.bias.wrapping_add(it.symbol(b"__libc_single_threaded")?.value)))
    {
        SINGLE_THREADED.store(address as *mut AtomicU8, Relaxed);
    }
}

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
    unsafe { word(mutex, 4) & SPECIAL_KINDS.load(Relaxed) != 0 }
}

/// Whether a mutex that is not special is free, and no other thread could take it. glibc then locks it without an atomic
/// instruction, which its `pthread_mutex_trylock` does not.
#[inline(always)]
pub unsafe fn is_surely_free(mutex: usize) -> bool {
    // SAFETY: the caller's promise, and a variable of a module that the program started with.
    unsafe { (*SINGLE_THREADED.load(Relaxed)).load(Relaxed) != 0 && word(mutex, 0) == 0 }
}

pub unsafe fn is_shared_mutex(mutex: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        if !is_glibc() {
            return word(mutex, 0) & MUSL_SHARED != 0;
        }
        word(mutex, 4) & SHARED != 0
    }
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
