//! Starting the traced program, and learning about running ones.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, WaitId, WaitIdOptions, getgid, getuid, waitid};
use tracer_rt::settings::RINGS_FILE;

use super::process;
use super::signals::{Signals, restore_ignored};
use crate::os::Outcome;
use crate::text::quoted;

/// The file that a shell would run for `name`.
pub fn find_program(name: &OsStr) -> io::Result<PathBuf> {
    let check = |path: PathBuf| match path.metadata()? {
        status if status.is_file() && status.mode() & 0o111 != 0 => Ok(path),
        _ => Err(io::Error::new(ErrorKind::PermissionDenied, "it is not an executable file")),
    };
    if name.as_bytes().contains(&b'/') {
        return check(name.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&folders).find_map(|folder| check(folder.join(name)).ok()).ok_or_else(|| {
        let local = Path::new(".").join(name);
        let hint =
            if local.is_file() { format!("; did you mean {}?", quoted(&local)) } else { String::new() };
        io::Error::new(ErrorKind::NotFound, format!("it is not on PATH{hint}"))
    })
}

/// A command line for the system's shell. It is out of reach of Ctrl-C, so that it can take the end of a trace.
pub fn shell(line: &OsStr) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(line).stdout(io::stderr());
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_IGN);
            Ok(())
        })
    };
    command
}

static HOLDS_NEXT_PROGRAM: AtomicBool = AtomicBool::new(false);

/// Has the next program stop before its first instruction, where the system allows it.
pub fn hold_next_program(holds: bool) {
    // SAFETY: only reads the mask, into a structure for which zero is valid.
    let blocks_sigtrap = unsafe {
        let mut blocked = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        libc::sigismember(&blocked, libc::SIGTRAP) == 1
    };
    HOLDS_NEXT_PROGRAM.store(holds && !blocks_sigtrap, Relaxed);
}

/// Runs `action`, with the program stopped if it is held, and lets it go for good.
pub fn while_held(pid: u32, action: impl FnOnce()) {
    let is_held = process::status_field(pid, "TracerPid") == Some(std::process::id().to_string());
    if let Some(child) = Pid::from_raw(pid as i32).filter(|_| is_held) {
        // An end is left to be waited for.
        let _ = waitid(
            WaitId::Pid(child),
            WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
        );
    }
    action();
    if is_held {
        // SAFETY: it takes no pointers. Signal 0 drops the SIGTRAP of the `exec`.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, pid, 0usize, 0usize) };
    }
}

pub struct Program(Child);

impl Program {
    pub fn start(
        arguments: &[OsString],
        library: &Path,
        variables: &[(&str, Option<OsString>)],
    ) -> io::Result<Program> {
        let mut command = Command::new(&arguments[0]);
        let mut preload = OsString::from(library);
        if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
            // Theirs stay first, as a sanitizer's runtime insists.
            preload = [others, preload].join(OsStr::new(":"));
        }
        command.args(&arguments[1..]).env("LD_PRELOAD", preload);
        for (name, value) in variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // SAFETY: it only calls `signal` and `ptrace`, which may be done between `fork` and `exec`.
        unsafe {
            command.pre_exec(|| {
                restore_ignored();
                if HOLDS_NEXT_PROGRAM.load(Relaxed) {
                    libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize);
                }
                Ok(())
            })
        };
        let child = command.spawn()?;
        Signals::forward_to(child.id());
        Ok(Program(child))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// How it ended, if it has.
    pub fn outcome(&mut self) -> io::Result<Option<Outcome>> {
        // The child is left to be waited for.
        let only_look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        if matches!(waitid(WaitId::Pid(Pid::from_child(&self.0)), only_look), Ok(None)) {
            return Ok(None);
        }
        Signals::forward_to(0);
        let main_thread = main_thread_took_fault(self.pid());
        let status = self.0.wait()?;
        Ok(Some(match status.signal() {
            Some(signal) => Outcome::Killed { signal: signal as u32, main_thread },
            None => Outcome::Exited(status.code().unwrap_or(1)),
        }))
    }
}

/// The kernel flags the thread that sets out to dump core, even if no core is written. Until the process has
/// been waited for, its main thread's flags can be read.
fn main_thread_took_fault(pid: u32) -> Option<bool> {
    const PF_DUMPCORE: u64 = 0x200;
    const FLAGS: usize = 9;
    let flags = process::stat_field(pid, FLAGS)?;
    (flags & PF_DUMPCORE != 0).then_some(true)
}

/// The status that a shell would give for this outcome.
pub fn exit_status(outcome: Outcome) -> i32 {
    match outcome {
        Outcome::Exited(code) => code,
        Outcome::Killed { signal, .. } => 128 + signal as i32,
    }
}

/// Why the shim did not start in a program whose file gives no reason.
pub fn why_not_joined(program: &Path) -> String {
    format!(
        "the shim did not start in {}: the loader ignored LD_PRELOAD, as it does for a program with file \
         capabilities or a path with a space, or the program could not be loaded",
        quoted(program)
    )
}

/// Whether it would run as another user or group.
pub fn changes_user(program: &Path) -> bool {
    program.metadata().is_ok_and(|status| {
        let changes_user = status.mode() & libc::S_ISUID != 0 && status.uid() != getuid().as_raw();
        let changes_group = status.mode() & libc::S_ISGID != 0 && status.gid() != getgid().as_raw();
        status.is_file() && (changes_user || changes_group)
    })
}

/// The trace that a running process writes to.
pub fn trace_of_process(pid: u32) -> Result<PathBuf> {
    let mappings =
        process::mappings(pid).with_context(|| format!("cannot look into process {pid}; run as its user"))?;
    let mut traces =
        mappings.into_iter().map(|mapping| mapping.path).filter(|path| path.ends_with(RINGS_FILE));
    let Some(rings) = traces.next() else {
        bail!(
            "process {pid} does not have the shim, or its trace is gone; say what to record with --patch, --library-calls, --sample or --probe"
        );
    };
    let trace = rings.parent().unwrap_or(&rings);
    // In a container, the path is as that process sees it.
    let inside = super::root_of(pid).join(trace.strip_prefix("/").unwrap_or(trace));
    Ok(if rings.exists() { trace.to_owned() } else { inside })
}
