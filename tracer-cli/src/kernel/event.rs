//! What the kernel can be asked to report of a program, and what it then reports.
//!
//! The [`super::Observer`] makes these events. The collector sorts them by thread, and puts them among the calls
//! from the rings.
#![allow(dead_code, reason = "a system that has no observer makes and reads none of this")]

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracer_rt::clock::Reading;

use super::{SampledCode, UnwoundSample};
use crate::text;
use crate::trace::{Argument, Function, Module, Value, Wait};

/// What the user has asked the kernel to report.
#[derive(Clone, Default)]
pub struct ObserverConfig {
    pub probes: Vec<Spec>,
    pub method: Option<Method>,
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
        format!("nothing can be recorded for {}: {why}", given.join(" and "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Method {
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

/// Where a probe is wanted.
#[derive(Clone, Debug, PartialEq)]
pub enum Spec {
    Function(String),
    /// The address is as `nm` prints it.
    InFile(PathBuf, u64),
    Address(u64),
}

impl std::str::FromStr for Spec {
    type Err = String;

    fn from_str(spec: &str) -> Result<Spec, String> {
        let address = |digits: &str| {
            let valid = Some(digits).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
            valid
                .and_then(|digits| u64::from_str_radix(digits, 16).ok())
                .ok_or("an address is 0x and up to 16 hexadecimal digits")
        };
        match (spec.strip_prefix("0x"), spec.rsplit_once("+0x")) {
            (_, Some((file, digits))) if !file.is_empty() => Ok(Spec::InFile(file.into(), address(digits)?)),
            (Some(digits), _) => Ok(Spec::Address(address(digits)?)),
            _ if spec.chars().next().is_none_or(|first| first.is_ascii_digit() || first == '+') => {
                Err("give a function's name, FILE+0xADDRESS or 0xADDRESS".into())
            }
            _ => Ok(Spec::Function(spec.into())),
        }
    }
}

/// Safe to print, and to paste into a shell.
impl std::fmt::Display for Spec {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Spec::Function(name) => out.write_str(&text::shell_word(name)),
            Spec::InFile(file, address) => write!(out, "{}+{address:#x}", text::quoted(file)),
            Spec::Address(address) => write!(out, "{address:#x}"),
        }
    }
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
        result: Option<Value>,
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

#[cfg(test)]
#[test]
fn a_spec_is_a_name_or_an_address() {
    let spec = |text: &str| text.parse::<Spec>();
    assert_eq!(spec("Box::operator+"), Ok(Spec::Function("Box::operator+".into())));
    assert_eq!(spec("lib/libstdc++.so.6+0x1a0"), Ok(Spec::InFile("lib/libstdc++.so.6".into(), 0x1a0)));
    assert_eq!(spec("0x7F00"), Ok(Spec::Address(0x7f00)));
    for bad in ["", "0x", "0x+1", "0xg", "4096", "+0x10", "a+0x", "0x10000000000000000"] {
        assert!(spec(bad).is_err(), "{bad}");
    }
}

/// What a trace lacks for the time that nobody read the kernel's events.
pub const MISSING_WHEN_UNOBSERVED: &str =
    "probed calls and samples are missing, and waiting shows as running";
