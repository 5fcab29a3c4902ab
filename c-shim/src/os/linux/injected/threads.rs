//! The threads of a process that the shim was injected into.
//!
//! Nothing clears a thread's [`Local`] there. A new thread may find that of the last one to use its stack, and an old
//! thread that of an earlier run. So each has its owner's key, which is compared before anything else is believed.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tracer_rt::injection::{self, Request, THREAD_ID_OFFSET, THREAD_STORAGE};
use tracer_rt::pool::Owner;
use tracer_rt::region::Region;
use tracer_rt::shadow::Frame;

use crate::os::linux::{patching, sys};
use crate::thread::{self, Local};
use crate::{cpu, process};

const _: () = assert!(size_of::<Local>() as u64 <= THREAD_STORAGE.end - THREAD_STORAGE.start);

/// A key's upper half, which tells the runs apart, or 0 outside one. The lower half is the thread's id.
pub static RUN_KEY: AtomicU64 = AtomicU64::new(0);

pub fn begin_run(run_id: u64) {
    RUN_KEY.store((run_id | 1) << 32, Relaxed);
    claim_thread();
}

/// Makes the calling thread's storage its own, unless it is.
#[inline(always)]
pub fn claim_thread() {
    if RUN_KEY.load(Relaxed) != 0 && cpu::local().key.load(Relaxed) != own_key() {
        claim_stale_storage();
    }
}

fn own_key() -> u64 {
    let thread_pointer = core::ptr::from_ref(cpu::local()).addr() as u64 - THREAD_STORAGE.start;
    // SAFETY: the command line has checked that the C library keeps the id there.
    RUN_KEY.load(Relaxed) | u64::from(unsafe { *((thread_pointer + THREAD_ID_OFFSET) as *const u32) })
}

#[cold]
fn claim_stale_storage() {
    let (mask, local, key) = (sys::set_signal_mask(!0), cpu::local(), own_key());
    let old_key = local.key.load(Relaxed);
    // The thread that has forked is the child's main thread, and keeps its open calls under its new id.
    let has_forked = || old_key >> 32 == key >> 32 && key as u32 == sys::process_and_thread_id().0;
    if old_key != key && !has_forked() {
        local.clear();
    }
    local.key.store(key, Relaxed);
    sys::set_signal_mask(mask);
}

/// Starts the ring of each stopped thread with the traced calls that it is in, so that it shows even if it never wakes.
pub fn list_open_calls(region: &Region, request: &Request) {
    // SAFETY: the request's own tables.
    let (threads, mut rest) = unsafe {
        (super::table::<injection::Thread>(request.threads), super::table::<injection::Frame>(request.frames))
    };
    for thread in threads {
        let Some((frames, later)) = rest.split_at_checked(thread.frame_count.into()) else { return };
        rest = later;
        let unknown =
            (thread.lacks_callers != 0).then(|| Frame::unknown(Frame::UNCOUNTED, Default::default()));
        let mut calls = unknown.into_iter().chain(frames.iter().flat_map(patching::traced_calls)).peekable();
        if calls.peek().is_none() {
            continue;
        }
        // SAFETY: the storage of a thread that is stopped, or is this one. Any bytes are a valid `Local`.
        let local = unsafe { &*((thread.thread_pointer + THREAD_STORAGE.start) as *const Local) };
        let key = RUN_KEY.load(Relaxed) | u64::from(thread.tid);
        if local.key.load(Relaxed) != key {
            local.clear();
            local.key.store(key, Relaxed);
        }
        thread::begin_stopped(
            region,
            local,
            Owner { pid: process::pid(), tid: thread.tid },
            thread.name,
            calls,
        );
    }
}

/// Keeps the kernel from marking the place where a thread's ring was, when that thread ends.
pub fn end_watches(region: &Region, request: &Request) {
    // SAFETY: the request's own table.
    for thread in unsafe { super::table::<injection::Thread>(request.threads) } {
        // SAFETY: null, or the list of a thread that is stopped.
        if let Some(list) = sys::robust_list(thread.tid).ok().and_then(|list| unsafe { list.as_ref() }) {
            list.forget(region.pool().rings);
        }
    }
}
