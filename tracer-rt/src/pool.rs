//! Chunks of slots, and the rings that threads chain them into. Nothing here takes a lock or waits.
//!
//! # Protocol
//!
//! A ring is a queue of chunks with one producer, its owner. The owner fills the last chunk, seals it and
//! links a new one behind it. Anyone may pop a sealed chunk from the front: the collector when it has stored
//! the contents, or a writer that has run out of chunks. The last chunk is popped only once the ring has ended.
//!
//! | Release | Acquire | Orders |
//! |---|---|---|
//! | a slot's tag | `Pool::copy` | the slot's value, and a void before a late write to it |
//! | `ticket` in `begin` | `Pool::describe` | the chunk's label and its cleared slots |
//! | `used` in `seal` | `Pool::describe` | every slot of the chunk |
//! | `next` and `head` | `Pool::pop`, `Pool::front` | the linked chunk's label |
//! | `IndexStack::push`, the last `unpin` | `IndexStack::pop`, the last `unpin` | all use by the last holder |
//! | the fence in `retire` | the fence in `Pool::copy` | ticket 0 before any reuse |
//!
//! Readers hold nothing, so a chunk can be reused under them. They copy it and then check its ticket, as with
//! a sequence lock. Every index is checked: the traced program can write over all of this.
//!
//! A signal handler can fill and seal a chunk while the hook that it interrupted has yet to write its slot.
//! The owner then *voids* that slot and *pins* the chunk, which keeps it from reuse until the late write is done.

use crate::paging::ChunkPager;
use crate::record::{LAP_MASK, Slot};
use crate::sync::Ordering::{self, AcqRel, Acquire, Relaxed, Release};
use crate::sync::{AtomicU32, AtomicU64, copy_settled, fence};

/// The most slots that one chunk can have voided.
pub const MAX_VOIDS: usize = 4;

#[derive(Default)]
#[repr(C)]
pub struct SharedSlot {
    value: AtomicU64,
    tag: AtomicU64,
}

impl SharedSlot {
    #[inline(always)]
    pub fn write(&self, slot: Slot, lap: u64) {
        self.value.store(slot.value, Relaxed);
        self.tag.store(slot.tag | lap, Release);
    }

    #[inline(always)]
    pub fn read(&self) -> Slot {
        self.load(Acquire)
    }

    #[inline(always)]
    pub fn load(&self, order: Ordering) -> Slot {
        let tag = self.tag.load(order);
        Slot { value: self.value.load(Relaxed), tag }
    }
}

/// Where a chunk belongs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// Names one ring for the whole run, whereas places in the ring table are reused.
    pub stream: u64,
    /// Counts the stream's chunks from 0.
    pub sequence: u64,
    /// Entries and exits in the stream's earlier chunks.
    pub events_before: u64,
}

#[derive(Default)]
#[repr(C, align(64))]
pub struct Chunk {
    /// Unique to each use of a chunk, and rising. 0 between uses.
    ticket: AtomicU64,
    stream: AtomicU64,
    sequence: AtomicU64,
    events_before: AtomicU64,
    /// Four 16-bit fields, each a voided slot's index plus one, or 0.
    voids: AtomicU64,
    /// `1..=chunk_slots` once sealed, else 0.
    used: AtomicU32,
    lap: AtomicU32,
    /// 1 if every slot has this use's lap, so that the next use need not clear them.
    dense: AtomicU32,
    /// The next chunk in the ring or among the free ones, plus one; 0 is none.
    next: AtomicU32,
    /// One for the ring that holds it, and one for each void whose late write is still to come.
    pins: AtomicU32,
    /// The recycled layout that its events are under, 0 if there is none, or [`SEVERAL_LAYOUTS`].
    layout: AtomicU32,
}

pub const SEVERAL_LAYOUTS: u32 = u32::MAX;

/// A process and one of its threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub pid: u32,
    pub tid: u32,
}

impl Owner {
    pub(crate) fn pack(self) -> u64 {
        u64::from(self.pid) << 32 | u64::from(self.tid)
    }

    pub(crate) fn unpack(word: u64) -> Owner {
        Owner { pid: (word >> 32) as u32, tid: word as u32 }
    }
}

const ENDED: u64 = 1 << 63;

