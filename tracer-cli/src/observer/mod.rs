//! Probes and context switches, as the events of [`crate::kernel`]. Only Linux has them.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::Observer;
#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub use windows::Observer;
