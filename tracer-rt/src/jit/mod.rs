//! Code that a program generates as it runs.
//!
//! A process keeps what is live now in its own [`ranges`], for crash traces, and tells readers what held when
//! through the run's [`journal`]. Some engines write names to [`files`] instead.

pub mod files;
pub mod journal;
pub mod ranges;

/// Longer names are cut.
pub const MAX_NAME_BYTES: usize = 4096;
