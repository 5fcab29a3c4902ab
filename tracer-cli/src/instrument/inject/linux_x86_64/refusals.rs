//! Why a process cannot be attached to, and what would cure that. All this is found before anything in it changes.

use anyhow::{Context, Result, bail, ensure};

use super::seccomp;
use crate::os::denial::{PRELOADING, check_has_no_debugger, denial};
use crate::os::ptrace::{self, Thread};
use crate::os::{kernel_setting, process};

/// The first with `PTRACE_GET_RSEQ_CONFIGURATION`.
const OLDEST_KERNEL: (u32, u32) = (5, 13);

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

/// Each thread that has a filter is stopped for a moment, by itself. Returns the number of filters that the threads have
/// at most, or 0 if any may harm them for reading their memory.
pub fn check_seccomp(pid: u32) -> Result<u32> {
    let (mut most, mut may_read) = (0, true);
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
        let filters = filters.unwrap_or_default();
        (most, may_read) = (most.max(filters.len() as u32), may_read && seccomp::may_read_memory(&filters));
        let calls = seccomp::harmful_calls(&filters);
        if !calls.is_empty() {
            bail!(
                "its seccomp filter may kill it for calling {}; allow those, or make them fail instead",
                calls.join(", ")
            );
        }
    }
    Ok(if may_read { most } else { 0 })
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
}
