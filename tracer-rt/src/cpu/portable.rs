use crate::record::{EXIT, LAP_MASK, MARK, Slot};

#[inline(always)]
pub fn summarize(group: &[Slot; 16], lap: u64) -> Option<(u16, u64)> {
    let (mut exits, mut sum, mut odd) = (0, 0u64, 0);
    for slot in group.iter().rev() {
        exits = exits << 1 | (slot.tag & EXIT) as u16;
        sum = sum.wrapping_add(slot.value);
        odd |= slot.tag ^ lap;
    }
    (odd & (LAP_MASK | MARK) == 0).then_some((exits, sum))
}
