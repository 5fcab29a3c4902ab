//! What the words of glibc's locks mean, for the shim's wrappers and for a reader of a process's memory.

/// The kernel gives out no thread id above this. A lock can have other values in the place of its owner.
pub const MAX_TID: u32 = 1 << 22;
/// The owner's part of a futex that is robust or inherits priority.
pub const TID_MASK: u32 = (1 << 30) - 1;

/// Bits of a mutex's `__kind`.
pub const ROBUST: u32 = 16;
pub const INHERITS_PRIORITY: u32 = 32;
pub const PROTECTS_PRIORITY: u32 = 64;
/// Semaphores and barriers hold this too if processes share them, and otherwise 0.
pub const SHARED: u32 = 128;
