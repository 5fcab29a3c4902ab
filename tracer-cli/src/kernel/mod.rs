//! What the kernel reports of a program, as one type of event: probes and context switches. Only Linux has them.

mod event;
#[cfg(target_os = "linux")]
mod linux;
pub mod options;
#[cfg(windows)]
mod windows;

pub use event::*;
#[cfg(target_os = "linux")]
pub use linux::Observer;
#[cfg(windows)]
pub use windows::Observer;
