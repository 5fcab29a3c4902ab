//! Linux.

mod containers;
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
    Program, exit_status, find_program, hold_next_program, shell, trace_of_process, while_held,
    why_not_joined, why_not_preloaded,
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

fn clock(id: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: a place for the result.
    unsafe { libc::clock_gettime(id, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The clock that traces are timed by.
pub fn monotonic_ns() -> u64 {
    clock(libc::CLOCK_MONOTONIC)
}

pub fn wall_ns() -> u64 {
    clock(libc::CLOCK_REALTIME)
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
    [libc::RLIMIT_FSIZE, libc::RLIMIT_AS].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: u64::MAX, rlim_max: u64::MAX };
        // SAFETY: a place for the result.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur
    })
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
        // SAFETY: it takes no arguments.
        unsafe { libc::syscall(libc::SYS_gettid) as u32 }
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
        let timeout =
            libc::timespec { tv_sec: (ns / 1_000_000_000) as _, tv_nsec: (ns % 1_000_000_000) as _ };
        // SAFETY: a live word and a timeout.
        unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, seen, &timeout) };
    }

    fn wake(&self, word: &AtomicU32) {
        // SAFETY: a live word.
        unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
    }

    fn now(&self) -> Reading {
        let ns = monotonic_ns();
        Reading { ticks: ns, ns }
    }
}
