//! All that the planner knows of x86-64: reading instructions, writing stubs, and describing those to unwinders.

mod decode;
mod stubs;
mod unwind;

use std::ops::RangeInclusive;

pub use decode::{decode, is_plain_call, plt_entries, stack_growth};
pub use stubs::emit;
pub use unwind::describe;

/// The length of a jump that reaches the stubs.
pub const JUMP_BYTES: u64 = 5;
/// The length of a jump that only reaches a trampoline nearby.
pub const SHORT_JUMP_BYTES: u64 = 2;
pub const ELF_MACHINE: object::elf::Machine = object::elf::EM_X86_64;
/// A trap, to fill space that is never run.
pub const FILLER: u8 = 0xcc;

/// Where a short jump that ends at `end` can go.
pub fn short_reach(end: u64) -> RangeInclusive<u64> {
    end.saturating_sub(128)..=end + 127
}
