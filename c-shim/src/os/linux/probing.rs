//! Under `--probe`, new code waits until the recorder has set its probes.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tracer_rt::mark::Mark;
use tracer_rt::region::Region;

use super::{System, lifecycle};
use crate::{cpu, hooks, process};

/// The loader's count of loads when this process last asked.
static ASKED_AT: AtomicU64 = AtomicU64::new(u64::MAX);

/// Call with the loader's lock held, before the constructors of the new modules.
pub fn after_load(region: &Region, loads: u64) {
    let probing = &region.header().probing;
    if probing.is_on() && ASKED_AT.swap(loads, Relaxed) != loads {
        // Even without hooks, only the marks of jumps and exceptions can tell when a probed call was unwound.
        process::found_hooks(region);
        probing.ask(&System);
    }
}

/// Lets the recorder take its breakpoints off the code that has just been patched, before that runs.
pub fn after_patching() {
    let Some(header) = process::region().map(Region::header) else { return };
    if header.planning.is_on() && header.probing.is_on() {
        header.probing.ask(&System);
    }
}

pub fn after_fork() {
    let Some(region) = process::region().filter(|region| region.header().probing.is_on()) else { return };
    process::generation(region);
    region.header().probing.ask(&System);
    if cpu::local().position.load(Relaxed) != 0 {
        // The thread had a ring. Any mark starts the child's ring, which gives probed calls their callers.
        hooks::mark(Mark::AltStack(lifecycle::alt_stack()));
    }
}