#[derive(Default)]
#[repr(C, align(128))]
pub struct Ring {
    /// `ended:1 | pid:31 | tid:32`, or 0 while free.
    owner: AtomicU64,
    /// `changes:32 | first chunk plus one:32`.
    head: AtomicU64,
    pub stream: AtomicU64,
    /// Events that the collector has stored or counted as lost.
    pub drained: AtomicU64,
    /// The latest time at which the owner is known to have run, in nanoseconds.
    pub alive_at: AtomicU64,
    name: [AtomicU64; 2],
    pub held: AtomicU32,
    /// 1 once the owner has begun to exit, so that it is worth asking whether it is gone.
    pub exiting: AtomicU32,
    /// 0 if the owner is in the run's PID namespace. Otherwise the inode of its own, or 1 if that is not known.
    pub foreign: AtomicU32,
    next_free: AtomicU32,
    /// `tag:32 | robust futex:32`. The futex holds the owner's thread id, until the kernel puts [`OWNER_DIED`] there.
    pub life: AtomicU64,
}

/// Linux's `FUTEX_OWNER_DIED`.
pub const OWNER_DIED: u32 = 1 << 30;

impl Ring {
    /// The owner, and whether it is known to be gone.
    pub fn owner(&self) -> Option<(Owner, bool)> {
        let word = self.owner.load(Acquire);
        (word != 0).then_some((Owner::unpack(word & !ENDED), word & ENDED != 0))
    }

    /// How many sealed chunks it has.
    pub fn backlog(&self) -> u32 {
        self.held.load(Relaxed).saturating_sub(1)
    }

    /// Ties `life` to one thread's use of one ring. The word outlasts both, and the first release's shim never resets it.
    fn life_tag(&self, owner: Owner) -> u64 {
        u64::from(self.stream.load(Relaxed) as u32 ^ owner.tid.reverse_bits()) << 32
    }

    /// For the owner: makes `life` a futex that the kernel can mark.
    pub fn arm(&self, owner: Owner) {
        self.life.store(self.life_tag(owner) | u64::from(owner.tid), Relaxed);
    }

    /// Whether the kernel has said that `owner` has ended.
    pub fn has_died(&self, owner: Owner) -> bool {
        self.life.load(Acquire) == self.life_tag(owner) | u64::from(OWNER_DIED)
    }

    /// Ends the ring of a thread that is gone, unless another has adopted it.
    pub fn end(&self, gone: Owner) -> bool {
        self.owner.compare_exchange(gone.pack(), gone.pack() | ENDED, AcqRel, Relaxed).is_ok()
    }

    /// Hands the ring of a thread that is gone to a new one, unless it has been ended.
    pub fn adopt(&self, gone: Owner, new: Owner) -> bool {
        self.owner.compare_exchange(gone.pack(), new.pack(), AcqRel, Relaxed).is_ok()
    }

    pub fn name(&self) -> [u8; 16] {
        (u128::from(self.name[1].load(Relaxed)) << 64 | u128::from(self.name[0].load(Relaxed))).to_le_bytes()
    }

    pub fn set_name(&self, name: [u8; 16]) {
        let name = u128::from_le_bytes(name);
        self.name[0].store(name as u64, Relaxed);
        self.name[1].store((name >> 64) as u64, Relaxed);
    }
}

/// `word` with its count of changes raised and its low half replaced. The count defeats the ABA problem.
fn changed(word: u64, link: u32) -> u64 {
    (word >> 32).wrapping_add(1) << 32 | u64::from(link)
}

/// The unused entries of a table: a stack of those given back, then those never handed out.
#[derive(Default)]
#[repr(C)]
struct IndexStack {
    top: AtomicU64,
    /// Entries below this have been handed out, and have disk space behind them.
    fresh: AtomicU32,
}

impl IndexStack {
    fn push(&self, index: u32, link: &AtomicU32) {
        let _ = self.top.fetch_update(Release, Relaxed, |top| {
            link.store(top as u32, Relaxed);
            Some(changed(top, index + 1))
        });
    }

    fn pop<'a>(&self, link: impl Fn(usize) -> Option<&'a AtomicU32>) -> Option<u32> {
        let below = |top: u64| Some(changed(top, link((top as u32).checked_sub(1)? as usize)?.load(Relaxed)));
        self.top.fetch_update(Acquire, Acquire, below).ok().map(|top| top as u32 - 1)
    }

    fn grow(&self, limit: usize, reserve: impl Fn(u32) -> bool) -> Option<u32> {
        let next = |fresh: u32| ((fresh as usize) < limit && reserve(fresh)).then(|| fresh + 1);
        self.fresh.fetch_update(Relaxed, Relaxed, next).ok()
    }
}

