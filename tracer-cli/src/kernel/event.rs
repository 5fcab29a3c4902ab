//! What the kernel can be asked to report of a program, and what it then reports.
//!
//! The [`super::Observer`] makes these events. The collector sorts them by thread, and puts them among the calls
//! from the rings.
#![allow(dead_code, reason = "a system that has no observer makes and reads none of this")]

use std::path::Path;
use std::sync::Arc;

use tracer_rt::clock::Reading;

use super::{SampledCode, UnwoundSample};
use crate::trace::{Argument, Function, Module, Note, Wait};
use crate::values::Probe;

/// What the user has asked the kernel to report.
#[derive(Clone, Default)]
pub struct ObserverConfig {
    pub probes: Vec<Probe>,
    pub method: Option<Method>,
    /// Why these probes are not patches, unless the user has chosen their method.
    pub why_not_patched: Option<String>,
    /// Whether to report context switches.
    pub switches: bool,
    pub kernel_stacks: bool,
    /// How many samples to take in each second that a thread is on a CPU.
    pub sample_hz: Option<u32>,
    /// Whether to report a process in a container by its own ids, as its rings do.
    pub uses_nested_ids: bool,
}

impl ObserverConfig {
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty() && !self.switches && self.sample_hz.is_none()
    }

    /// The message for a system that lets nothing be observed.
    pub fn refusal(&self, why: &str) -> String {
        let flags = [
            ("--probe", !self.probes.is_empty()),
            ("--sched", self.switches),
            ("--sample", self.sample_hz.is_some()),
        ];
        let given: Vec<_> =
            flags.into_iter().filter(|&(_, is_given)| is_given).map(|(flag, _)| flag).collect();
        let nor_patches = self.why_not_patched.as_ref().map(|why| format!(" (a patch will not do: {why})"));
        format!(
            "nothing can be recorded for {}{}: {why}",
            given.join(" and "),
            nor_patches.unwrap_or_default()
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Method {
    /// Any number of functions, with strings and members, at a small cost; needs no privilege
    Patch,
    /// Any number of probes in files; needs CAP_SYS_ADMIN
    Uprobes,
    /// Four addresses in each process, in any memory; needs no privilege
    Breakpoints,
}

/// The process to observe. The threads and processes that it starts are observed too.
#[derive(Clone, Copy)]
pub enum Tracee<'a> {
    /// The next program that the calling thread starts, which is this file.
    NextExec(&'a Path),
    Process(u32),
}

/// What a probe's frames are named after.
#[derive(Debug)]
pub struct Target {
    /// Unique among the targets of a run.
    pub id: u32,
    /// The file and the address in it, or else the address in memory.
    pub module: Option<Module>,
    pub address: u64,
    pub is_function: bool,
    /// The function's name and source line. Its `place` is not filled in.
    pub description: Function,
}

/// What a probe's hit means. `function` is the address in the process.
#[derive(Clone, Debug)]
pub enum Action {
    /// If it `loops`, the function may also jump back to its first instruction.
    Enter {
        function: u64,
        loops: bool,
        arguments: Vec<Argument>,
    },
    Return {
        function: u64,
        notes: Box<[Option<Note>; 2]>,
    },
    /// It hands its frame over to another function, if the stack pointer is that of its entry.
    TailCall {
        function: u64,
    },
    Instant(Vec<Argument>),
    /// An exception handler begins.
    Catch,
}

#[derive(Clone)]
pub enum EventKind {
    /// The thread is new, and was made by the thread with this id.
    Created(u32),
    Renamed(String),
    /// The thread has called `exec`, and has this name now.
    Exec(String),
    Exit,
    /// The thread has left its CPU, for this reason and within these functions of the kernel, outermost first.
    SwitchOut(Wait, Vec<Arc<str>>),
    SwitchIn,
    /// The thread has woken the one with this id. The waker can be any thread of the system.
    Woke(u32),
    Probe {
        target: Arc<Target>,
        sp: u64,
        action: Action,
    },
    Sample(UnwoundSample<SampledCode>),
    /// Records of any thread may be missing here.
    Lost,
}

#[derive(Clone)]
pub struct Event {
    pub pid: u32,
    pub tid: u32,
    pub time: Reading,
    pub kind: EventKind,
}

/// A message for the user.
pub enum Notice {
    Info(String),
    /// Unlike `Info`, it is also kept in the trace.
    Warning(String),
}

/// What a trace lacks for the time that nobody read the kernel's events.
pub const MISSING_WHEN_UNOBSERVED: &str =
    "probed calls and samples are missing, and waiting shows as running";
