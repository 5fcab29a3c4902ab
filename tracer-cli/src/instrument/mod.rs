//! What to change in a program, and changing it: compiler flags, patches, throttling, and switching hooks off.

pub mod budget;
pub mod compiler;
pub mod hook_switch;
pub mod inject;
pub mod muting;
pub mod plan;
pub mod throttle;

/// An event of a muted function, which shows that its process still calls a hook there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MutedCall {
    pub layout: u32,
    pub address: u64,
}
