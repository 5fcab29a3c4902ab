//! The slow half of a thread's writing: changing chunks, and marks that take more than one slot.
//!
//! Hooks reserve and fill slots through a [`Position`] alone. Everything here runs with signals blocked, from
//! [`Lane::catch_up`], which takes the position back, to [`Lane::position`], which hands out the next one.
//!
//! A lane outlives its thread. The next new thread goes on in the same chunk, so short threads cost little.

use core::sync::atomic::Ordering::Relaxed;

use crate::clock::{Rate, Reading};
use crate::mark::{Cause, Mark};
use crate::muting::Muted;
use crate::pool::{Label, MAX_VOIDS, Owner, Ring, SharedSlot};
use crate::record::{ENTRY, EXIT, Position, Slot};
use crate::region::{Region, Trouble};
use crate::rules::OpenFrame;
use crate::shadow::{Frame, Shadow};
use crate::supply::{Host, Supply};
use crate::values::OpenValues;

/// Fewer events than this between two marks are quicker to apply one by one.
const SHORTEST_RUN: usize = 32;
/// Sync, thread, name, alternate stack, wait and stack marks.
const PREAMBLE_SLOTS: usize = 8;

/// A slot that an interrupted hook has reserved and not yet written.
#[derive(Clone, Copy)]
struct Hole {
    chunk: u32,
    slot: usize,
    /// The stack's depth at that hook. A jump to this depth or less has abandoned it.
    depth: usize,
}

/// Valid when zeroed: no thread, no ring.
#[repr(C)]
pub struct Lane {
    owner: Owner,
    name: [u8; 16],
    /// Index of the ring plus one; 0 is none, and then the fields down to `dense` mean nothing.
    ring: u32,
    chunk: u32,
    lap: u64,
    label: Label,
    /// Slots of the chunk that are reserved. The shadow has seen them all.
    used: usize,
    /// Entries and exits in those slots.
    events: u64,
    dense: bool,
    /// Whether events go to the ring. If not, they only go to the shadow.
    writing: bool,
    /// Whether the ring has been told of this thread.
    announced: bool,
    sync: Reading,
    layout: u32,
    /// `0..=MAX_VOIDS`.
    hole_count: usize,
    holes: [Hole; MAX_VOIDS],
    pub muted: Muted,
    values: OpenValues,
    pub shadow: Shadow,
}

impl Lane {
    pub fn owner(&self) -> Owner {
        self.owner
    }

    #[inline(always)]
    pub fn is_writing(&self) -> bool {
        self.writing
    }

    pub fn has_holes(&self) -> bool {
        self.hole_count != 0
    }

    /// The reading that events are being written under.
    pub fn sync_point(&self) -> Reading {
        self.sync
    }

