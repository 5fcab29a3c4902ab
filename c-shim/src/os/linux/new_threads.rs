//! Carries a [flow](crate::flows) from `pthread_create` into the thread that it starts.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use tracer_rt::links::FlowKind;
use tracer_rt::mark::Mark;

use super::{locks, real};
use crate::{cpu, flows, hooks};

type Routine = unsafe extern "C" fn(usize) -> usize;

/// What a thread that has not run yet is to do.
struct Start {
    /// 0 while the entry is free.
    routine: AtomicUsize,
    argument: AtomicUsize,
    flow: AtomicU64,
}

/// A thread that finds none of these free is started without a flow.
static STARTS: [Start; 256] = [const {
    Start { routine: AtomicUsize::new(0), argument: AtomicUsize::new(0), flow: AtomicU64::new(0) }
}; _];

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: usize,
    attributes: usize,
    routine: usize,
    argument: usize,
) -> c_int {
    // SAFETY: this is its type.
    let create =
        unsafe { real::CREATE_THREAD.function::<extern "C" fn(usize, usize, usize, usize) -> c_int>() };
    let flow = if routine == 0 { 0 } else { flows::begin(FlowKind::Thread) };
    // The acquire pairs with the releases that free an entry.
    let claim = |start: &&Start| start.routine.compare_exchange(0, routine, Acquire, Relaxed).is_ok();
    let Some(start) = (flow != 0).then(|| STARTS.iter().find(claim)).flatten() else {
        return create(thread, attributes, routine, argument);
    };
    start.argument.store(argument, Relaxed);
    start.flow.store(flow, Relaxed);
    let result = create(thread, attributes, run as *const () as usize, core::ptr::from_ref(start).addr());
    if result != 0 {
        start.routine.store(0, Release);
    }
    result
}

/// It ends in a jump, so the thread's stack is as it would have been.
unsafe extern "C" fn run(start: &Start) -> usize {
    let (routine, argument) = (start.routine.load(Relaxed), start.argument.load(Relaxed));
    cpu::local().pending_flow.store(start.flow.load(Relaxed), Relaxed);
    start.routine.store(0, Release);
    begin_at_once_for_locks();
    // SAFETY: the call that the program asked for.
    unsafe { core::mem::transmute::<usize, Routine>(routine)(argument) }
}

/// A thread that only ever holds a lock must be in the trace too, so that it can be named.
#[inline(never)]
pub fn begin_at_once_for_locks() {
    if locks::are_recorded() {
        hooks::mark(Mark::Pad);
    }
}
