//! Dividing a walk into pieces that can be done in any order.

use std::ops::Range;

use super::{CallTimer, Query, Visitor};
use crate::trace::Thread;

/// A sample takes about as long to read as this many events.
const EVENTS_PER_SAMPLE: u64 = 32;

impl Query<'_> {
    /// The blocks that a walk of `thread` needs, in runs of at least `events` events but for the last.
    pub fn pieces(&self, thread: &Thread, events: u64) -> Vec<Range<usize>> {
        let (blocks, mut pieces, mut sum) = (self.blocks(thread, self.times()), Vec::new(), 0u64);
        let mut start = blocks.start;
        for block in blocks.clone() {
            let counts = thread.blocks[block].counts;
            let of_samples = counts.sampled.samples.saturating_mul(EVENTS_PER_SAMPLE);
            sum = sum.saturating_add(counts.events()).saturating_add(of_samples);
            if block + 1 == blocks.end || sum >= events {
                pieces.push(start..block + 1);
                (start, sum) = (block + 1, 0);
            }
        }
        pieces
    }

    /// Shows `visitor` one of a thread's pieces. Calls that are open at its ends are continued and cut.
    pub fn walk_piece(&self, thread: &Thread, blocks: Range<usize>, visitor: &mut impl Visitor) {
        if self.rules.min_duration == 0 {
            return self.feed_blocks(thread, blocks, self.times(), &mut CallTimer::new(visitor));
        }
        // Whether a call is long enough may only show in the next piece, and a window looks that far.
        let from = blocks.start.checked_sub(1).map_or(0, |before| thread.blocks[before].end + 1);
        let to = if blocks.end < thread.blocks.len() { thread.blocks[blocks.end - 1].end } else { u64::MAX };
        self.walk_between(thread, from, to, visitor);
    }
}
