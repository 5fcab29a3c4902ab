//! What to change in a program, and changing it: compiler flags, throttling, and switching hooks off.

pub mod compiler;
pub mod patcher;
pub mod throttle;
