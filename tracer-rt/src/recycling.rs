//! A table of fixed size for log entries that processes bring without end, such as their mappings under ASLR.
//!
//! It is a set-associative cache. An entry's contents choose its set, and it replaces the cell of lowest *rank*
//! there. Each set draws ids from a counter of its own, so an id is never given to other contents: a reader that
//! comes too late finds nothing. An entry that has been replaced may be put back under its old id.
//!
//! Nobody owns a cell. Each has a checksum over its id and contents, and counts as absent unless that holds. So a
//! writer may die or be overtaken at any step, and no order of the stores matters. Others learn of an id through the
//! release that publishes a mark or an entry which has it.

use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;

/// Ids below this belong to the entries that stay.
pub const FIRST_ID: u32 = 1 << 22;
/// The fewest cells in a set, if the table has that many.
const WAYS: usize = 32;
/// A cell is a word of `rank:32 | id:32`, one of `checksum:48 | length in bytes:16`, and the contents.
const HEAD_WORDS: usize = 2;

#[derive(Clone, Copy)]
pub struct Table<'a> {
    /// Each set is the number of ids that it has given out, and then its cells.
    words: &'a [AtomicU64],
    cell_words: usize,
    sets: usize,
    ways: usize,
}

/// A cell as it was found. Its `body` may be overwritten at any time, which `seal` then shows.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub id: u32,
    pub seal: u64,
    pub body: &'a [AtomicU64],
}

fn mix(seed: u64, words: impl Iterator<Item = u64>) -> u64 {
    let step = |hash: u64, word: u64| {
        let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ product >> 29
    };
    words.chain([0]).fold(step(1, seed), step)
}

/// The second word of a cell.
pub fn seal(id: u32, len: u16, words: impl Iterator<Item = u64>) -> u64 {
    mix(u64::from(id) << 16 | u64::from(len), words) << 16 | u64::from(len)
}

fn read(cell: &[AtomicU64]) -> Option<Found<'_>> {
    let (id, stored) = (cell[0].load(Relaxed) as u32, cell[1].load(Relaxed));
    let body = cell[HEAD_WORDS..].get(..usize::from(stored as u16).div_ceil(8))?;
    let is_whole =
        id >= FIRST_ID && stored == seal(id, stored as u16, body.iter().map(|word| word.load(Relaxed)));
    is_whole.then_some(Found { id, seal: stored, body })
}

fn raise_rank(cell: &[AtomicU64], id: u32, rank: u32) {
    let raised = u64::from(rank) << 32 | u64::from(id);
    let _ =
        cell[0].fetch_update(Relaxed, Relaxed, |old| (old as u32 == id && old < raised).then_some(raised));
}

impl<'a> Table<'a> {
    /// `None` if there is no room for even one entry of `body_words`.
    pub fn new(words: &'a [AtomicU64], body_words: usize) -> Option<Table<'a>> {
        let cell_words = HEAD_WORDS + body_words;
        let sets = (words.len() / (1 + WAYS * cell_words)).max(1);
        let ways = (words.len() / sets).checked_sub(1)? / cell_words;
        (ways > 0).then_some(Table { words, cell_words, sets, ways })
    }

    pub fn capacity(&self) -> usize {
        self.sets * self.ways
    }

    pub fn has_room_for(&self, len: usize) -> bool {
        HEAD_WORDS + len.div_ceil(8) <= self.cell_words
    }

    fn counter(&self, set: usize) -> &'a AtomicU64 {
        &self.words[set * (1 + self.ways * self.cell_words)]
    }

    fn cells(&self, set: usize) -> core::slice::ChunksExact<'a, AtomicU64> {
        let len = self.ways * self.cell_words;
        self.words[set * (1 + len) + 1..][..len].chunks_exact(self.cell_words)
    }

    fn set_of(&self, id: u32) -> usize {
        id.wrapping_sub(FIRST_ID) as usize % self.sets
    }

    fn cells_with(&self, id: u32) -> impl Iterator<Item = &'a [AtomicU64]> {
        self.cells(self.set_of(id)).filter(move |cell| cell[0].load(Relaxed) as u32 == id)
    }

    pub fn get(&self, id: u32) -> Option<Found<'a>> {
        self.cells_with(id).filter_map(read).find(|found| found.id == id)
    }

    pub fn all(self) -> impl Iterator<Item = Found<'a>> {
        (0..self.sets).flat_map(move |set| self.cells(set)).filter_map(read)
    }

    /// Whether any entry has had to make way for another.
    pub fn has_overwritten(&self) -> bool {
        (0..self.sets).any(|set| self.counter(set).load(Relaxed) > self.ways as u64)
    }

    /// Has an entry outlast those of lower rank.
    pub fn keep(&self, id: u32, rank: u32) {
        self.cells_with(id).for_each(|cell| raise_rank(cell, id, rank));
    }

    /// Returns the id of the entry with these `len` bytes, and whether it is new. `None` once the ids are used up.
    pub fn intern(
        &self,
        len: u16,
        words: impl Iterator<Item = u64> + Clone,
        rank: u32,
    ) -> Option<(u32, bool)> {
        let set = (mix(0, words.clone()) >> 16) as usize % self.sets;
        for cell in self.cells(set) {
            let id = cell[0].load(Relaxed) as u32;
            if cell[1].load(Relaxed) == seal(id, len, words.clone()) && self.get(id).is_some() {
                raise_rank(cell, id, rank);
                return Some((id, false));
            }
        }
        let serial = u32::try_from(self.counter(set).fetch_add(1, Relaxed)).ok()?;
        let id = u64::from(FIRST_ID) + u64::from(serial) * self.sets as u64 + set as u64;
        // Readers use the highest id to mean none.
        let id = u32::try_from(id).ok().filter(|&id| id != u32::MAX)?;
        self.put(id, len, words, rank);
        Some((id, true))
    }

    /// Stores an entry under `id`, which must never have stood for anything else.
    pub fn put(&self, id: u32, len: u16, words: impl Iterator<Item = u64> + Clone, rank: u32) {
        // Raising a cell's rank sends other writers to the next lowest. After a few lost races, the entry is left out.
        for _ in 0..self.ways {
            let cells = self.cells(self.set_of(id)).map(|cell| (cell[0].load(Relaxed), cell));
            let Some((old, cell)) = cells.min_by_key(|(key, _)| *key) else { return };
            let new = u64::from(rank) << 32 | u64::from(id);
            if cell[0].compare_exchange(old, new, Relaxed, Relaxed).is_ok() {
                cell[HEAD_WORDS..].iter().zip(words.clone()).for_each(|(to, word)| to.store(word, Relaxed));
                cell[1].store(seal(id, len, words), Relaxed);
                return;
            }
        }
    }
}
