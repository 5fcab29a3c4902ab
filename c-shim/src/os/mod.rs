//! All that depends on the operating system, with one module for each.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub use windows::*;

use core::fmt::{self, Write};

use crate::text::Text;

/// Writes a line to stderr.
pub fn say(message: fmt::Arguments) {
    let mut line = Text::<1024>::new();
    let _ = line.write_fmt(message);
    line.truncate(line.bytes().len().min(1022));
    line.push(b"\n");
    sys::write_stderr(line.bytes());
}

/// Tells the user of something that no trace can.
pub fn complain(message: fmt::Arguments) {
    say(format_args!("tracer: {message}"));
}
