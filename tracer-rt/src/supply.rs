//! Where a writer's next chunk comes from: the free ones, a wait for the collector, or old history.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::clock::Reading;
use crate::collector::job_chunks;
use crate::liveness::UNKNOWN_NAMESPACE;
use crate::pool::{Described, Owner, Ring, SharedSlot};
use crate::record::{EXIT, Slot};
use crate::region::{Region, Trouble};

/// What a writer needs from the operating system.
pub trait Host {
    /// Puts disk space behind mapped memory, so that touching it cannot fault.
    fn reserve(&self, address: usize, len: usize) -> bool;
    /// Whether the thread has ended for certain.
    fn is_gone(&self, thread: Owner) -> bool;
    /// Whether this process numbers processes differently from the one that made the region.
    fn is_foreign(&self) -> bool;
    /// What [`Ring::foreign`] would be for this process.
    fn pid_namespace(&self) -> u32 {
        if self.is_foreign() { UNKNOWN_NAMESPACE } else { 0 }
    }
    /// Sleeps while `word` is `seen`, for at most `ns`.
    fn wait(&self, word: &AtomicU32, seen: u32, ns: u64);
    fn wake(&self, word: &AtomicU32);
    fn now(&self) -> Reading;
}

const WAIT_STEP_NS: u64 = 100_000_000;
/// Counted in steps, not by the clock, so that stopping both sides with Ctrl-Z is no reason to give up.
const WAIT_STEPS: u32 = 30;

pub(crate) struct Supply<'a, H> {
    pub region: &'a Region,
    pub host: &'a H,
}

