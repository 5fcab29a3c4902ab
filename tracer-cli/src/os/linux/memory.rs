//! Another process's memory, through `/proc`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use tracer_rt::settings::RINGS_FILE;

use super::process::mappings;

/// It stays that of the program which ran when it was opened, whatever becomes of the process or its id.
pub struct Memory {
    pid: u32,
    file: File,
}

/// False for a process that is on its way out.
pub fn has_memory(pid: u32) -> bool {
    match std::fs::read(format!("/proc/{pid}/statm")) {
        Ok(sizes) => !sizes.starts_with(b"0 "),
        Err(_) => !Path::new("/proc/self").exists(),
    }
}

fn explain(error: &io::Error) -> String {
    match super::kernel_setting("yama/ptrace_scope").as_str() {
        _ if error.kind() != ErrorKind::PermissionDenied => format!("/proc/PID/mem cannot be opened: {error}"),
        scope @ ("2" | "3") => {
            format!("kernel.yama.ptrace_scope is {scope}; `sysctl kernel.yama.ptrace_scope=1` allows it, unless it is 3")
        }
        "1" => "the system denies access to a process that has changed user, made itself undumpable or, as \
                kernel.yama.ptrace_scope is 1, left its parent; record with CAP_SYS_PTRACE, as root does"
            .into(),
        _ => "the system denies access to a process that has changed user or made itself undumpable; record with \
              CAP_SYS_PTRACE, as root does"
            .into(),
    }
}

impl Memory {
    /// `None` unless the process has a ring file mapped that begins with `preface`: by now, its id may be a
    /// stranger's. The error says why the system refuses, and what to do.
    pub fn open(pid: u32, preface: &[u8; 64]) -> Result<Option<Memory>, String> {
        let open = || {
            let memory = Memory {
                pid,
                file: File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))?,
            };
            let is_ours = mappings(pid)?.iter().any(|mapping| {
                let mut start = [0; 64];
                mapping.first_path().ends_with(RINGS_FILE)
                    && memory.read(mapping.addresses.start, &mut start)
                    && start == *preface
            });
            io::Result::Ok(is_ours.then_some(memory))
        };
        open().or_else(|error| if has_memory(pid) { Err(explain(&error)) } else { Ok(None) })
    }

    /// False once the program has ended, or made way for another.
    pub fn is_alive(&self) -> bool {
        !matches!(self.file.read_at(&mut [0], 0), Ok(0))
    }

    /// False if some of it is not there.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.file.read_exact_at(bytes, address).is_ok()
    }

    /// Changes this process's own copy of a page, whatever its protection. False if the program has ended.
    pub fn write_code(&self, address: u64, byte: u8) -> Result<bool, String> {
        self.file.write_at(&[byte], address).map(|written| written == 1).map_err(|error| {
            format!(
                "the kernel refuses to write to code ({error}), as it does with proc_mem.force_override=never"
            )
        })
    }

    pub fn is_mapped_from(&self, address: u64, path: &Path) -> bool {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        mappings(self.pid)
            .is_ok_and(|all| all.iter().any(|it| it.addresses.contains(&address) && it.first_path() == path))
    }
}
