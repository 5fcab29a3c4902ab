//! Dividing a walk, and doing the pieces on all cores.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Accounts, Query, Visitor};
use crate::trace::Thread;

impl Query<'_> {
    /// The blocks that a walk of `thread` needs, in runs of at least `events` events but for the last.
    pub fn pieces(&self, thread: &Thread, events: u64) -> Vec<Range<usize>> {
        let (blocks, mut pieces, mut sum) = (self.blocks(thread), Vec::new(), 0u64);
        let mut start = blocks.start;
        for block in blocks.clone() {
            sum = sum.saturating_add(thread.blocks[block].counts.events());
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
            return self.feed_blocks(thread, blocks, &mut Accounts::new(visitor));
        }
        // Whether a call is long enough may only show in the next piece, and a window looks that far.
        let from = blocks.start.checked_sub(1).map_or(0, |before| thread.blocks[before].end + 1);
        let to = if blocks.end < thread.blocks.len() { thread.blocks[blocks.end - 1].end } else { u64::MAX };
        let window = Query {
            threads: Vec::new(),
            from: from.max(self.from),
            to: to.min(self.to),
            rules: self.rules.clone(),
            ..*self
        };
        if window.from <= window.to {
            window.walk(thread, visitor);
        }
    }
}

/// Has each core make a state and take items until none is left. Returns the states.
pub fn share_out<T: Sync, S: Send>(
    items: &[T],
    make: impl Fn() -> S + Sync,
    take: impl Fn(&mut S, usize, &T) + Sync,
) -> Vec<S> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut state = make();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(index) else { return state };
            take(&mut state, index, item);
        }
    };
    let cores = if items.len() > 1 { std::thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..cores.min(items.len()))
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let own = work();
        let joined = helpers
            .into_iter()
            .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.chain([own]).collect()
    })
}

/// The results are in the order of the items.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let parts = share_out(items, Vec::new, |results, index, item| results.push((index, work(item))));
    let mut results: Vec<_> = parts.into_iter().flatten().collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
