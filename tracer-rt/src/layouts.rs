//! Keeps the recycled mappings that are still needed from being overwritten.
//!
//! Nothing holds a mapping, so nothing has to let go of one. Instead, whichever process finds it due goes through the
//! chunks and raises the rank of their layouts. A process that has no chunk, as when it is paused, has its own copy.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::entries::{Crash, Mapping};
use crate::log::{Kind, Log};
use crate::mark::Mark;
use crate::pool::{Described, SEVERAL_LAYOUTS, SharedSlot};
use crate::recycling::{self, FIRST_ID};
use crate::region::{Region, Trouble};

/// Layouts are ranked anew whenever this share of the table has been replaced.
const PERIODS: u32 = 8;
/// A running thread's layout ranks above all that is added in this many periods, in case some rankings are missed.
const PERIODS_AHEAD: u32 = 4;

/// Calls `each` with the recycled mappings of a layout and their ids. False if any of them has been overwritten.
fn walk(log: Log, layout: u32, mut each: impl FnMut(u32, Mapping)) -> bool {
    let (mut id, mut mappings) = (layout, Mapping::of_layout(log, layout));
    while id >= FIRST_ID {
        let Some(mapping) = mappings.next() else { return false };
        each(id, mapping);
        id = mapping.previous;
    }
    true
}

impl Region {
    /// Calls `each` with the recycled mappings that a chunk refers to. False if any of them has been overwritten.
    fn walk_chunk(&self, chunk: &Described, mut each: impl FnMut(u32, Mapping)) -> bool {
        let (pool, log) = (self.pool(), self.log());
        let mut is_whole = true;
        let search = |slots: &[SharedSlot]| {
            let mut latest = 0;
            for pair in slots[..pool.extent(chunk)].windows(2) {
                if let Some(Mark::Sync { layout, .. }) = Mark::decode(pair[0].read(), pair[1].read())
                    && pair[1].read().is_written(chunk.lap)
                    && core::mem::replace(&mut latest, layout) != layout
                {
                    is_whole &= walk(log, layout, &mut each);
                }
            }
        };
        match pool.layout_of(chunk) {
            SEVERAL_LAYOUTS => _ = pool.with_slots(chunk.index, search),
            layout => is_whole = walk(log, layout, each),
        }
        is_whole || !pool.still_holds(chunk)
    }

    /// Whether some events in the rings have lost their modules.
    pub fn has_lost_layouts(&self) -> bool {
        let has_overwritten = self.log().recycled(Kind::Mapping).is_some_and(|table| table.has_overwritten());
        has_overwritten && !self.pool().all().all(|chunk| self.walk_chunk(&chunk, |_, _| ()))
    }

    /// Running threads rank highest. The rest rank by age, so that a table which is too small loses the oldest.
    pub(crate) fn rank_layouts_if_due(&self) {
        let (pool, log) = (self.pool(), self.log());
        let Some(table) = log.recycled(Kind::Mapping) else { return };
        let period = (table.capacity() as u32 / PERIODS).max(1);
        let Some(now) = log.begin_ranking(period) else { return };
        let keep = |chunk: &Described, rank: u32| {
            if !self.walk_chunk(chunk, |id, _| table.keep(id, rank)) {
                self.header().report(Trouble::LogFull);
            }
        };
        let tickets = || pool.all().map(|chunk| chunk.ticket);
        let (oldest, newest) = (tickets().min().unwrap_or(0), tickets().max().unwrap_or(0));
        for ring in pool.rings_in_use() {
            let is_running = ring.owner().is_some_and(|(owner, ended)| !ended && !ring.has_died(owner));
            let chunks = core::iter::successors(pool.front(ring), |chunk| pool.behind(chunk));
            for chunk in chunks {
                if is_running {
                    keep(&chunk, now.saturating_add(PERIODS_AHEAD * period));
                } else {
                    let age = newest.saturating_sub(chunk.ticket).saturating_mul(period.into());
                    keep(&chunk, now.saturating_sub((age / newest.saturating_sub(oldest).max(1)) as u32));
                }
            }
        }
        for crash in log.recycled_entries(Kind::Crash) {
            walk(log, Crash::decode(&crash).layout, |id, _| table.keep(id, now));
        }
    }
}

/// A process's own copy of the recycled mappings of its layout.
///
/// Threads and signal handlers use it without a lock: as in the table, a mapping only counts if its seal holds.
pub struct OwnLayout {
    /// The log's count of recycled entries when all of these were last seen there.
    checked_at: AtomicU32,
    /// The id, the seal and the three words of each. An id of 0 ends them.
    mappings: [[AtomicU64; 5]; 1024],
}

const MAPPING_BYTES: u16 = 24;

impl OwnLayout {
    pub const fn empty() -> OwnLayout {
        OwnLayout { checked_at: AtomicU32::new(0), mappings: [const { [const { AtomicU64::new(0) }; _] }; _] }
    }

    pub fn copy_from(&self, log: Log, layout: u32) {
        let mut places = self.mappings.iter();
        walk(log, layout, |id, mapping| {
            let [links, bias, name] = mapping.encode().map(u64::from_le_bytes);
            let seal = recycling::seal(id, MAPPING_BYTES, [links, bias, name].into_iter());
            for (to, word) in places.next().into_iter().flatten().zip([id.into(), seal, links, bias, name]) {
                to.store(word, Relaxed);
            }
        });
        if let Some([id, ..]) = places.next() {
            id.store(0, Relaxed);
        }
    }

    /// Puts back what has been overwritten since the last call.
    pub fn restore(&self, log: Log) {
        let now = log.recycled_count();
        if self.checked_at.load(Relaxed) == now {
            return;
        }
        let Some(table) = log.recycled(Kind::Mapping) else { return };
        for mapping in &self.mappings {
            let [id, seal, words @ ..] = mapping.each_ref().map(|word| word.load(Relaxed));
            let id = id as u32;
            if id == 0 {
                break;
            }
            if table.get(id).is_some() {
                table.keep(id, now);
            } else if seal == recycling::seal(id, MAPPING_BYTES, words.into_iter()) {
                table.put(id, MAPPING_BYTES, words.into_iter(), now);
            }
        }
        self.checked_at.store(now, Relaxed);
    }
}
