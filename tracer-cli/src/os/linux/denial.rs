//! Why the system does not let us trace a process or read its memory, and what would cure that.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86-64 has uses for ptrace"))]

use std::io::{self, ErrorKind};

use anyhow::{Result, anyhow, bail};

use super::{kernel_setting, process};
use crate::text::printable;

pub const PRELOADING: &str = "start it with LD_PRELOAD=$(tracer-cli shim), or under `tracer-cli record`";

pub fn check_has_no_debugger(tid: u32) -> Result<()> {
    let tracer = process::status_field(tid, "TracerPid").and_then(|id| id.parse().ok());
    if let Some(tracer) = tracer.and_then(process::of_thread).filter(|&pid| pid != std::process::id()) {
        let name = process::status(tracer, tracer).map_or("a debugger".into(), |(name, _)| name);
        bail!("{} (process {tracer}) is tracing it, and only one can; detach that first", printable(&name));
    }
    Ok(())
}

/// Explains why the system does not let us trace a thread.
pub fn denial(tid: u32, error: io::Error) -> anyhow::Error {
    if error.kind() == ErrorKind::PermissionDenied
        && let Err(refusal) = check_has_no_debugger(tid)
    {
        return refusal;
    }
    let has_filter = process::status_field(std::process::id(), "Seccomp").is_some_and(|mode| mode != "0");
    explain(tid, error, has_filter)
}

/// Explains why it does not let us at a thread's memory, which neither a debugger nor a seccomp filter prevents.
pub fn memory_denial(tid: u32, error: io::Error) -> anyhow::Error {
    explain(tid, error, false)
}

fn explain(tid: u32, error: io::Error, has_filter: bool) -> anyhow::Error {
    let (theirs, ours) =
        (|name| process::status_field(tid, name), |name| process::status_field(std::process::id(), name));
    let is_same_user = theirs("Uid") == ours("Uid") && theirs("Gid") == ours("Gid");
    match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!(explain_denial(&kernel_setting("yama/ptrace_scope"), is_same_user, has_filter))
        }
        ErrorKind::NotFound => anyhow!("it has ended"),
        _ => anyhow!("the system refuses access to it: {error}"),
    }
}

fn explain_denial(yama_scope: &str, is_same_user: bool, has_filter: bool) -> String {
    match yama_scope {
        "3" => {
            format!("kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot; to record it, {PRELOADING}")
        }
        _ if !is_same_user => {
            "it runs as another user or group; try as that user, or as root with CAP_SYS_PTRACE".into()
        }
        "1" | "2" => format!(
            "kernel.yama.ptrace_scope is {yama_scope}; try as root with CAP_SYS_PTRACE, or run `sudo sysctl kernel.yama.ptrace_scope=0`"
        ),
        _ if has_filter => {
            "a seccomp filter or a security module forbids ptrace here; try from the host, or start \
                            the container with `--cap-add SYS_PTRACE`"
                .into()
        }
        _ => "it has changed user or made itself undumpable, or a security module protects it; try as root with CAP_SYS_PTRACE"
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_put_down_to_its_first_cause() {
        assert!(explain_denial("3", false, true).contains("until the next boot"));
        assert!(explain_denial("1", false, false).contains("another user"));
        assert!(explain_denial("1", true, true).contains("sysctl kernel.yama.ptrace_scope=0"));
        assert!(explain_denial("0", true, true).contains("--cap-add SYS_PTRACE"));
        assert!(explain_denial("", true, false).contains("undumpable"));
    }
}
