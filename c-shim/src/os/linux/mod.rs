//! Linux, with glibc or musl.

mod backtrace;
#[cfg_attr(target_arch = "x86", allow(dead_code, reason = "only locks use some of it"))]
mod c_library;
mod clock;
mod crash;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only patching uses some of it"))]
mod elf;
mod elf_class;
pub mod environment;
mod exec;
mod fault_handlers;
mod files;
#[cfg_attr(not(target_arch = "x86_64"), path = "injected/absent.rs")]
pub mod injected;
mod jit;
mod jump_buffer;
mod lifecycle;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only injection uses some of it"))]
mod link_map;
mod liveness;
mod loading;
#[cfg_attr(target_arch = "x86", path = "locks/absent.rs")]
pub mod locks;
mod lttng;
mod modules;
mod new_threads;
mod paging;
#[cfg_attr(not(target_arch = "x86_64"), path = "patching/absent.rs")]
pub mod patching;
pub mod probing;
mod real;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only locks and injection use it"))]
mod rebinding;
mod symbol_table;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only patching uses some of it"))]
pub mod sys;
mod untraced;
mod wrappers;

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use tracer_rt::Host;
use tracer_rt::clock::Reading;
use tracer_rt::pool::Owner;

use super::{complain, say};
use crate::{cpu, process};

pub use c_library::is_privileged;
pub use clock::{counter_is_trusted, monotonic_ns, read_clocks, wall_ns};
pub use files::{lock_parent, make_absolute, size_rings};
pub use jit::{begin_process, is_only_for_stack_maps};
pub use lifecycle::{PerThread, begin_thread, watch_process};
pub use liveness::DeathWatch;
pub use loading::is_loading;
pub use lttng::forward_to_lttng;
pub use modules::{check_module, scan_modules};
pub use paging::{Anchor, map_region, unmap};
pub use sys::{free, thread_name};
pub use wrappers::context_resumed;

/// Finds what is needed whether or not this process gets traced.
pub fn prepare() {
    find_functions();
    c_library::on_fork(jit::before_fork, Some(jit::after_fork), jit::after_fork);
    jit::prepare();
}

fn find_functions() {
    real::find_all();
    // SAFETY: it is the C library's own.
    real::UNDERSCORE_SETJMP.at_start().inspect(|&setjmp| unsafe { jump_buffer::learn(setjmp) });
    find_vdso();
    elf::find_object_finder();
}

/// Whether another copy of this library comes first, as when a program that links one is started with another.
pub fn is_spare_copy() -> bool {
    let is_copy = |module: &elf::Module| real::is_us(module) || module.lookup(b"tracer_shim_mark").is_some();
    elf::find_module(|module| is_copy(module).then(|| !real::is_us(module))) == Some(true)
}

pub fn allocate(len: usize) -> Option<*mut u8> {
    // Huge pages would turn a few touched bytes into megabytes.
    sys::allocate(len).inspect(|memory| _ = sys::advise(memory.addr(), len, sys::Advice::NoHugePages))
}

pub fn current_thread() -> Owner {
    let (pid, tid) = sys::process_and_thread_id();
    Owner { pid, tid }
}

pub fn pid_namespace() -> u64 {
    sys::status(c"/proc/self/ns/pid").map_or(0, |status| status.inode)
}

/// The signal mask, and the thread's `in_shim`, as they were before.
pub struct BlockedSignals(u64, u32);

/// An overflow with signals blocked would bypass the program's handler, so this first touches the stack that
/// a slow path needs.
#[inline(always)]
pub fn block_signals() -> BlockedSignals {
    cpu::probe_stack::<1536>();
    let (mask, in_shim) = (sys::set_signal_mask(!0), &cpu::local().in_shim);
    let blocked = BlockedSignals(mask, in_shim.load(Relaxed));
    in_shim.store(1, Relaxed);
    blocked
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        cpu::local().in_shim.store(self.1, Relaxed);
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

    fn pid_namespace(&self) -> u32 {
        process::pid_namespace()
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

fn find_vdso() {
    let lookup = |name| elf::find_module(|module| module.lookup(name)).unwrap_or(0);
    clock::FAST_CLOCK.store(lookup(cpu::linux::VDSO_CLOCK_GETTIME), Relaxed);
    #[cfg(target_arch = "x86")]
    cpu::linux::KERNEL_ENTRY.store(lookup(b"__kernel_vsyscall"), Relaxed);
}
