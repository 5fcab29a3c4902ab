//! Rings to blocks: the pipeline that a recorder and a reader of undrained rings both run.
//!
//! ```text
//! collector or undrained ─ jobs ─► workers ─ batches ─► committer ─► blocks file, and the chunks go back
//!                                    └─► registry ─► namer ─┘
//! ```
//!
//! A [`Job`](worker::Job) is some chunks of one ring, with that ring's [`RingCursor`](cursor::RingCursor). Whoever has
//! the cursor owns the ring, so a ring's chunks are read in order and by one worker at a time, and the cursor comes
//! back with the [`Batch`](worker::Batch). Workers share only the [`Context`].

mod blocks;
mod checkpoint;
mod code_cache;
mod collector;
mod committer;
mod cursor;
mod filter;
mod jit;
mod pipeline;
mod registry;
mod ringless;
mod rings;
mod scheduler;
mod signatures;
mod slots;
mod status;
#[cfg(test)]
mod tests;
mod trigger;
mod undrained;
pub mod untraced;
mod worker;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use tracer_rt::clock::Reading;

pub use checkpoint::request_checkpoint;
pub use collector::{Collector, Mode};
#[cfg(any(test, fuzzing))]
pub use jit::Files as JitFiles;
pub use rings::{RingState, Rings};
pub use trigger::{Retention, Trigger};
pub use undrained::read_undrained;

use crate::kernel::Listener;
use crate::trace::Trace;
use registry::Registry;
use ringless::RinglessCursors;

/// What all stages of one pipeline share. Locks are taken in the order of the fields.
struct Context<'a> {
    ringless: Mutex<RinglessCursors>,
    kernel: Option<Mutex<Listener<'a>>>,
    registry: Registry<'a>,
    rings: &'a Rings,
    next_thread: AtomicU32,
    /// Chunks were overwritten, and with them perhaps whole threads that had shared a ring.
    has_gaps: AtomicBool,
}

impl<'a> Context<'a> {
    /// Goes on from what `trace` has.
    fn new(rings: &'a Rings, trace: &Trace, registry: Registry<'a>) -> Context<'a> {
        let next_thread = trace.threads.last_key_value().map_or(0, |(id, _)| id.wrapping_add(1)).into();
        Context {
            ringless: Mutex::default(),
            kernel: None,
            registry,
            rings,
            next_thread,
            has_gaps: false.into(),
        }
    }

    fn new_thread_id(&self) -> u32 {
        self.next_thread.fetch_add(1, Relaxed)
    }

    fn kernel(&self) -> Option<MutexGuard<'_, Listener<'a>>> {
        self.kernel.as_ref().map(|kernel| kernel.lock().unwrap())
    }

    /// Queues all that the kernel has seen, if it is observed, and returns the time up to which that is.
    fn poll_kernel(&self) -> Option<Reading> {
        Some(self.kernel()?.poll(&self.registry))
    }
}
