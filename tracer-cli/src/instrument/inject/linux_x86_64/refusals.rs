//! Why a process cannot be attached to, and what would cure that. All this is found before anything in it changes.

use std::io::{self, ErrorKind};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::seccomp;
use crate::os::ptrace::{self, Thread};
use crate::os::{kernel_setting, process};
use crate::text::printable;

/// The first with `PTRACE_GET_RSEQ_CONFIGURATION`.
const OLDEST_KERNEL: (u32, u32) = (5, 13);
const PRELOADING: &str = "start it with LD_PRELOAD=$(tracer-cli shim), or under `tracer-cli record`";

pub fn check(pid: u32) -> Result<()> {
    check_kernel(&kernel_setting("osrelease"))?;
    let field = |name| process::status_field(pid, name).unwrap_or_default();
    check_has_no_debugger(pid)?;
    ensure!(!field("State").starts_with('Z'), "its main thread has ended; {PRELOADING}");
    ensure!(
        !field("x86_Thread_features").contains("shstk"),
        "it runs with a hardware shadow stack, which lets nobody else direct a thread; {PRELOADING}"
    );
    let clock_offsets = |of: &str| std::fs::read(format!("/proc/{of}/timens_offsets")).ok();
    ensure!(
        clock_offsets(&pid.to_string()).is_none_or(|offsets| Some(offsets) == clock_offsets("self")),
        "its clocks differ from ours; attach from inside its time namespace, with `nsenter --time --target {pid}`"
    );
    Ok(())
}

fn check_kernel(release: &str) -> Result<()> {
    let mut numbers = release.split(['.', '-']).map_while(|number| number.parse().ok());
    ensure!(
        numbers.next().zip(numbers.next()).is_none_or(|version| version >= OLDEST_KERNEL),
        "that takes Linux {}.{}, and this is {release}; {PRELOADING}",
        OLDEST_KERNEL.0,
        OLDEST_KERNEL.1
    );
    Ok(())
}

fn check_has_no_debugger(tid: u32) -> Result<()> {
    let tracer = process::status_field(tid, "TracerPid").and_then(|id| id.parse().ok());
    if let Some(tracer) = tracer.and_then(process::of_thread).filter(|&pid| pid != std::process::id()) {
        let name = process::status(tracer, tracer).map_or("a debugger".into(), |(name, _)| name);
        bail!("{} (process {tracer}) is tracing it, and only one can; detach that first", printable(&name));
    }
    Ok(())
}

/// Explains why the system does not let us trace a thread.
pub fn denial(tid: u32, error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::PermissionDenied => {}
        ErrorKind::NotFound => return anyhow!("it has ended"),
        _ => return anyhow!("ptrace fails: {error}"),
    }
    if let Err(refusal) = check_has_no_debugger(tid) {
        return refusal;
    }
    let (theirs, ours) =
        (|name| process::status_field(tid, name), |name| process::status_field(std::process::id(), name));
    let is_same_user = theirs("Uid") == ours("Uid") && theirs("Gid") == ours("Gid");
    let has_filter = ours("Seccomp").is_some_and(|mode| mode != "0");
    anyhow!(explain_denial(&kernel_setting("yama/ptrace_scope"), is_same_user, has_filter))
}

fn explain_denial(yama_scope: &str, is_same_user: bool, has_filter: bool) -> String {
    match yama_scope {
        "3" => {
            format!("kernel.yama.ptrace_scope is 3, which forbids ptrace until the next boot; {PRELOADING}")
        }
        _ if !is_same_user => {
            "it runs as another user or group; attach as that user, or as root with CAP_SYS_PTRACE".into()
        }
        "1" | "2" => format!(
            "kernel.yama.ptrace_scope is {yama_scope}; attach as root, or run `sudo sysctl kernel.yama.ptrace_scope=0`"
        ),
        _ if has_filter => {
            "a seccomp filter or a security module forbids ptrace here; attach from the host, or start \
                            the container with `--cap-add SYS_PTRACE`"
                .into()
        }
        _ => {
            "it has changed user or made itself undumpable, or a security module protects it; attach as root"
                .into()
        }
    }
}

/// Each thread that has a filter is stopped for a moment, by itself.
pub fn check_seccomp(pid: u32) -> Result<()> {
    for tid in process::threads(pid) {
        if process::status_field(tid, "Seccomp").is_none_or(|mode| mode == "0") {
            continue;
        }
        let Some(thread) = ptrace::unless_gone(Thread::seize(tid)).map_err(|error| denial(tid, error))?
        else {
            continue;
        };
        let filters = ptrace::unless_gone(thread.wait().and_then(|_| thread.seccomp_filters())).ok().with_context(|| {
            format!(
                "it has a seccomp filter, which may kill it for a system call of ours, and only root outside any \
                 container can read that; attach as root on the host, or {PRELOADING}"
            )
        })?;
        let calls = seccomp::harmful_calls(&filters.unwrap_or_default());
        if !calls.is_empty() {
            bail!(
                "its seccomp filter may kill it for calling {}; allow those, or make them fail instead",
                calls.join(", ")
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_refused_by_its_release() {
        for release in ["5.13.0", "6.1.0-18-amd64", "10.0-rc1", ""] {
            assert!(check_kernel(release).is_ok(), "{release}");
        }
        for release in ["5.4.0-150-generic", "4.18.0-513.el8.x86_64"] {
            assert!(check_kernel(release).unwrap_err().to_string().contains("takes Linux 5.13"));
        }
    }

    #[test]
    fn a_denial_is_put_down_to_its_first_cause() {
        assert!(explain_denial("3", false, true).contains("until the next boot"));
        assert!(explain_denial("1", false, false).contains("another user"));
        assert!(explain_denial("1", true, true).contains("sysctl kernel.yama.ptrace_scope=0"));
        assert!(explain_denial("0", true, true).contains("--cap-add SYS_PTRACE"));
        assert!(explain_denial("", true, false).contains("undumpable"));
    }
}
