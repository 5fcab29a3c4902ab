//! The part of a region that is never overwritten: modules, names and crashes.
//!
//! It is a set of byte strings. Adding one that is there already returns the old id, so a program that loads
//! the same plugin for ever does not fill it. An entry is written whole and then published by a release on its
//! bucket, which pairs with the acquire in [`Log::chain`], or by the mark or entry that carries its id.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::paging::Array;

const BUCKETS: usize = 1024;
/// Ids count units of this many words, so that 22 bits address 64 MiB.
const UNIT: usize = 2;
pub const MAX_BYTES: usize = 64 << 20;
pub const MAX_ENTRY_BYTES: usize = u16::MAX as usize;
/// A search gives up after this many entries, and at worst adds a duplicate.
const SEARCH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Text from `tracer.h`.
    Name = 1,
    File = 2,
    Mapping = 3,
    Crash = 4,
    /// The first process's arguments, each ended by a zero byte.
    Command = 5,
    Hostname = 6,
    /// A folder that may have jitdump files. There are such entries if `TRACER_JIT` was on.
    JitFolder = 7,
    /// A function whose hook calls the collector switches off: its file's id, and its offset.
    Muted = 8,
    /// A module or a program whose hooks may not reach the shim.
    Untraced = 16,
}

#[repr(C, align(64))]
pub struct LogState {
    /// Units handed out.
    used: AtomicU32,
    buckets: [AtomicU32; BUCKETS],
}

#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub state: &'a LogState,
    pub words: Array<'a, AtomicU64>,
}

/// An entry is a word of `next in bucket:32 | kind:16 | length:16`, then its bytes.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub id: u32,
    head: u64,
    body: &'a [AtomicU64],
}

impl<'a> Entry<'a> {
    pub fn bytes(&self) -> impl Iterator<Item = u8> + use<'a> {
        self.body.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).take(usize::from(self.head as u16))
    }

    /// The `index`th little-endian word, or 0 past the end.
    pub fn word(&self, index: usize) -> u64 {
        self.body.get(index).map_or(0, |word| word.load(Relaxed))
    }

    pub fn word_count(&self) -> usize {
        self.body.len()
    }

    fn is(&self, kind: Kind) -> bool {
        (self.head >> 16) as u16 == kind as u16
    }
}

pub fn hash(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

fn joined(parts: &[&[u8]]) -> impl Iterator<Item = u8> {
    parts.iter().flat_map(|part| part.iter().copied()).take(MAX_ENTRY_BYTES)
}

impl<'a> Log<'a> {
    fn entry(&self, id: u32) -> Option<Entry<'a>> {
        let start = (id as usize).checked_sub(1)? * UNIT;
        let head = self.words.get(start..start + 1)?[0].load(Relaxed);
        let body = self.words.get(start + 1..start + 1 + usize::from(head as u16).div_ceil(8))?;
        Some(Entry { id, head, body })
    }

    /// How many units there is room for.
    fn capacity(&self) -> usize {
        self.words.capacity() / UNIT
    }

    /// `None` if there is no address space for them.
    pub fn used_words(&self) -> Option<&'a [AtomicU64]> {
        self.words.get(0..self.capacity().min(self.state.used.load(Relaxed) as usize) * UNIT)
    }

    pub fn get(&self, kind: Kind, id: u32) -> Option<Entry<'a>> {
        self.entry(id).filter(|entry| entry.is(kind))
    }

    fn chain(self, bucket: &AtomicU32) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        core::iter::successors(self.entry(bucket.load(Acquire)), move |entry| {
            self.entry((entry.head >> 32) as u32)
        })
    }

    /// Every entry of a kind, in no order.
    pub fn all(self, kind: Kind) -> impl Iterator<Item = Entry<'a>> {
        // The bound ends a chain that damage has turned into a loop.
        let entries = self.state.buckets.iter().flat_map(move |bucket| self.chain(bucket));
        entries.take(self.capacity()).filter(move |entry| entry.is(kind))
    }

    /// The id of the entry that holds `parts` end to end.
    pub fn find(&self, kind: Kind, parts: &[&[u8]]) -> Option<u32> {
        let is_it = |entry: &Entry| entry.is(kind) && entry.bytes().eq(joined(parts));
        self.chain(self.bucket(parts)).take(SEARCH).find(is_it).map(|entry| entry.id)
    }

    fn bucket(&self, parts: &[&[u8]]) -> &'a AtomicU32 {
        &self.state.buckets[(hash(joined(parts)) >> 20) as usize % BUCKETS]
    }

    /// Returns the id, which is never 0, of the entry that holds `parts` end to end. `None` if it cannot be added.
    pub fn intern(&self, kind: Kind, parts: &[&[u8]], reserve: impl Fn(&[AtomicU64]) -> bool) -> Option<u32> {
        if let Some(id) = self.find(kind, parts) {
            return Some(id);
        }
        let len = joined(parts).count();
        let units = (1 + len.div_ceil(8)).div_ceil(UNIT);
        // Names and programs can come without end. They must leave room for modules and crashes.
        let room = if matches!(kind, Kind::Name | Kind::Untraced) {
            self.capacity() / 2
        } else {
            self.capacity() - 1
        };
        let grow = |used: u32| (used as usize + units <= room).then(|| used + units as u32);
        let first = self.state.used.fetch_update(Relaxed, Relaxed, grow).ok()?;
        let words = self.words.get(first as usize * UNIT..(first as usize + units) * UNIT)?;
        if !reserve(words) {
            return None;
        }
        let mut bytes = joined(parts);
        for word in &words[1..] {
            word.store(u64::from_le_bytes(core::array::from_fn(|_| bytes.next().unwrap_or(0))), Relaxed);
        }
        let _ = self.bucket(parts).fetch_update(Release, Relaxed, |next| {
            words[0].store(u64::from(next) << 32 | (kind as u64) << 16 | len as u64, Relaxed);
            Some(first + 1)
        });
        Some(first + 1)
    }
}
