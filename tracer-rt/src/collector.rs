//! What writers and the collector tell each other. These words only steer waiting; no data hangs on them.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::supply::Host;

#[derive(Default)]
#[repr(C, align(64))]
pub struct Collector {
    /// 0 if there is none.
    pid: AtomicU32,
    /// 1 if writers overwrite instead of waiting.
    drops: AtomicU32,
    /// How many sealed chunks of one ring may wait for it. The first release's shim counts those of all rings.
    backlog_limit: AtomicU32,
    /// Rises while it works. A futex: writers wait on it for chunks.
    pub progress: AtomicU32,
    /// `1:32 | progress:32` at the time that a writer gave up on it.
    given_up_at: AtomicU64,
    /// Writers that wait on `progress`.
    pub waiters: AtomicU32,
    /// 1 while it sleeps. A futex: a writer clears it and wakes the collector.
    pub asleep: AtomicU32,
    /// Counts the times that readers of the live trace have asked for all events so far to be in the blocks.
    pub checkpoint_wanted: AtomicU64,
    /// The count up to which that has been done, which is at least 1. It is 0 under a collector that does not do it.
    pub checkpoint_made: AtomicU64,
}

/// How a working collector wants writers to behave.
#[derive(Clone, Copy)]
pub struct Terms {
    pub pid: u32,
    pub drops: bool,
    pub backlog_limit: u32,
}

impl Terms {
    /// How many sealed chunks one ring may have while all rings together have `backlog`, of a pool of `chunk_count`.
    ///
    /// No ring gets more than is left over. So however many busy threads there are, a share stays free for quiet ones.
    pub fn ring_limit(self, chunk_count: u32, backlog: u32) -> u32 {
        self.backlog_limit.min(chunk_count.saturating_sub(backlog)).max(1)
    }
}

/// How many sealed chunks make a ring worth the collector's while, given how many it may have.
pub fn job_chunks(ring_limit: u32) -> u32 {
    (ring_limit / 8).max(1)
}

impl Collector {
    pub fn wake(&self, host: &impl Host) {
        if self.asleep.load(SeqCst) != 0 && self.asleep.swap(0, SeqCst) != 0 {
            host.wake(&self.asleep);
        }
    }

    pub fn announce(&self, terms: Terms) {
        self.checkpoint_made.store(0, SeqCst);
        self.drops.store(u32::from(terms.drops), Relaxed);
        self.backlog_limit.store(terms.backlog_limit, Relaxed);
        self.beat();
        self.pid.store(terms.pid, SeqCst);
    }

    pub fn withdraw(&self) {
        self.pid.store(0, SeqCst);
        self.checkpoint_made.store(0, SeqCst);
        self.beat();
    }

    /// Whether there is one, even if it is stuck.
    pub fn is_announced(&self) -> bool {
        self.pid.load(SeqCst) != 0
    }

    /// Shows progress. Returns whether any writer needs waking.
    pub fn beat(&self) -> bool {
        self.progress.fetch_add(1, SeqCst);
        self.waiters.load(SeqCst) != 0
    }

    /// `None` if there is no collector, or it has made no progress since a writer gave up on it.
    pub fn terms(&self) -> Option<Terms> {
        let pid = self.pid.load(SeqCst);
        let stuck = self.given_up_at.load(Relaxed) == 1 << 32 | u64::from(self.progress.load(SeqCst));
        (pid != 0 && !stuck).then(|| Terms {
            pid,
            drops: self.drops.load(Relaxed) != 0,
            backlog_limit: self.backlog_limit.load(Relaxed),
        })
    }

    pub fn give_up(&self, progress: u32) {
        self.given_up_at.store(1 << 32 | u64::from(progress), Relaxed);
    }
}
