//! Windows.

mod files;
mod install;
mod launch;
mod linux_only;
mod signals;

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use tracer_rt::clock::Reading;
use tracer_rt::pool::Owner;
use tracer_rt::region::Preface;
use tracer_rt::{Host, os as shared};

pub use files::*;
pub use install::{install_headers, install_import_library, install_library};
pub use launch::{Program, exit_status, find_program, shell, why_not_joined};
pub use linux_only::*;
pub use shared::{monotonic_ns, wall_ns};
pub use signals::Signals;

/// There is no such limit here.
pub fn survive_file_size_limit() {}

/// A console cannot suspend a process.
pub fn refuse_suspension() {}

pub fn host_name() -> String {
    std::env::var("COMPUTERNAME").unwrap_or_default()
}

/// The machine, and when it started by a clock that is never set.
pub fn boot_id() -> String {
    #[link(name = "ntdll", kind = "raw-dylib")]
    unsafe extern "system" {
        fn NtQuerySystemInformation(class: u32, out: &mut [i64; 6], len: u32, used: usize) -> i32;
    }
    let (time_of_day, mut fields) = (3, [0; 6]);
    // SAFETY: a `SYSTEM_TIMEOFDAY_INFORMATION`, of that length.
    unsafe { NtQuerySystemInformation(time_of_day, &mut fields, 48, 0) };
    let [boot_time, _, _, _, clock_changes, _] = fields;
    format!("{} {}", host_name(), boot_time.wrapping_sub(clock_changes))
}

pub fn pid_namespace() -> u64 {
    0
}

pub fn size_limits() -> [u64; 2] {
    [u64::MAX; 2]
}

/// The system marks nothing when a thread dies, so others ask after this process by its id.
pub struct DeathWatch<'a>(std::convert::Infallible, std::marker::PhantomData<&'a ()>);

impl<'a> DeathWatch<'a> {
    pub fn of_this_thread(_: &'a std::sync::atomic::AtomicU64) -> Option<DeathWatch<'a>> {
        None
    }

    pub fn tid(&self) -> u32 {
        match self.0 {}
    }
}

/// This process, as a party to a region.
pub struct System {
    pub foreign: bool,
    run_id: u64,
}

impl System {
    pub fn of(preface: &Preface) -> System {
        System { foreign: preface.pid_namespace != 0, run_id: preface.run_id }
    }

    pub fn sleep_on(&self, word: &AtomicU32, seen: u32, time: Duration) {
        self.wait(word, seen, time.as_nanos() as u64);
    }
}

impl Host for System {
    fn reserve(&self, _: usize, _: usize) -> bool {
        true
    }

    fn is_gone(&self, thread: Owner) -> bool {
        shared::is_gone(thread)
    }

    fn is_foreign(&self) -> bool {
        self.foreign
    }

    fn wait(&self, word: &AtomicU32, seen: u32, ns: u64) {
        shared::wait(self.run_id, word, seen, ns);
    }

    fn wake(&self, word: &AtomicU32) {
        shared::wake(self.run_id, word);
    }

    fn now(&self) -> Reading {
        let ns = monotonic_ns();
        Reading { ticks: ns, ns }
    }
}