#[derive(Default)]
#[repr(C, align(64))]
pub struct PoolState {
    chunks: IndexStack,
    rings: IndexStack,
    tickets: AtomicU64,
    /// Chunks in rings, other than each ring's last.
    backlog: AtomicU32,
}

/// One use of a chunk, as a reader found it.
#[derive(Clone, Copy, Debug)]
pub struct Described {
    pub index: u32,
    pub ticket: u64,
    pub label: Label,
    pub lap: u64,
    /// How many slots it has, if it is sealed.
    pub used: Option<usize>,
}

/// A chunk taken from the front of a ring.
pub struct Popped {
    pub index: u32,
    /// If it was the ring's last: how many of the ring's events the collector had seen.
    pub last_after: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Pool<'a> {
    pub state: &'a PoolState,
    /// As many as there are chunks, since a ring holds at least one.
    pub rings: &'a [Ring],
    pub chunks: &'a [Chunk],
    /// `chunk_slots` for each chunk. It is empty if there is a `pager`.
    pub slots: &'a [SharedSlot],
    pub(crate) pager: Option<&'a dyn ChunkPager>,
    pub chunk_slots: usize,
}

/// The writer's half.
impl<'a> Pool<'a> {
    /// In a traced process, the slots may only be used between [`Pool::map`] and [`Pool::unmap`].
    pub fn slots_of(&self, index: u32) -> &'a [SharedSlot] {
        let Some(pager) = self.pager else {
            return &self.slots[index as usize * self.chunk_slots..][..self.chunk_slots];
        };
        match pager.address(self.offset_of(index)) {
            // SAFETY: the chunk stays there while the caller has it mapped, and any bytes are valid slots.
            Some(address) => unsafe { core::slice::from_raw_parts(address as *const _, self.chunk_slots) },
            None => &[],
        }
    }

    /// Where a chunk's slots are among all slots, in bytes.
    pub fn offset_of(&self, index: u32) -> usize {
        index as usize * self.chunk_slots * size_of::<Slot>()
    }

    /// Keeps a chunk's slots in this process's address space. False if there is no room for them.
    pub fn map(&self, index: u32) -> bool {
        self.pager.is_none_or(|pager| pager.hold(self.offset_of(index)))
    }

    /// Undoes one [`Pool::map`].
    pub fn unmap(&self, index: u32) {
        if let Some(pager) = self.pager {
            pager.release(self.offset_of(index));
        }
    }

    /// Runs `action` while a chunk is mapped.
    pub fn with_slots<T>(&self, index: u32, action: impl FnOnce(&[SharedSlot]) -> T) -> Option<T> {
        if !self.map(index) {
            return None;
        }
        let result = action(self.slots_of(index));
        self.unmap(index);
        Some(result)
    }

    pub fn take_free(&self) -> Option<u32> {
        self.state.chunks.pop(|index| self.chunks.get(index).map(|chunk| &chunk.next))
    }

    /// Takes a chunk that was never used, if fewer than `limit` have been and `reserve` finds space for it.
    pub fn take_fresh(&self, limit: usize, reserve: impl Fn(u32) -> bool) -> Option<u32> {
        self.state.chunks.grow(limit.min(self.chunks.len()), reserve)
    }

    pub fn give_back(&self, index: u32) {
        self.retire(index);
        self.state.chunks.push(index, &self.chunks[index as usize].next);
    }

    fn retire(&self, index: u32) {
        self.chunks[index as usize].ticket.store(0, Relaxed);
        fence(Release);
    }

    /// Starts a new use of a chunk that the caller alone holds. Returns its lap.
    pub fn begin(&self, index: u32, label: Label) -> u64 {
        let chunk = &self.chunks[index as usize];
        self.retire(index);
        let last_lap = u64::from(chunk.lap.load(Relaxed)) & LAP_MASK;
        if last_lap != 0 && chunk.dense.load(Relaxed) == 0 {
            self.slots_of(index).iter().for_each(|slot| slot.tag.store(0, Relaxed));
        }
        let lap = if last_lap == LAP_MASK { 4 } else { last_lap + 4 };
        chunk.lap.store(lap as u32, Relaxed);
        chunk.dense.store(0, Relaxed);
        chunk.stream.store(label.stream, Relaxed);
        chunk.sequence.store(label.sequence, Relaxed);
        chunk.events_before.store(label.events_before, Relaxed);
        chunk.voids.store(0, Relaxed);
        chunk.used.store(0, Relaxed);
        chunk.next.store(0, Relaxed);
        chunk.pins.store(1, Relaxed);
        chunk.layout.store(0, Relaxed);
        chunk.ticket.store(self.new_ticket(), Release);
        lap
    }

    /// A number that is not 0, and that nobody else in the run gets.
    pub fn new_ticket(&self) -> u64 {
        self.state.tickets.fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// Makes a ring whose only chunk is `first`. `prepare` fills in the entry before others can see it.
    pub fn open_ring(
        &self,
        owner: Owner,
        first: u32,
        reserve: impl Fn(u32) -> bool,
        prepare: impl FnOnce(&Ring),
    ) -> Option<u32> {
        let free = &self.state.rings;
        let index = free.pop(|index| self.rings.get(index).map(|ring| &ring.next_free));
        let index = index.or_else(|| free.grow(self.rings.len(), reserve))?;
        let ring = &self.rings[index as usize];
        ring.stream.store(self.chunks[first as usize].stream.load(Relaxed), Relaxed);
        ring.drained.store(0, Relaxed);
        ring.alive_at.store(0, Relaxed);
        ring.exiting.store(0, Relaxed);
        prepare(ring);
        ring.held.fetch_add(1, Relaxed);
        ring.owner.store(owner.pack(), Release);
        ring.head.store(changed(ring.head.load(Relaxed), first + 1), Release);
        Some(index)
    }

    /// Closes `last` at `used` slots, of which none is unwritten if `dense`, and puts `next` behind it.
    pub fn seal_and_link(&self, ring: &Ring, last: u32, used: usize, dense: bool, next: u32) {
        let chunk = &self.chunks[last as usize];
        chunk.dense.store(u32::from(dense && used == self.chunk_slots), Relaxed);
        chunk.used.store(used as u32, Release);
        ring.held.fetch_add(1, Relaxed);
        self.state.backlog.fetch_add(1, Relaxed);
        chunk.next.store(next + 1, Release);
    }

    /// Notes that the owner's last chunk refers to a recycled layout.
    pub fn note_layout(&self, index: u32, layout: u32) {
        let noted = &self.chunks[index as usize].layout;
        let is_only = [0, layout].contains(&noted.load(Relaxed));
        noted.store(if is_only { layout } else { SEVERAL_LAYOUTS }, Relaxed);
    }

    /// Tells readers to skip a slot of the owner's last chunk, and pins the chunk. Fails past [`MAX_VOIDS`].
    pub fn void(&self, index: u32, slot: usize) -> bool {
        let chunk = &self.chunks[index as usize];
        let voids = chunk.voids.load(Relaxed);
        if voids >> 48 != 0 {
            return false;
        }
        chunk.voids.store(voids << 16 | (slot as u64 + 1), Relaxed);
        chunk.pins.fetch_add(1, Relaxed);
        true
    }

    /// Drops the pin of a void, or of the ring that a chunk was popped from. The last to do so holds the chunk.
    pub fn unpin(&self, index: u32) -> bool {
        self.chunks[index as usize].pins.fetch_sub(1, AcqRel) == 1
    }
}

