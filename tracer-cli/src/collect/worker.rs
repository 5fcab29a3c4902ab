//! One job: some chunks of a ring in, and their blocks out.

use tracer_rt::pool::{Described, SharedSlot};
use tracer_rt::record::Slot;

use super::blocks::JobOutput;
use super::code_cache::Lookup;
use super::cursor::{CatchUp, RingCursor, Workspace};
use super::{Context, RingState};
use crate::instrument::MutedCall;
use crate::instrument::budget::Usage;
use crate::stacks::{Feed, Rebuilder};

/// A job has about this many bytes of slots at most, so that no ring keeps others waiting for long.
const JOB_BYTES: u64 = 2 << 20;

pub struct Job {
    pub cursor: Box<RingCursor>,
    /// In their order. One that a running program might overwrite meanwhile comes with a copy of its slots.
    pub chunks: Vec<(Described, Option<Vec<Slot>>)>,
    /// The ring's entry in the table, if it still has one.
    pub ring: Option<RingState>,
    /// Whether the ring's thread may still be writing.
    pub may_go_on: bool,
    pub catch_up: Option<CatchUp>,
}

impl Job {
    pub fn max_chunks(context: &Context) -> usize {
        (JOB_BYTES / context.rings.region().geometry().chunk_bytes()) as usize
    }
}

pub struct Batch {
    pub cursor: Box<RingCursor>,
    pub out: JobOutput,
    pub chunk_count: usize,
    /// Whether there is anything to commit.
    pub has_moved: bool,
    /// A chunk was reused while it was being read. The cursor is back where it was, and nothing has come of the job.
    pub was_overtaken: bool,
    pub muted_calls: Vec<MutedCall>,
}

pub struct Worker {
    pub workspace: Workspace,
    /// For the chunks that cannot be read in place.
    copy: Vec<Slot>,
}

impl Worker {
    pub fn new(context: &Context) -> Worker {
        let copy = vec![Slot::default(); context.rings.region().pool().chunk_slots];
        Worker { workspace: Workspace::new(context), copy }
    }

    pub fn run(&mut self, job: Job, context: &Context) -> Batch {
        let Job { mut cursor, chunks, ring, may_go_on, catch_up } = job;
        let (Worker { workspace, copy }, pool) = (&mut *self, context.rings.region().pool());
        let (start, bookmark) = (cursor.progress, cursor.bookmark());
        let drained = ring.as_ref().map_or(0, |ring| ring.drained);
        let mut was_overtaken = false;
        for (chunk, given_copy) in &chunks {
            let in_place = if given_copy.is_none() { pool.sealed_slots(chunk) } else { None };
            let slots = match (given_copy, in_place) {
                (Some(slots), _) => Some(&slots[..]),
                (None, Some(shared)) => pool.still_holds(chunk).then(|| as_plain(shared)),
                (None, None) => context.rings.copy(chunk, copy).map(|len| &copy[..len]),
            };
            // The next chunk's label will tell how many events were in one that is gone.
            let Some(slots) = slots else { continue };
            cursor.read((chunk, slots), may_go_on, drained, context, workspace);
            if in_place.is_some() && !pool.still_holds(chunk) {
                was_overtaken = true;
                break;
            }
        }
        if was_overtaken {
            (*cursor, workspace.out) = (RingCursor::at(bookmark), JobOutput::default());
        } else {
            if let Some(until) = catch_up {
                cursor.catch_up(until, context, workspace);
            }
            cursor.flush(ring.as_ref(), context, workspace);
        }
        let out = std::mem::take(&mut workspace.out);
        let has_moved = !was_overtaken && (cursor.progress != start || !out.records.is_empty());
        Batch {
            cursor,
            out,
            chunk_count: chunks.len(),
            has_moved,
            was_overtaken,
            muted_calls: self.take_muted_calls(),
        }
    }

    /// Shows the throttle a chunk that stays in its ring. Returns whether that had a function throttled.
    pub fn sample(&mut self, chunk: &Described, context: &Context) -> bool {
        let Some(len) = context.rings.copy(chunk, &mut self.copy) else { return false };
        self.workspace.begin_chunk(context);
        let Workspace { code, scratch, filter: Some(filter), filtered, .. } = &mut self.workspace else {
            return false;
        };
        let (code, lap, timebase) =
            (&mut Lookup::new(code, &context.registry), chunk.lap, context.rings.timebase());
        let muted_events = filter.remove_muted(&self.copy[..len], lap, 0, code, filtered);
        let (mut stack, mut rebuilder) = (Default::default(), Rebuilder::default());
        if let Some(throttle) = &mut filter.throttle {
            let out = &mut throttle.watch(&mut stack);
            rebuilder.feed(filtered, 0, Feed { code, out, scratch, lap, timebase });
        }
        let mut has_throttled = filter.report_throttle(&context.registry);
        let usage = filter.take_usage(&mut stack, rebuilder.time_after(&self.copy[..len], lap, timebase));
        if let (Some(usage), Some(thread)) = (usage, rebuilder.thread()) {
            let dropped = filter.charge(thread, &Usage { muted_events, follows_gap: true, ..usage }, context);
            filter.switch_off_together(&dropped, rebuilder.layout());
            has_throttled |= !dropped.is_empty();
        }
        has_throttled
    }

    /// The muted functions that have had events since the last call.
    pub fn take_muted_calls(&mut self) -> Vec<MutedCall> {
        self.workspace
            .filter
            .as_mut()
            .map(|filter| std::mem::take(&mut filter.muted_calls))
            .unwrap_or_default()
    }
}

/// Copying a sealed chunk before reading it measured a tenth of a worker's time.
fn as_plain(slots: &[SharedSlot]) -> &[Slot] {
    // SAFETY: the two types have one layout, and any bytes are valid. As with a sequence lock, all that is made of
    // the slots is thrown away if a writer has been at them, and no unchecked access depends on their values.
    unsafe { std::slice::from_raw_parts(slots.as_ptr().cast(), slots.len()) }
}
