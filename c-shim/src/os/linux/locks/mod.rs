//! `--locks`: records the waits for the C library's locks, and the releases that end them.
//!
//! Nothing here is exported. Modules' imports are pointed at the wrappers only in a run that asks for it, so no other
//! pays for them.
//!
//! A cancelled thread unwinds through the wrappers that wait. So they hold nothing that has a destructor, and call the
//! real functions as `extern "C"`, which leaves their frames without handlers.

mod free_mutex;
mod functions;
mod layouts;
mod waiters;
mod wrappers;

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tracer_rt::region::{Region, Trouble};
use tracer_rt::settings::LOCKS_VARIABLE;

use super::elf::find_module;
use super::{environment, rebinding};
use crate::process;

static ARE_RECORDED: AtomicBool = AtomicBool::new(false);
/// The loader's count of loads when the modules were last wrapped.
static WRAPPED_AT: AtomicU64 = AtomicU64::new(u64::MAX);
/// How many calls of [`wrap_new_modules`] have yet to be served.
static REQUESTS: AtomicU32 = AtomicU32::new(0);

pub fn are_recorded() -> bool {
    ARE_RECORDED.load(Relaxed)
}

pub fn begin_program(region: &Region) {
    let header = region.header();
    if environment::is_on(LOCKS_VARIABLE) {
        header.records_locks.store(1, Relaxed);
    }
    if header.records_locks.load(Relaxed) == 0 {
        return;
    }
    if !functions::find_all() {
        return header.report(Trouble::LocksNotWrapped);
    }
    layouts::find_errno();
    free_mutex::learn();
    ARE_RECORDED.store(true, Relaxed);
    if process::found_hooks(region) {
        super::scan_modules();
    }
    wrap_new_modules();
}

/// Call it when all modules have been relocated.
pub fn wrap_new_modules() {
    // musl lets several threads get here at once. The first serves them all, or one would protect a page that another writes.
    if !are_recorded() || REQUESTS.fetch_add(1, SeqCst) != 0 {
        return;
    }
    loop {
        let served = REQUESTS.load(SeqCst);
        let loads = find_module(|first| Some(first.loads)).unwrap_or(0);
        if WRAPPED_AT.swap(loads, Relaxed) != loads {
            rebinding::apply(&functions::rebindings());
        }
        if REQUESTS.fetch_sub(served, SeqCst) == served {
            return;
        }
    }
}

pub fn forget_parents_waiters() {
    if are_recorded() {
        REQUESTS.store(0, Relaxed);
        waiters::clear();
    }
}
