//! The part of a region that has modules, names and crashes.
//!
//! It is a set of byte strings. Adding one that is there already returns the old id, so a program that loads
//! the same plugin for ever does not fill it. An entry is written whole and then published by a release on its
//! bucket, which pairs with the acquire in [`Log::chain`], or by the mark or entry that carries its id.
//!
//! Entries stay for good, with one exception. Once the log has grown a little, part of it is set aside for
//! [`recycling`], and the kinds that every new process adds go there.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::paging::Array;
use crate::recycling::{self, FIRST_ID, Table};
use crate::untraced::Untraced;

const BUCKETS: usize = 1024;
/// Ids count units of this many words, so that 22 bits address 64 MiB.
const UNIT: usize = 2;
pub const MAX_BYTES: usize = 64 << 20;
pub const MAX_ENTRY_BYTES: usize = u16::MAX as usize;
/// A search gives up after this many entries, and at worst adds a duplicate.
const SEARCH: usize = 256;
/// Recycling begins when this much of the log is used, or a sixteenth.
const RECYCLING_AFTER_UNITS: usize = (64 << 10) / 8 / UNIT;
/// It gets half of the rest, up to this much.
const MAX_RECYCLING_UNITS: usize = (3968 << 10) / 8 / UNIT;
/// The kinds that are recycled: the sixteenths of that space that each has, and the words of its longest entry.
const RECYCLED: [(Kind, core::ops::Range<usize>, usize); 4] = [
    (Kind::Mapping, 0..11, 3),
    (Kind::Crash, 11..14, 263),
    (Kind::JitFolder, 14..15, 32),
    (Kind::Untraced, 15..16, 32),
];
const _: () = assert!(MAX_BYTES / 8 / UNIT <= FIRST_ID as usize);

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
    /// A function that was installed to handle a fault's signal: its file's id, and its offset.
    FaultHandler = 12,
    /// A module or a program whose hooks may not reach the shim.
    Untraced = 16,
    /// These three are laid out in [`crate::plan`].
    PlanRequest = 24,
    PlanAnswer = 25,
    PlanFailure = 26,
    /// It is laid out in [`crate::stored_plan`].
    StoredPlan = 27,
    /// What the values of a probed function mean: its file's id, its offset, and bytes that only the command line reads.
    Signature = 28,
}

#[repr(C, align(64))]
pub struct LogState {
    /// Units handed out.
    used: AtomicU32,
    buckets: [AtomicU32; BUCKETS],
    /// `first unit:32 | units:32` of the space for recycling, or 0.
    recycling: AtomicU64,
    /// Counts the entries that have been added there. It is the clock that their ranks go by.
    recycled_count: AtomicU32,
    /// What that count was when layouts were last ranked.
    ranked_at: AtomicU32,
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
    /// Of an entry that is recycled.
    seal: Option<u64>,
}

impl<'a> Entry<'a> {
    fn recycled(kind: Kind, recycling::Found { id, seal, body }: recycling::Found<'a>) -> Entry<'a> {
        Entry { id, head: (kind as u64) << 16 | u64::from(seal as u16), body, seal: Some(seal) }
    }

    fn matches_seal(&self, words: impl Iterator<Item = u64>) -> bool {
        self.seal.is_none_or(|seal| seal == recycling::seal(self.id, seal as u16, words))
    }

    /// Whether it has not been overwritten, so that what has been read from it is true.
    pub fn is_intact(&self) -> bool {
        core::sync::atomic::fence(Acquire);
        self.matches_seal(self.body.iter().map(|word| word.load(Relaxed)))
    }

    /// A copy of an entry that has just `N` words. `None` if it has been overwritten.
    pub fn words<const N: usize>(&self) -> Option<[u64; N]> {
        let words = core::array::from_fn(|index| self.word(index));
        self.matches_seal(words.into_iter()).then_some(words)
    }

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

fn joined(parts: &[&[u8]]) -> impl Iterator<Item = u8> + Clone {
    parts.iter().flat_map(|part| part.iter().copied()).take(MAX_ENTRY_BYTES)
}

/// The same bytes as little-endian words, of which the last is filled up with zeros.
fn joined_words(parts: &[&[u8]]) -> impl Iterator<Item = u64> + Clone {
    let (len, mut bytes) = (joined(parts).count(), joined(parts));
    (0..len.div_ceil(8)).map(move |_| u64::from_le_bytes(core::array::from_fn(|_| bytes.next().unwrap_or(0))))
}

impl<'a> Log<'a> {
    fn entry(&self, id: u32) -> Option<Entry<'a>> {
        let start = (id as usize).checked_sub(1)? * UNIT;
        let head = self.words.get(start..start + 1)?[0].load(Relaxed);
        let body = self.words.get(start + 1..start + 1 + usize::from(head as u16).div_ceil(8))?;
        Some(Entry { id, head, body, seal: None })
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
        if id >= FIRST_ID {
            return Some(Entry::recycled(kind, self.recycled(kind)?.get(id)?));
        }
        self.entry(id).filter(|entry| entry.is(kind))
    }

    fn chain(self, bucket: &AtomicU32) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        core::iter::successors(self.entry(bucket.load(Acquire)), move |entry| {
            self.entry((entry.head >> 32) as u32)
        })
    }

