//! Finds what a run of entries and exits does to a stack, in about four instructions a slot.
//!
//! Going backwards, an entry is still open if no later exit is left for it. That takes no stack, and a table
//! does it for eight slots at a time. Exits hold their function negated, so the slots that pair up add to zero.

use crate::cpu;
use crate::record::{EXIT, LAP_MASK, MARK, Slot};

const MAX_OPEN: usize = 128;

pub struct Nesting {
    /// The entries that have no exit, last first.
    open: [u16; MAX_OPEN],
    open_count: usize,
    /// How many exits have no entry.
    pub spare_exits: usize,
    /// The sum of the values of all slots but the open entries.
    pub sum: u64,
}

/// For each pattern of eight slots, with a bit set for an exit: the spare exits that it takes to match all its
/// entries, and how many it adds.
const EFFECTS: [(u8, i8); 256] = {
    let (mut table, mut exits) = ([(0, 0); 256], 0);
    while exits < 256 {
        let (mut net, mut least, mut slot) = (0i8, 0i8, 8);
        while slot > 0 {
            slot -= 1;
            net += if exits >> slot & 1 == 1 { 1 } else { -1 };
            least = if net < least { net } else { least };
        }
        table[exits] = (least.unsigned_abs(), net);
        exits += 1;
    }
    table
};

impl Nesting {
    /// `None` if there is a mark or an unwritten slot among them, or very many entries are open.
    pub fn of(slots: &[Slot], lap: u64) -> Option<Nesting> {
        let mut nesting = Nesting { open: [0; MAX_OPEN], open_count: 0, spare_exits: 0, sum: 0 };
        let (groups, rest) = slots.as_chunks::<16>();
        nesting.one_by_one(rest, groups.len() * 16, lap)?;
        let (mut spare, mut sum) = (nesting.spare_exits, 0u64);
        for (index, group) in groups.iter().enumerate().rev() {
            let (exits, values) = cpu::summarize(group, lap)?;
            let [(later_needs, later_adds), (earlier_needs, earlier_adds)] =
                exits.to_be_bytes().map(|exits| EFFECTS[usize::from(exits)]);
            let between = spare.wrapping_add_signed(later_adds.into());
            if spare >= later_needs.into() && between >= earlier_needs.into() {
                (spare, sum) = (between.wrapping_add_signed(earlier_adds.into()), sum.wrapping_add(values));
            } else {
                nesting.spare_exits = spare;
                nesting.one_by_one(group, index * 16, lap)?;
                spare = nesting.spare_exits;
            }
        }
        (nesting.spare_exits, nesting.sum) = (spare, nesting.sum.wrapping_add(sum));
        Some(nesting)
    }

    #[inline(never)]
    fn one_by_one(&mut self, slots: &[Slot], first: usize, lap: u64) -> Option<()> {
        for (index, slot) in slots.iter().enumerate().rev() {
            if slot.tag & (LAP_MASK | MARK) != lap {
                return None;
            }
            if slot.kind() == EXIT || self.spare_exits > 0 {
                self.spare_exits =
                    if slot.kind() == EXIT { self.spare_exits + 1 } else { self.spare_exits - 1 };
                self.sum = self.sum.wrapping_add(slot.value);
            } else {
                *self.open.get_mut(self.open_count)? = (first + index) as u16;
                self.open_count += 1;
            }
        }
        Some(())
    }

    /// The indices of the entries that have no exit, first first.
    pub fn open(&self) -> impl Iterator<Item = usize> {
        self.open[..self.open_count].iter().rev().map(|&index| index.into())
    }
}
