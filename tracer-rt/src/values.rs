//! How the bytes that a [recipe](crate::recipe) has written travel in a ring.
//!
//! They come in *parts* of one slot each, just before the entry or exit that they belong to. Each slot is reserved on its
//! own, so a signal handler's events can come between them. Then the parts do not add up, and are dropped.
//!
//! A chunk's head repeats the values of the calls that are open, so that they outlive their entries in a flight recorder.

use crate::mark::Mark;
use crate::record::{ENTRY, MARK, Slot};
use crate::shadow::Frame;

pub const PART_BYTES: usize = 12;
/// How many parts, and of how many open calls, a thread keeps. The outermost calls come first.
const KEPT_PARTS: usize = 256;
const KEPT_CALLS: usize = 64;

const _: () = assert!(crate::recipe::MAX_BYTES.div_ceil(PART_BYTES) <= 1 << Part::INDEX_BITS);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Part {
    /// A hash of the recipe and its function. A stub of an earlier `attach` may still be running another.
    pub check: u16,
    /// Its place among the parts of one event.
    pub index: u8,
    pub bytes: [u8; PART_BYTES],
}

impl Part {
    pub const INDEX_BITS: u32 = 7;
    pub const CHECK_BITS: u32 = 15;
}

#[derive(Clone, Copy)]
#[repr(C)]
struct KeptCall {
    /// The index of its frame, and when that was entered. The frame there may be another call's by now.
    depth: usize,
    since: u64,
    /// Its parts end here, and start where those of the call before end.
    end: usize,
}

/// The arguments of a thread's open calls. It is empty when zeroed.
#[repr(C)]
pub struct OpenValues {
    /// `0..=KEPT_CALLS`.
    call_count: usize,
    /// How many parts follow those of the last call, and wait for their event.
    pending: usize,
    calls: [KeptCall; KEPT_CALLS],
    parts: [Part; KEPT_PARTS],
}

impl OpenValues {
    #[inline(always)]
    pub fn awaits_event(&self) -> bool {
        self.pending != 0
    }

    pub fn clear(&mut self) {
        (self.call_count, self.pending) = (0, 0);
    }

    fn end(&self) -> usize {
        self.calls.get(self.call_count.wrapping_sub(1)).map_or(0, |call| call.end)
    }

    /// Takes a part that was written while the stack had `depth` frames.
    #[inline]
    pub fn add(&mut self, part: Part, depth: usize) {
        if part.index == 0 {
            self.pending = 0;
            while self.calls.get(self.call_count.wrapping_sub(1)).is_some_and(|call| call.depth >= depth) {
                self.call_count -= 1;
            }
        }
        let next = self.end() + self.pending;
        match self.parts.get_mut(next) {
            Some(place) if usize::from(part.index) == self.pending => {
                *place = part;
                self.pending += 1;
            }
            _ => self.pending = 0,
        }
    }

    /// Takes the slot that comes next after some parts. `frames` are the stack after it.
    #[inline]
    pub fn follow(&mut self, slot: Slot, frames: &[Frame]) {
        if slot.kind() == MARK {
            return;
        }
        let end = self.end() + core::mem::take(&mut self.pending);
        if slot.kind() == ENTRY
            && let (Some(frame), Some(call)) = (frames.last(), self.calls.get_mut(self.call_count))
        {
            *call = KeptCall { depth: frames.len() - 1, since: frame.since, end };
            self.call_count += 1;
        }
    }

    /// The marks that repeat the values of those of `frames` that have any, in at most `room` slots.
    pub fn marks(&self, frames: &[Frame], mut room: usize) -> impl Iterator<Item = Mark> {
        let mut start = 0;
        let open = self.calls.iter().take(self.call_count).filter_map(move |call| {
            let parts = self.parts.get(core::mem::replace(&mut start, call.end)..call.end)?;
            frames.get(call.depth).filter(|frame| frame.since == call.since)?;
            room = room.checked_sub(1 + parts.len())?;
            Some((call.since, parts))
        });
        open.flat_map(|(since, parts)| {
            [Mark::ValuesOf { since }].into_iter().chain(parts.iter().copied().map(Mark::RepeatedValues))
        })
    }
}