/// The half for readers, and for writers that take others' chunks.
impl<'a> Pool<'a> {
    pub fn backlog(&self) -> u32 {
        self.state.backlog.load(Relaxed)
    }

    pub fn rings_in_use(&self) -> &'a [Ring] {
        &self.rings[..self.rings.len().min(self.state.rings.fresh.load(Relaxed) as usize)]
    }

    /// Every chunk that holds slots, in no order.
    pub fn all(&self) -> impl Iterator<Item = Described> {
        let count = self.state.chunks.fresh.load(Relaxed).min(self.chunks.len() as u32);
        (0..count).filter_map(|index| self.describe(index))
    }

    pub fn describe(&self, index: u32) -> Option<Described> {
        let chunk = self.chunks.get(index as usize)?;
        let ticket = chunk.ticket.load(Acquire);
        let used = (chunk.used.load(Acquire) as usize).min(self.chunk_slots);
        let label = Label {
            stream: chunk.stream.load(Relaxed),
            sequence: chunk.sequence.load(Relaxed),
            events_before: chunk.events_before.load(Relaxed),
        };
        let lap = u64::from(chunk.lap.load(Relaxed)) & LAP_MASK;
        let described = Described { index, ticket, label, lap, used: (used > 0).then_some(used) };
        (ticket != 0 && lap != 0 && self.still_holds(&described)).then_some(described)
    }

    pub fn still_holds(&self, chunk: &Described) -> bool {
        fence(Acquire);
        self.chunks[chunk.index as usize].ticket.load(Relaxed) == chunk.ticket
    }

    /// What [`Pool::note_layout`] has left.
    pub fn layout_of(&self, chunk: &Described) -> u32 {
        self.chunks[chunk.index as usize].layout.load(Relaxed)
    }

    pub fn front(&self, ring: &Ring) -> Option<Described> {
        self.describe((ring.head.load(Acquire) as u32).checked_sub(1)?)
    }

    /// The chunk behind `chunk` in its ring.
    pub fn behind(&self, chunk: &Described) -> Option<Described> {
        let next = self.describe(self.chunks[chunk.index as usize].next.load(Acquire).checked_sub(1)?)?;
        (next.label.stream == chunk.label.stream && next.label.sequence > chunk.label.sequence)
            .then_some(next)
    }

    /// The number of slots up to the last written one.
    pub fn extent(&self, chunk: &Described) -> usize {
        let last = || self.slots_of(chunk.index).iter().rposition(|slot| slot.read().is_written(chunk.lap));
        chunk.used.or_else(|| last().map(|last| last + 1)).unwrap_or(0)
    }

    /// Copies a chunk up to its last written slot into `out`, which has `chunk_slots` places, with `filler`
    /// for voided slots. Returns how many there are, or `None` if the chunk has been reused.
    pub fn copy(&self, chunk: &Described, filler: Slot, out: &mut [Slot]) -> Option<usize> {
        // Finding the end first means that an unwritten slot before it is a true hole, and not a race.
        let extent = self.extent(chunk);
        let slots = &self.slots_of(chunk.index)[..extent];
        match chunk.used {
            Some(_) => copy_settled(slots, &mut out[..extent]),
            None => out.iter_mut().zip(slots).for_each(|(to, from)| *to = from.read()),
        }
        let voids = self.chunks[chunk.index as usize].voids.load(Relaxed);
        for field in 0..MAX_VOIDS {
            if let Some(slot) = out.get_mut(usize::from((voids >> (16 * field)) as u16).wrapping_sub(1)) {
                *slot = Slot { tag: filler.tag | chunk.lap, ..filler };
            }
        }
        self.still_holds(chunk).then_some(extent)
    }

    /// The slots of a chunk that need no [`Pool::copy`]: it is sealed, and none is voided. They only change if the
    /// chunk is reused, so what was made of them is sound if [`Pool::still_holds`] says so afterwards.
    pub fn sealed_slots(&self, chunk: &Described) -> Option<&'a [SharedSlot]> {
        let used = chunk.used?;
        let has_voids = self.chunks[chunk.index as usize].voids.load(Relaxed) != 0;
        if has_voids { None } else { self.slots_of(chunk.index).get(..used) }
    }

    /// Gives back the chunks before `sequence` of ring number `ring`, if that still is `stream`.
    pub fn release_before(&self, ring: usize, stream: u64, sequence: u64) {
        let pop = || self.pop(ring, |label| label.stream == stream && label.sequence < sequence);
        // The bound ends a ring that damage has turned into a loop.
        for popped in core::iter::from_fn(pop).take(self.chunks.len()) {
            if self.unpin(popped.index) {
                self.give_back(popped.index);
            }
        }
    }

    /// Takes the first chunk of ring number `ring` if it is done with, and if `wanted` by its label. The
    /// caller then has the ring's pin on it.
    pub fn pop(&self, ring: usize, wanted: impl Fn(Label) -> bool) -> Option<Popped> {
        let entry = &self.rings[ring];
        loop {
            let head = entry.head.load(Acquire);
            let index = (head as u32).checked_sub(1)?;
            let ended = entry.owner.load(Acquire) & ENDED != 0;
            let next = self.chunks.get(index as usize)?.next.load(Acquire);
            let fit = (next != 0 || ended) && self.describe(index).is_some_and(|chunk| wanted(chunk.label));
            if !fit && entry.head.load(Relaxed) == head {
                return None;
            }
            if !fit || entry.head.compare_exchange(head, changed(head, next), AcqRel, Relaxed).is_err() {
                continue;
            }
            entry.held.fetch_sub(1, Relaxed);
            if next != 0 {
                self.state.backlog.fetch_sub(1, Relaxed);
                return Some(Popped { index, last_after: None });
            }
            let drained = entry.drained.load(Relaxed);
            entry.owner.store(0, Relaxed);
            self.state.rings.push(ring as u32, &entry.next_free);
            return Some(Popped { index, last_after: Some(drained) });
        }
    }
}
