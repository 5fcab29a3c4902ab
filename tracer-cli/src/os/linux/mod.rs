//! Linux.

mod containers;
pub mod denial;
mod files;
mod install;
mod jit_files;
mod launch;
mod lttng;
mod memory;
pub mod process;
#[cfg(target_arch = "x86_64")]
pub mod ptrace;
mod seccomp;
mod signals;

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{futex, gettid};
use rustix::time::{ClockId, Timespec, clock_gettime};
use tracer_rt::Host;
use tracer_rt::clock::Reading;
use tracer_rt::liveness::RobustList;
use tracer_rt::pool::Owner;
use tracer_rt::region::Preface;

pub use containers::{CAN_REACH_PROCESS_FILES, code_files, processes_of_run, ring_file_of, root_of};
pub use files::*;
pub use install::{
    install_headers, install_import_library, install_library, install_static_library, plan_folder,
};
pub use jit_files::{jitdump_places, open_jit_file, perf_map_path};
pub use launch::{
    Program, changes_user, exit_status, find_program, hold_next_program, shell, trace_of_process, while_held,
    why_not_joined,
};
pub use lttng::lttng_variables;
pub use memory::{Memory, has_memory};
pub use process::{check_is_process, command_line, is_running, program_of, thread_cpu_ns};
pub use seccomp::trusted_seccomp_filters;
pub use signals::{Signals, refuse_suspension, survive_file_size_limit};

/// Refuses an option on other systems.
pub fn require_linux(_option: &str) -> anyhow::Result<()> {
    Ok(())
}

fn clock(id: ClockId) -> u64 {
    let time = clock_gettime(id);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The clock that traces are timed by.
pub fn monotonic_ns() -> u64 {
    clock(ClockId::Monotonic)
}

pub fn wall_ns() -> u64 {
    clock(ClockId::Realtime)
}

pub fn kernel_setting(name: &str) -> String {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default().trim().to_owned()
}

pub fn host_name() -> String {
    kernel_setting("hostname")
}

pub fn boot_id() -> String {
    kernel_setting("random/boot_id")
}

pub fn pid_namespace() -> u64 {
    std::fs::metadata("/proc/self/ns/pid").map_or(0, |status| std::os::unix::fs::MetadataExt::ino(&status))
}

/// This process's limits on file size and on address space, which a program inherits.
pub fn size_limits() -> [u64; 2] {
    [Resource::Fsize, Resource::As].map(|resource| getrlimit(resource).current.unwrap_or(u64::MAX))
}

/// While this lives, the kernel marks a word that holds [`DeathWatch::tid`] if the thread dies.
pub struct DeathWatch<'a> {
    /// A pointer, so that the watch stays on its thread.
    list: *const RobustList,
    word: &'a AtomicU64,
}

impl<'a> DeathWatch<'a> {
    /// `None` if the thread has no list of robust futexes.
    pub fn of_this_thread(word: &'a AtomicU64) -> Option<DeathWatch<'a>> {
        let (mut list, mut len) = (std::ptr::null::<RobustList>(), 0usize);
        // SAFETY: places for the two results. The list is the C library's, and lasts as long as the thread.
        unsafe {
            libc::syscall(libc::SYS_get_robust_list, 0, &raw mut list, &raw mut len);
            list.as_ref()?.watch(word);
        }
        Some(DeathWatch { list, word })
    }

    pub fn tid(&self) -> u32 {
        gettid().as_raw_pid() as u32
    }
}

impl Drop for DeathWatch<'_> {
    fn drop(&mut self) {
        // SAFETY: the list of this thread.
        unsafe { &*self.list }.forget(self.word);
    }
}

/// This process, as a party to a region.
pub struct System {
    pub foreign: bool,
}

impl System {
    pub fn of(preface: &Preface) -> System {
        System { foreign: pid_namespace() != preface.pid_namespace }
    }

    pub fn sleep_on(&self, word: &AtomicU32, seen: u32, time: Duration) {
        self.wait(word, seen, time.as_nanos() as u64);
    }
}

impl Host for System {
    fn reserve(&self, address: usize, len: usize) -> bool {
        populate(address, len).is_ok()
    }

    fn is_gone(&self, thread: Owner) -> bool {
        // SAFETY: signal 0 is never sent.
        let result = unsafe { libc::syscall(libc::SYS_tgkill, thread.pid, thread.tid, 0) };
        result != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
    }

    fn is_foreign(&self) -> bool {
        self.foreign
    }

    fn wait(&self, word: &AtomicU32, seen: u32, ns: u64) {
        let timeout = Timespec { tv_sec: (ns / 1_000_000_000) as _, tv_nsec: (ns % 1_000_000_000) as _ };
        let _ = futex::wait(word, futex::Flags::empty(), seen, Some(&timeout));
    }

    fn wake(&self, word: &AtomicU32) {
        let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
    }

    fn now(&self) -> Reading {
        let ns = monotonic_ns();
        Reading { ticks: ns, ns }
    }
}
