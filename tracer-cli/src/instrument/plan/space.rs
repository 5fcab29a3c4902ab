//! What each byte in and around a function is used for, with a way to take changes back.

use std::ops::{Range, RangeInclusive};

use super::body::Body;
use super::cpu;

#[derive(Clone, Copy, PartialEq)]
pub enum Byte {
    /// An instruction that stays, or something that is not this function's.
    Live,
    /// It is never run.
    Padding,
    /// Its instruction has moved to a stub.
    Vacated,
    /// A neighbour has lent it.
    Borrowed,
    /// A new jump is there.
    Taken,
}

pub struct Space {
    /// The first address of each stretch, and its bytes.
    stretches: Vec<(u64, Vec<Byte>)>,
    /// Each change, and what it replaced.
    journal: Vec<(u64, Byte)>,
}

impl Space {
    pub fn new(body: &Body) -> Space {
        // There is a place for all that a short jump can reach, so that any of it can be borrowed.
        let stretch = |range: &Range<u64>| {
            let (start, end) = (*cpu::short_reach(range.start).start(), *cpu::short_reach(range.end).end());
            (start, vec![Byte::Live; (end + cpu::JUMP_BYTES - start) as usize])
        };
        let mut space = Space { stretches: body.ranges.iter().map(stretch).collect(), journal: Vec::new() };
        for padding in &body.padding {
            space.set(padding.clone(), Byte::Padding);
        }
        space.journal.clear();
        space
    }

    fn locate(&self, address: u64) -> Option<(usize, usize)> {
        self.stretches.iter().enumerate().find_map(|(index, (start, bytes))| {
            let offset = address.wrapping_sub(*start) as usize;
            (offset < bytes.len()).then_some((index, offset))
        })
    }

    pub fn get(&self, address: u64) -> Byte {
        self.locate(address).map_or(Byte::Live, |(stretch, offset)| self.stretches[stretch].1[offset])
    }

    fn replace(&mut self, address: u64, byte: Byte) -> Option<Byte> {
        let (stretch, offset) = self.locate(address)?;
        Some(std::mem::replace(&mut self.stretches[stretch].1[offset], byte))
    }

    pub fn set(&mut self, range: Range<u64>, byte: Byte) {
        for address in range {
            if let Some(old) = self.replace(address, byte) {
                self.journal.push((address, old));
            }
        }
    }

    pub fn is_padding(&self, mut range: Range<u64>) -> bool {
        range.all(|address| self.get(address) == Byte::Padding)
    }

    /// The last address in `reach` with room for a jump. The start of padding is left for the return before it.
    pub fn find_room(&self, reach: RangeInclusive<u64>, usable: &[Byte]) -> Option<u64> {
        let mut free = 0;
        (*reach.start()..reach.end() + cpu::JUMP_BYTES).rev().find(|&address| {
            free = if usable.contains(&self.get(address)) { free + 1 } else { 0 };
            free >= cpu::JUMP_BYTES
        })
    }

    pub fn checkpoint(&self) -> usize {
        self.journal.len()
    }

    pub fn roll_back(&mut self, checkpoint: usize) {
        for (address, old) in self.journal.split_off(checkpoint).into_iter().rev() {
            self.replace(address, old);
        }
    }
}
