//! What the shim and the command line must do alike, on systems that have no one obvious way.

#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub use windows::*;
