//! What writers and the collector tell each other. These words only steer waiting; no data hangs on them.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

#[derive(Default)]
#[repr(C, align(64))]
pub struct Collector {
    /// 0 if there is none.
    pid: AtomicU32,
    /// 1 if writers overwrite instead of waiting.
    drops: AtomicU32,
    /// How many sealed chunks may wait for it.
    backlog_limit: AtomicU32,
    /// Rises while it works. A futex: writers wait on it for chunks.
    pub progress: AtomicU32,
    /// `1:32 | progress:32` at the time that a writer gave up on it.
    given_up_at: AtomicU64,
    /// Writers that wait on `progress`.
    pub waiters: AtomicU32,
    /// 1 while it sleeps. A futex: a writer clears it and wakes the collector.
    pub asleep: AtomicU32,
}

/// How a working collector wants writers to behave.
#[derive(Clone, Copy)]
pub struct Terms {
    pub pid: u32,
    pub drops: bool,
    pub backlog_limit: u32,
}

impl Collector {
    pub fn announce(&self, terms: Terms) {
        self.drops.store(u32::from(terms.drops), Relaxed);
        self.backlog_limit.store(terms.backlog_limit, Relaxed);
        self.beat();
        self.pid.store(terms.pid, SeqCst);
    }

    pub fn withdraw(&self) {
        self.pid.store(0, SeqCst);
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