impl<H: Host> Supply<'_, H> {
    /// A chunk for `ring`, or for a ring that is about to be made. Adds any time spent waiting to `waited`.
    pub fn next_chunk(&self, ring: Option<&Ring>, waited: &mut u64) -> Option<u32> {
        let (header, pool) = (self.region.header(), self.region.pool());
        let collector = &header.collector;
        let (mut progress, mut idle_steps) = (collector.progress.load(SeqCst), 0);
        while let Some(terms) = collector.terms() {
            let (own, backlog) = (ring.map_or(0, Ring::backlog), pool.backlog());
            let limit = terms.ring_limit(self.region.geometry().chunk_count, backlog);
            if own >= header.muting.wake_at(job_chunks(limit)) {
                collector.wake(self.host);
            }
            if own < limit
                && let Some(index) = pool.take_free().or_else(|| self.take_fresh(pool.chunks.len()))
            {
                return Some(index);
            }
            // Taking others' chunks would race with the collector's counting. The caller overwrites its own.
            if terms.drops || backlog == 0 {
                return None;
            }
            let process = Owner { pid: terms.pid, tid: terms.pid };
            if idle_steps == WAIT_STEPS || (!self.host.is_foreign() && self.host.is_gone(process)) {
                collector.give_up(progress);
                header.report(Trouble::CollectorLost);
                break;
            }
            let start = self.host.now().ns;
            collector.waiters.fetch_add(1, SeqCst);
            collector.wake(self.host);
            self.host.wait(&collector.progress, progress, WAIT_STEP_NS);
            collector.waiters.fetch_sub(1, SeqCst);
            *waited += self.host.now().ns.saturating_sub(start);
            let latest = collector.progress.load(SeqCst);
            idle_steps = if latest == progress { idle_steps + 1 } else { 0 };
            progress = latest;
        }
        let unused = pool.take_free().or_else(|| self.take_fresh(self.region.geometry().budget as usize));
        unused.or_else(|| self.evict()).or_else(|| self.take_fresh(pool.chunks.len()))
    }

    fn take_fresh(&self, limit: usize) -> Option<u32> {
        let pool = self.region.pool();
        pool.take_fresh(limit, |index| {
            let reserved = pool.with_slots(index, |slots| self.reserve(slots));
            if reserved.is_none() {
                self.region.header().report(Trouble::NoMemory);
            }
            reserved == Some(true) && self.reserve_entry(&pool.chunks[index as usize])
        })
    }

    /// Maps a chunk that the caller has taken, or gives it back if there is no address space for it.
    pub fn map_or_give_back(&self, index: u32) -> bool {
        let mapped = self.region.pool().map(index);
        if !mapped {
            self.region.pool().give_back(index);
            self.region.header().report(Trouble::NoMemory);
        }
        mapped
    }

    /// Reserves a table's page when its first entry is handed out.
    pub fn reserve_entry<T>(&self, entry: &T) -> bool {
        !(entry as *const T).addr().is_multiple_of(4096) || self.reserve(entry)
    }

    fn reserve<T: ?Sized>(&self, memory: &T) -> bool {
        self.region.reserve(self.host, memory)
    }

    /// Overwrites history: that of ended threads first, then that of the thread which has most.
    fn evict(&self) -> Option<u32> {
        let (header, pool) = (self.region.header(), self.region.pool());
        let rings = pool.rings_in_use();
        // A thread can be gone with no sign of that in its ring, so each ring is asked after in turn.
        let turn = header.evictions.fetch_add(1, Relaxed) as usize;
        if turn.is_multiple_of(16) {
            self.end_if_gone(rings.get(turn / 16 % rings.len().max(1))?);
        }
        for attempt in 0..8 {
            let Some(victim) = self.victim(rings) else {
                if attempt == 0 && rings.iter().fold(false, |any, ring| self.end_if_gone(ring) | any) {
                    continue;
                }
                return None;
            };
            let Some(chunk) = pool.front(&rings[victim]) else { continue };
            let Some(events) = self.prepare_to_take(&chunk) else {
                header.report(Trouble::NoMemory);
                return None;
            };
            let Some(popped) = pool.pop(victim, |label| label == chunk.label) else { continue };
            if let Some(drained) = popped.last_after {
                let total = chunk.label.events_before.saturating_add(events);
                header.vanished_events.fetch_add(total.saturating_sub(drained), Relaxed);
            }
            if pool.unpin(popped.index) {
                return Some(popped.index);
            }
        }
        None
    }

    /// A chunk is lost for good if its taker is killed before it is in a ring again. So the slow steps come before
    /// the taking: this maps it, and brings in the pages of a ring's last chunk, which will have to be cleared.
    /// Returns the number of events in such a chunk, or `None` if there is no address space.
    fn prepare_to_take(&self, chunk: &Described) -> Option<u64> {
        let pool = self.region.pool();
        pool.with_slots(chunk.index, |slots| {
            if pool.behind(chunk).is_some() {
                return 0;
            }
            self.reserve(slots);
            let is_event = |slot: &Slot| slot.is_written(chunk.lap) && slot.kind() <= EXIT;
            slots.iter().map(SharedSlot::read).filter(is_event).count() as u64
        })
    }

    fn victim(&self, rings: &[Ring]) -> Option<usize> {
        let pool = self.region.pool();
        let (mut oldest_ended, mut largest) = (None, None);
        for (index, ring) in rings.iter().enumerate() {
            let Some((owner, ended)) = ring.owner() else { continue };
            let may_be_gone = ring.has_died(owner) || ring.exiting.load(Relaxed) != 0;
            if ended || (may_be_gone && self.end_if_gone(ring)) {
                let age = pool.front(ring).map(|chunk| (core::cmp::Reverse(chunk.ticket), index));
                oldest_ended = oldest_ended.max(age);
            } else {
                largest = largest.max(Some((ring.held.load(Relaxed), index)).filter(|&(held, _)| held > 1));
            }
        }
        oldest_ended.map(|(_, index)| index).or(largest.map(|(_, index)| index))
    }

    fn end_if_gone(&self, ring: &Ring) -> bool {
        matches!(ring.owner(), Some((owner, false)) if ring.is_gone(owner, self.host) && ring.end(owner))
    }
}