    pub fn ring<'a>(&self, region: &'a Region) -> Option<&'a Ring> {
        region.pool().rings.get((self.ring as usize).checked_sub(1)?)
    }

    pub fn position(&self, region: &Region) -> Position {
        if !self.writing {
            return Position::default();
        }
        let free = &region.pool().slots_of(self.chunk)[self.used..];
        Position::new(free.as_ptr().addr() as u64, free.len(), self.lap)
    }

    /// Gives the lane to a new thread. Its last thread, if it had one, must be gone.
    pub fn adopt(&mut self, region: &Region, owner: Owner, name: [u8; 16]) {
        // The ring may have been ended, and its entry reused by a thread that has the same ids in another namespace.
        let is_ours = |ring: &&Ring| ring.stream.load(Relaxed) == self.label.stream;
        match self.ring(region).filter(is_ours).filter(|ring| ring.adopt(self.owner, owner)) {
            Some(ring) => {
                // The old position went with the old thread, but the slots show how far it came.
                let pool = region.pool();
                let extent = pool.describe(self.chunk).map_or(0, |chunk| pool.extent(&chunk));
                self.fold(region, extent);
                ring.exiting.store(0, Relaxed);
                ring.set_name(name);
            }
            None if self.ring == 0 => {}
            None => {
                region.pool().unmap(self.chunk);
                self.ring = 0;
            }
        }
        self.abandon_holes(region, 0);
        self.shadow.clear();
        self.values.clear();
        self.shadow.alt = Default::default();
        (self.owner, self.name, self.writing, self.announced) = (owner, name, false, false);
    }

    /// In a new process, leaves the ring to the parent and keeps the frames. Slots that the shadow has not
    /// seen yet are only read, and if the parent has reused them the frames are unknown.
    pub fn inherit(&mut self, region: &Region, position: Position, owner: Owner) {
        let pool = region.pool();
        let reserved = pool.chunk_slots.saturating_sub(position.room());
        if self.writing && reserved > self.used {
            let (slots, rate, lap) =
                (&pool.slots_of(self.chunk)[self.used..reserved], region.rate(), self.lap);
            for slot in slots.iter().map(SharedSlot::read).filter(|slot| slot.is_written(lap)) {
                self.step(region, slot, rate);
            }
            if pool.describe(self.chunk).is_none_or(|chunk| chunk.label != self.label) {
                self.shadow.clear();
                self.shadow.push(Frame::unknown(Frame::UNCOUNTED, Default::default()));
            }
        }
        self.name = self.ring(region).map_or(self.name, Ring::name);
        (self.owner, self.ring, self.hole_count, self.writing, self.announced) = (owner, 0, 0, false, false);
    }

    pub fn rename(&mut self, region: &Region, name: [u8; 16]) {
        self.name = name;
        if let Some(ring) = self.ring(region) {
            ring.set_name(name);
        }
    }

    /// Brings the shadow up to the hooks' `position`.
    pub fn catch_up(&mut self, region: &Region, position: Position) {
        if self.writing {
            self.fold(region, region.pool().chunk_slots.saturating_sub(position.room()));
        }
        // Holes know their place by the depth.
        if Muted::are_any(region) && !self.has_holes() {
            self.shadow.forget(|function| self.muted.contains(region, self.layout, function));
        }
    }

    fn fold(&mut self, region: &Region, end: usize) {
        let (pool, rate) = (region.pool(), region.rate());
        let Some(shared) = pool.slots_of(self.chunk).get(self.used..end) else { return };
        // SAFETY: the two types have one layout. Only this thread writes to its last chunk, and not meanwhile.
        let slots: &[Slot] = unsafe { core::slice::from_raw_parts(shared.as_ptr().cast(), shared.len()) };
        let start = core::mem::replace(&mut self.used, end);
        if self.fold_nested(region, slots) {
            return;
        }
        let (mut pinned, mut next, mut run_end) = (self.hole_count, 0, 0);
        while let Some(&slot) = slots.get(next) {
            // A server may call `setjmp` for each request, and the calls between two marks mostly do nest.
            if next >= run_end && self.hole_count == 0 && !self.values.awaits_event() {
                let is_event = |slot: &&Slot| slot.is_written(self.lap) && slot.kind() <= EXIT;
                run_end = next + slots[next..].iter().take_while(is_event).count();
                if run_end - next >= SHORTEST_RUN && self.fold_nested(region, &slots[next..run_end]) {
                    next = run_end;
                    continue;
                }
            }
            let index = next;
            next += 1;
            if !slot.is_written(self.lap) {
                self.dense = false;
                if self.hole_count < MAX_VOIDS {
                    let depth = self.shadow.frames().len();
                    self.holes[self.hole_count] = Hole { chunk: self.chunk, slot: start + index, depth };
                    self.hole_count += 1;
                }
                continue;
            }
            self.events += u64::from(slot.kind() <= EXIT);
            if self.step(region, slot, rate) {
                // Holes that open and are abandoned within these slots need neither a void nor a pin.
                let depth = self.shadow.frames().len();
                while self.hole_count > pinned && self.holes[self.hole_count - 1].depth >= depth {
                    self.hole_count -= 1;
                }
                if self.hole_count == pinned {
                    self.abandon_holes(region, depth);
                    pinned = self.hole_count;
                }
            }
        }
        while pinned < self.hole_count && pool.void(self.chunk, self.holes[pinned].slot) {
            pinned += 1;
        }
        if pinned < self.hole_count {
            region.header().report(Trouble::NestedSignals);
            self.hole_count = pinned;
        }
    }

    /// Applies `slots` at once if they are calls that nest properly, and returns whether they are.
    fn fold_nested(&mut self, region: &Region, slots: &[Slot]) -> bool {
        let is_muted = |entry| self.muted.ignores(region, self.layout, entry);
        let is_applied = !self.values.awaits_event()
            && self.shadow.apply_nested(slots, self.lap, self.sync, region.rate(), is_muted);
        if is_applied {
            self.events += slots.len() as u64;
        }
        is_applied
    }

    /// Applies one written slot. Returns whether control went somewhere else, leaving frames behind.
    #[inline(always)]
    fn step(&mut self, region: &Region, slot: Slot, rate: Rate) -> bool {
        if let Some(part) = Mark::values_in(slot) {
            self.values.add(part, self.shadow.frames().len());
            return false;
        }
        let is_muted = self.muted.ignores(region, self.layout, slot);
        let has_jumped = !is_muted && self.shadow.step(slot, self.sync, rate);
        if self.values.awaits_event() {
            self.values.follow(slot, if is_muted { &[] } else { self.shadow.frames() });
        }
        has_jumped
    }

    fn abandon_holes(&mut self, region: &Region, depth: usize) {
        while self.hole_count > 0 && self.holes[self.hole_count - 1].depth >= depth {
            self.close_hole(region, self.hole_count - 1);
        }
    }

    fn close_hole(&mut self, region: &Region, index: usize) {
        let (pool, chunk) = (region.pool(), self.holes[index].chunk);
        if pool.unpin(chunk) {
            pool.give_back(chunk);
        }
        self.holes.copy_within(index + 1..self.hole_count, index);
        self.hole_count -= 1;
    }

    /// The address of the voided slot with this number, if there are that many.
    pub fn hole_address(&self, region: &Region, index: usize) -> Option<u64> {
        let hole = self.holes[..self.hole_count].get(index)?;
        Some((&raw const region.pool().slots_of(hole.chunk)[hole.slot]).addr() as u64)
    }

    /// Notes that the late write to `address` is done. If it was to a void, the event must be written again.
    pub fn settle(&mut self, region: &Region, address: u64) -> bool {
        let hole = (0..self.hole_count).find(|&index| self.hole_address(region, index) == Some(address));
        if let Some(index) = hole {
            self.close_hole(region, index);
        }
        hole.is_some()
    }

    /// Applies an event that goes to no ring, and for which no clock was read.
    pub fn step_unrecorded(&mut self, region: &Region, slot: Slot) {
        if slot.kind() == ENTRY {
            self.shadow.push(Frame { value: slot.value, since: 0, sp: slot.sp(), flags: Frame::OLDER });
        } else if self.shadow.step(slot, Default::default(), Default::default()) {
            self.abandon_holes(region, self.shadow.frames().len());
        }
    }

    /// Gets ready for events under `layout`: with room, a fresh clock reading, and after a break the stack.
    /// Returns false if there is no chunk to be had.
    pub fn prepare(&mut self, region: &Region, host: &impl Host, layout: u32) -> bool {
        self.layout = layout;
        if !self.writing {
            let cause = if self.announced { Cause::Restart } else { Cause::Fork };
            return self.restate(region, host, cause);
        }
        // Room for the event too, or its hook would be back here at once.
        match self.make_room(region, host, 3) {
            FreeSlots::InSameChunk => self.resync(region, host),
            FreeSlots::InNewChunk => {}
            FreeSlots::None => return false,
        }
        true
    }

    /// As [`Lane::prepare`], for a new thread whose shadow has been given the calls that it was in before tracing began.
    pub fn begin_within_calls(&mut self, region: &Region, host: &impl Host, layout: u32) {
        self.layout = layout;
        self.restate(region, host, Cause::Restart);
    }

    /// Writes the shadow's frames as the whole stack.
    pub fn restate(&mut self, region: &Region, host: &impl Host, cause: Cause) -> bool {
        let limit = region.pool().chunk_slots / 4;
        let slots = PREAMBLE_SLOTS + 2 * self.shadow.frames().len().min(limit) + 1;
        if self.ring != 0 && self.used + slots <= region.pool().chunk_slots {
            self.writing = true;
            self.preamble(region, host, cause, limit, 0);
            return true;
        }
        self.next_chunk(region, host, cause, limit)
    }

    /// Stops writing. The caller keeps the shadow up to date until [`Lane::prepare`].
    pub fn pause(&mut self, region: &Region, host: &impl Host) {
        region.header().was_paused.store(1, Relaxed);
        self.write(region, host, Mark::Pause);
        self.writing = false;
    }

    /// Writes a mark at the present time, unless paused, and applies it to the shadow.
    pub fn write(&mut self, region: &Region, host: &impl Host, mark: Mark) {
        if self.writing && self.make_room(region, host, 4) != FreeSlots::None {
            self.resync(region, host);
            self.append(region, mark);
        }
        self.shadow.apply(mark);
    }

    fn make_room(&mut self, region: &Region, host: &impl Host, slots: usize) -> FreeSlots {
        let chunk_slots = region.pool().chunk_slots;
        if self.used + slots <= chunk_slots {
            FreeSlots::InSameChunk
        } else if self.next_chunk(region, host, Cause::ChunkHead, chunk_slots / 8) {
            FreeSlots::InNewChunk
        } else {
            FreeSlots::None
        }
    }

    fn next_chunk(&mut self, region: &Region, host: &impl Host, cause: Cause, limit: usize) -> bool {
        let (pool, supply, mut waited) = (region.pool(), Supply { region, host }, 0);
        let next =
            supply.next_chunk(self.ring(region), &mut waited).filter(|&next| supply.map_or_give_back(next));
        self.writing = false;
        if let Some(ring) = self.ring(region) {
            let label = Label {
                stream: self.label.stream,
                sequence: self.label.sequence + 1,
                events_before: self.label.events_before + self.events,
            };
            if let Some(next) = next {
                self.lap = pool.begin(next, label);
                pool.seal_and_link(ring, self.chunk, self.used, self.dense, next);
                // A hook that was interrupted may write to its slot at any later time, so that stays mapped.
                if self.dense {
                    pool.unmap(self.chunk);
                }
                self.chunk = next;
            } else if self.holes[..self.hole_count].iter().all(|hole| hole.chunk != self.chunk) {
                self.lap = pool.begin(self.chunk, label);
            } else {
                return false;
            }
            self.label = label;
        } else {
            let Some(first) = next else { return false };
            self.label = Label { stream: pool.new_ticket(), sequence: 0, events_before: 0 };
            (self.chunk, self.lap) = (first, pool.begin(first, self.label));
            let reserve = |index: u32| supply.reserve_entry(&pool.rings[index as usize]);
            let Some(ring) = pool.open_ring(self.owner, first, reserve, |ring| {
                ring.set_name(self.name);
                ring.foreign.store(host.pid_namespace(), Relaxed);
            }) else {
                pool.unmap(first);
                pool.give_back(first);
                return false;
            };
            self.ring = ring + 1;
        }
        (self.used, self.events, self.dense, self.writing) = (0, 0, true, true);
        self.preamble(region, host, cause, limit, waited);
        true
    }

    /// All that a reader needs in order to start here.
    fn preamble(&mut self, region: &Region, host: &impl Host, cause: Cause, limit: usize, waited: u64) {
        self.resync(region, host);
        if cause != Cause::Switch || self.used == 2 {
            let Owner { pid, tid } = self.owner;
            self.append(region, Mark::Thread { pid, tid, starts: !self.announced });
            self.append(region, Mark::Name(self.ring(region).map_or(self.name, Ring::name)));
            self.append(region, Mark::AltStack(self.shadow.alt));
            self.announced = true;
        }
        if cause != Cause::ChunkHead {
            let unseen =
                self.shadow.frames_mut().iter_mut().filter(|frame| frame.is_call() && frame.since == 0);
            unseen.for_each(|frame| frame.since = self.sync.ns);
        }
        let slots = region.pool().slots_of(self.chunk);
        let frames = self.shadow.bounded(limit).filter(|frame| !frame.is_vacant());
        let stack = Mark::Stack { cause, frames: frames.clone().count() as u32 };
        let wait = (waited > 0).then_some(Mark::Waited(waited));
        for mark in [stack].into_iter().chain(frames.map(Mark::Frame)) {
            self.used += put(&slots[self.used..], mark, self.sync, self.lap);
        }
        let room = (slots.len() / 4).min(slots.len().saturating_sub(self.used + PREAMBLE_SLOTS));
        for mark in self.values.marks(self.shadow.frames(), room).chain(wait) {
            self.used += put(&slots[self.used..], mark, self.sync, self.lap);
        }
    }

    fn resync(&mut self, region: &Region, host: &impl Host) {
        self.sync = host.now();
        if self.layout >= crate::recycling::FIRST_ID {
            region.pool().note_layout(self.chunk, self.layout);
        }
        self.append(region, Mark::Sync { now: self.sync, layout: self.layout });
    }

    fn append(&mut self, region: &Region, mark: Mark) {
        self.used += put(&region.pool().slots_of(self.chunk)[self.used..], mark, self.sync, self.lap);
    }
}

#[derive(PartialEq)]
enum FreeSlots {
    InSameChunk,
    InNewChunk,
    None,
}

/// Returns the number of slots written.
fn put(slots: &[SharedSlot], mark: Mark, now: Reading, lap: u64) -> usize {
    let (operand, slot) = mark.encode();
    let count = 1 + usize::from(operand.is_some());
    if let Some(operand) = operand {
        slots[0].write(operand, lap);
    }
    slots[count - 1].write(if mark.has_clock() { slot.at(now.ticks) } else { slot }, lap);
    count
}
