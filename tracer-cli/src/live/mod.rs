//! A running process, seen from outside: its code, its threads' stacks, and what each thread waits for.

// Other systems only refuse, so nothing makes these types there.
#![cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), allow(dead_code))]

mod deadlocks;
#[cfg_attr(all(target_os = "linux", target_arch = "x86_64"), path = "linux_x86_64/mod.rs")]
#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), path = "absent.rs")]
mod system;
mod wait;

use std::time::Duration;

pub use system::*;
pub use wait::{Descriptor, Lock, LockKind, Owner, Wait};

use crate::trace::ThreadInfo;

/// Its ids are those that we see, unless they are called its own.
pub struct Process {
    pub pid: u32,
    /// It differs from `pid` in a nested PID namespace.
    pub own_pid: u32,
    pub threads: Vec<Thread>,
    /// In each, every thread waits for the next, and the last for the first.
    pub deadlocks: Vec<Vec<u32>>,
    /// One for each thread that had to be stopped.
    pub pauses: Vec<Duration>,
    pub warnings: Vec<String>,
}

impl Process {
    pub fn thread(&self, tid: u32) -> Option<&Thread> {
        self.threads.iter().find(|thread| thread.info.tid == tid)
    }
}

pub struct Thread {
    pub info: ThreadInfo,
    pub own_tid: u32,
    pub state: State,
    pub wait: Option<Wait>,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Why the last frame is not the thread's first.
    pub ends_early: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum State {
    Running,
    Sleeping,
    Uninterruptible,
    /// By a signal, or by a debugger.
    Stopped,
    Ended,
}

impl State {
    pub fn label(self) -> &'static str {
        match self {
            State::Running => "running",
            State::Sleeping => "sleeping",
            State::Uninterruptible => "uninterruptible",
            State::Stopped => "stopped",
            State::Ended => "ended",
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Without a symbol, it is the module and the offset, or else the address.
    pub name: String,
    pub symbol: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// An address within the instruction that it is running, or calling from.
    pub address: u64,
    /// The module's path, and the address as `nm` prints it.
    pub module: Option<(String, u64)>,
    /// For a function without a symbol, where it starts in that module.
    pub unnamed_start: Option<u64>,
    pub is_inlined: bool,
    /// Unwind tables alone did not lead to it.
    pub is_guess: bool,
}
