//! Where in a chunk reading can stop and start.

use tracer_rt::mark::Mark;
use tracer_rt::record::Slot;

/// The slots up to the first one after `from` that may still be written, and not into the middle of a group.
pub fn settled(slots: &[Slot], from: usize, lap: u64) -> &[Slot] {
    let is_jump = |slot: &Slot| {
        slot.is_written(lap) && matches!(Mark::decode(Slot::default(), *slot), Some(Mark::Jump(_)))
    };
    // A hook that a handler has jumped away from will never finish.
    let start = slots.iter().rposition(is_jump).unwrap_or(0).max(from).min(slots.len());
    let end =
        slots[start..].iter().position(|slot| !slot.is_written(lap)).map_or(slots.len(), |hole| start + hole);
    let in_group = |index: usize| {
        let mark = Mark::decode(slots[index.saturating_sub(1)], slots[index]);
        matches!(
            mark,
            Some(
                Mark::Pad
                    | Mark::Sync { .. }
                    | Mark::Thread { .. }
                    | Mark::Name(_)
                    | Mark::AltStack(_)
                    | Mark::Stack { .. }
                    | Mark::Frame(_)
                    | Mark::Values(_)
                    | Mark::ValuesOf { .. }
                    | Mark::RepeatedValues(_)
            )
        )
    };
    &slots[..(from.min(end)..end).rfind(|&index| !in_group(index)).map_or(from.min(end), |last| last + 1)]
}

/// The length of the marks that a chunk starts with, if they only repeat what the chunk before has led to.
pub fn head_len(slots: &[Slot]) -> usize {
    for (index, pair) in slots.windows(2).enumerate().take(16) {
        match Mark::decode(pair[0], pair[1]) {
            Some(Mark::Stack { cause: tracer_rt::mark::Cause::ChunkHead, frames }) => {
                return index + 2 + 2 * frames as usize;
            }
            Some(Mark::Stack { .. }) => break,
            _ => {}
        }
    }
    0
}
