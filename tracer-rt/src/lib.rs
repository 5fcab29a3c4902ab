//! What a traced program shares with the tools that read it. **Internal to `tracer-cli`: no API here is stable.**
//!
//! A run has one file, a [`region`]. It holds a [`pool`] of chunks, which threads chain into rings and fill
//! with [`record`]s and [`mark`]s, and a [`log`] of modules and names. A thread writes through its
//! [`lane`], which keeps a [`shadow`] of its open frames so that every chunk can be read on its own.
//! [`rules`] say how records change a stack, for writer and reader alike.
#![no_std]

pub mod clock;
pub mod collector;
mod cpu;
pub mod entries;
pub mod glibc;
pub mod injection;
pub mod jit;
pub mod lane;
pub mod layouts;
pub mod lease;
pub mod links;
pub mod liveness;
pub mod log;
pub mod mark;
pub mod muting;
mod nesting;
pub mod os;
pub mod paging;
pub mod plan;
pub mod pool;
pub mod probing;
pub mod recipe;
pub mod record;
pub mod recycling;
pub mod region;
pub mod rules;
pub mod settings;
pub mod shadow;
pub mod stackmap;
pub mod stored_plan;
mod supply;
pub mod untraced;
pub mod values;

pub use cpu::{counter, prefetch};
pub use supply::Host;

/// The version of the ring file. A shim only joins a run of its own version, so the layout is extended instead.
pub const RINGS_VERSION: u32 = 1;

/// The place of `key` in a table whose `len` is a power of two, by Fibonacci hashing.
#[inline(always)]
pub fn table_index(key: u64, len: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - len.ilog2())) as usize
}

/// The loom models compile some modules against their own module of this name.
mod sync {
    pub use core::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

    /// Copies the slots of a sealed chunk, which only change if it is reused.
    pub fn copy_settled(from: &[crate::pool::SharedSlot], to: &mut [crate::record::Slot]) {
        assert_eq!(from.len(), to.len());
        // SAFETY: the two types have one layout, and any bytes are valid. As with a sequence lock, the caller
        // throws the copy away if a writer has been at the source.
        unsafe { core::ptr::copy_nonoverlapping(from.as_ptr().cast(), to.as_mut_ptr(), to.len()) };
    }
}