    /// Every entry of a kind, with the recycled ones first.
    pub fn all(self, kind: Kind) -> impl Iterator<Item = Entry<'a>> {
        // The bound ends a chain that damage has turned into a loop.
        let entries = self.state.buckets.iter().flat_map(move |bucket| self.chain(bucket));
        self.recycled_entries(kind).chain(entries.take(self.capacity()).filter(move |entry| entry.is(kind)))
    }

    /// The id of the entry that holds `parts` end to end, among those that stay.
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
        // An untraced module has no path after its fields. There are few of those, so programs must not push them out.
        let is_module = kind == Kind::Untraced && len == 8 * Untraced::WORDS;
        if !is_module && RECYCLED.iter().any(|(recycled, ..)| *recycled == kind) {
            self.begin_recycling_if_due(&reserve);
            if let Some(table) = self.recycled(kind).filter(|table| table.has_room_for(len)) {
                let (id, is_new) = table.intern(len as u16, joined_words(parts), self.recycled_count())?;
                if is_new {
                    let _ = self
                        .state
                        .recycled_count
                        .fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
                }
                return Some(id);
            }
        }
        let units = (1 + len.div_ceil(8)).div_ceil(UNIT);
        // Names, programs and signatures can come without end. They must leave room for modules and crashes.
        let mut room = self.capacity() - 1;
        if matches!(kind, Kind::Name | Kind::Untraced | Kind::Signature) {
            let recycling_units = self.state.recycling.load(Relaxed) as u32 as usize;
            room = room.min((self.capacity() + recycling_units) / 2);
        }
        let grow = |used: u32| (used as usize + units <= room).then(|| used + units as u32);
        let first = self.state.used.fetch_update(Relaxed, Relaxed, grow).ok()?;
        let words = self.words.get(first as usize * UNIT..(first as usize + units) * UNIT)?;
        if !reserve(words) {
            return None;
        }
        words[1..].iter().zip(joined_words(parts)).for_each(|(to, word)| to.store(word, Relaxed));
        let _ = self.bucket(parts).fetch_update(Release, Relaxed, |next| {
            words[0].store(u64::from(next) << 32 | (kind as u64) << 16 | len as u64, Relaxed);
            Some(first + 1)
        });
        Some(first + 1)
    }
}

/// The entries that are recycled.
impl<'a> Log<'a> {
    fn begin_recycling_if_due(&self, reserve: impl Fn(&[AtomicU64]) -> bool) {
        let LogState { used, recycling, .. } = self.state;
        while recycling.load(Relaxed) == 0 {
            let first = used.load(Relaxed) as usize;
            if first < RECYCLING_AFTER_UNITS.min(self.capacity() / 16) {
                return;
            }
            let end = first + (self.capacity().saturating_sub(first) / 2).min(MAX_RECYCLING_UNITS);
            // The slow step comes first, so that it is rare for two processes to have both taken space.
            if first == end || !self.words.get(first * UNIT..end * UNIT).is_some_and(&reserve) {
                return;
            }
            let (first, end) = (first as u32, end as u32);
            let space = u64::from(first) << 32 | u64::from(end - first);
            if recycling.load(Relaxed) == 0
                && used.compare_exchange(first, end, Relaxed, Relaxed).is_ok()
                && recycling.compare_exchange(0, space, Relaxed, Relaxed).is_err()
            {
                let _ = used.compare_exchange(end, first, Relaxed, Relaxed);
            }
        }
    }

    /// `None` while entries of this kind stay for good.
    pub fn recycled(&self, kind: Kind) -> Option<Table<'a>> {
        let (_, sixteenths, body_words) = RECYCLED.into_iter().find(|(recycled, ..)| *recycled == kind)?;
        let space = self.state.recycling.load(Relaxed);
        let (first, sixteenth) = ((space >> 32) as usize * UNIT, space as u32 as usize * UNIT / 16);
        let words =
            self.words.get(first + sixteenths.start * sixteenth..first + sixteenths.end * sixteenth)?;
        Table::new(words, body_words)
    }

    pub(crate) fn recycled_entries(self, kind: Kind) -> impl Iterator<Item = Entry<'a>> {
        self.recycled(kind).into_iter().flat_map(Table::all).map(move |found| Entry::recycled(kind, found))
    }

    pub(crate) fn recycled_count(&self) -> u32 {
        self.state.recycled_count.load(Relaxed)
    }

    /// Returns [`Log::recycled_count`] to one caller each time that it has risen by `period`.
    pub(crate) fn begin_ranking(&self, period: u32) -> Option<u32> {
        let now = self.recycled_count();
        let claim = |last: u32| (now.saturating_sub(last) >= period).then_some(now);
        self.state.ranked_at.fetch_update(Relaxed, Relaxed, claim).ok().map(|_| now)
    }
}
