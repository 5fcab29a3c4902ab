//! The library that runs inside traced programs. **Internal to `tracer-cli`**: its stable face is `tracer.h`.
//!
//! This crate is compiled twice. With `--cfg preloaded`, by its build script, it is that library: no allocator,
//! no lock on any hook's path, raw system calls. As an ordinary dependency it only carries the result.
#![no_std]

#[cfg(preloaded)]
mod api;
#[cfg(preloaded)]
mod cost;
#[cfg(preloaded)]
mod cpu;
#[cfg(preloaded)]
mod directory;
#[cfg(preloaded)]
mod flows;
#[cfg(preloaded)]
mod gate;
#[cfg(preloaded)]
mod hooks;
#[cfg(preloaded)]
mod jumps;
#[cfg(preloaded)]
mod os;
#[cfg(preloaded)]
mod process;
#[cfg(preloaded)]
mod run;
#[cfg(preloaded)]
mod suspended;
#[cfg(preloaded)]
mod text;
#[cfg(preloaded)]
mod thread;
#[cfg(preloaded)]
mod thread_memory;
#[cfg(preloaded)]
mod unrecorded;

/// The shared library: its file name and contents.
#[cfg(not(preloaded))]
pub const LIBRARY: (&str, &[u8]) =
    (env!("LIBRARY"), include_bytes!(concat!(env!("OUT_DIR"), "/", env!("LIBRARY"))));

/// The static library on Linux, and the import library on Windows.
#[cfg(not(preloaded))]
pub const ARCHIVE: (&str, &[u8]) =
    (env!("ARCHIVE"), include_bytes!(concat!(env!("OUT_DIR"), "/", env!("ARCHIVE"))));

/// The C headers, by file name.
#[cfg(not(preloaded))]
pub const HEADERS: &[(&str, &str)] = &[
    ("tracer.h", include_str!("../include/tracer.h")),
    ("tracer_llvm.h", include_str!("../include/tracer_llvm.h")),
    ("tracer_stackmap.h", include_str!("../include/tracer_stackmap.h")),
];

#[cfg(preloaded)]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    os::complain(format_args!("internal error: {info}"));
    cpu::trap()
}
