//! Linux with glibc.

mod clock;
mod crash;
mod directory;
mod elf;
mod environment;
mod exec;
mod lifecycle;
mod modules;
mod real;
mod run;
mod symbol_table;
mod sys;
mod wrappers;

use core::fmt::{self, Write};
use core::sync::atomic::AtomicU32;

use tracer_rt::Host;
use tracer_rt::clock::Reading;
use tracer_rt::pool::Owner;

use crate::text::Text;
use crate::{cpu, process};

pub use clock::{counter_is_trusted, monotonic_ns, read_clocks};
pub use lifecycle::{PerThread, begin_thread, watch_process};
pub use modules::{check_module, scan_modules};
pub use run::{is_in_other_namespace, join_or_start_run, write_snapshot};
pub use sys::{free, thread_name};

/// Finds what is needed whether or not this process gets traced.
pub fn prepare() {
    real::find_all();
    clock::find_vdso();
}

pub fn allocate(len: usize) -> Option<*mut u8> {
    // Huge pages would turn a few touched bytes into megabytes.
    sys::allocate(len).inspect(|memory| _ = sys::advise(memory.addr(), len, sys::Advice::NoHugePages))
}

pub fn current_thread() -> Owner {
    let (pid, tid) = sys::process_and_thread_id();
    Owner { pid, tid }
}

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

pub struct BlockedSignals(u64);

/// An overflow with signals blocked would bypass the program's handler, so this first touches the stack that
/// a slow path needs.
#[inline(always)]
pub fn block_signals() -> BlockedSignals {
    cpu::probe_stack::<1536>();
    BlockedSignals(sys::set_signal_mask(!0))
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        sys::set_signal_mask(self.0);
    }
}

pub struct System;

impl Host for System {
    fn reserve(&self, address: usize, len: usize) -> bool {
        // A kernel that does not know the advice has had the whole file allocated.
        matches!(sys::advise(address, len, sys::Advice::PopulateWrite), Ok(()) | Err(sys::EINVAL))
    }

    fn is_gone(&self, thread: Owner) -> bool {
        sys::probe_thread(thread.pid, thread.tid) == Err(sys::ESRCH)
    }

    fn is_foreign(&self) -> bool {
        process::is_foreign()
    }

    fn wait(&self, word: &AtomicU32, seen: u32, ns: u64) {
        sys::futex_wait(word, seen, ns);
    }

    fn wake(&self, word: &AtomicU32) {
        sys::futex_wake(word);
    }

    fn now(&self) -> Reading {
        process::region().map(process::now).unwrap_or_default()
    }
}
