//! Threads that run no hooks, of which the trace has only the kernel's events.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::Context;
use super::blocks::ThreadBlocks;
use super::cursor::{CatchUp, RingCursor, Workspace};
use crate::kernel::{QueueId, RinglessThread};

/// A thread's first hook gives it a ring, whose cursor then takes over the one from here.
pub type RinglessCursors = FxHashMap<QueueId, RingCursor>;

/// Stores their calls up to the horizon, to which all rings must have been read. `at_end`, all their calls are ended.
pub fn store(until: CatchUp, at_end: bool, context: &Context, workspace: &mut Workspace) {
    // While this is held, no ring claims a thread.
    let mut cursors = context.ringless.lock().unwrap();
    let (Some(horizon), Some(kernel)) = (until.horizon, &context.kernel) else { return };
    let threads = kernel.lock().unwrap().queues.ringless_threads(horizon.ticks);
    let lacks_callers = context.has_gaps.load(Relaxed) || context.rings.region().header().may_lack_rings();
    for RinglessThread { queue, info, ended, has_calls } in threads {
        let end = ended.or(at_end.then_some(horizon.ns));
        if !has_calls {
            let queues = &mut kernel.lock().unwrap().queues;
            while queues.take(queue, horizon.ticks).is_some() {}
            if end.is_some() {
                queues.release(queue);
            }
            continue;
        }
        let cursor = cursors.entry(queue).or_insert_with(|| {
            let mut thread = ThreadBlocks::new(context.new_thread_id(), info.clone(), 0);
            thread.queue = Some(queue);
            RingCursor::without_ring(thread)
        });
        cursor.set_lacks_callers(lacks_callers);
        if let Some(thread) = cursor.thread() {
            thread.rename(info.name);
        }
        match end {
            Some(end) => cursor.finish(end, horizon.ticks, context, workspace),
            None => cursor.catch_up(until, context, workspace),
        }
        cursor.flush(None, context, workspace);
        if end.is_some() {
            cursors.remove(&queue);
        }
    }
}

/// The trace's ids of the threads without a ring that have not ended.
pub fn running_threads(context: &Context) -> Vec<u32> {
    context.ringless.lock().unwrap().values().filter_map(|cursor| cursor.progress.thread).collect()
}
