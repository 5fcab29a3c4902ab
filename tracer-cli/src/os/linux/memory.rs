//! Another process's memory, through `/proc`.
#![cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, reason = "only `stack PID` and `attach` use some of it")
)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use tracer_rt::plan::Plain;
use tracer_rt::settings::RINGS_FILE;

use super::denial::memory_denial;
use super::process::mappings;

/// It stays that of the program which ran when it was opened, whatever becomes of the process or its id.
pub struct Memory {
    pid: u32,
    /// Its offsets are addresses. Writing ignores the pages' protection.
    pub file: File,
}

/// False for a process that is on its way out.
pub fn has_memory(pid: u32) -> bool {
    match std::fs::read(format!("/proc/{pid}/statm")) {
        Ok(sizes) => !sizes.starts_with(b"0 "),
        Err(_) => !Path::new("/proc/self").exists(),
    }
}

impl Memory {
    /// It takes the same right as tracing the process does.
    pub fn open(pid: u32) -> io::Result<Memory> {
        Ok(Memory { pid, file: File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))? })
    }

    /// Nothing can be written through it.
    pub fn open_to_read(pid: u32) -> io::Result<Memory> {
        Ok(Memory { pid, file: File::open(format!("/proc/{pid}/mem"))? })
    }

    /// `None` unless the process has a ring file mapped that begins with `preface`: by now, its id may be a
    /// stranger's. The error says why the system refuses, and what to do.
    pub fn open_if_in_run(pid: u32, preface: &[u8; 64]) -> Result<Option<Memory>, String> {
        let open = || {
            let memory = Memory::open(pid)?;
            let is_in_run = mappings(pid)?.iter().any(|mapping| {
                mapping.first_path().ends_with(RINGS_FILE)
                    && memory.read_array(mapping.addresses.start) == Some(*preface)
            });
            Ok(is_in_run.then_some(memory))
        };
        open().or_else(
            |error| if has_memory(pid) { Err(memory_denial(pid, error).to_string()) } else { Ok(None) },
        )
    }

    /// False once the program has ended, or made way for another.
    pub fn is_alive(&self) -> bool {
        !matches!(self.file.read_at(&mut [0], 0), Ok(0))
    }

    pub fn read_all<T: Plain + Default>(&self, address: u64, count: usize) -> io::Result<Vec<T>> {
        let mut items = vec![T::default(); count];
        // SAFETY: the same memory, and the trait promises that any bytes are valid there.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(items.as_mut_ptr().cast(), size_of_val(&items[..])) };
        self.file.read_exact_at(bytes, address)?;
        Ok(items)
    }

    pub fn read<T: Plain + Default>(&self, address: u64) -> io::Result<T> {
        Ok(self.read_all(address, 1)?[0])
    }

    /// `None` unless all of them are mapped.
    pub fn read_array<T: Plain + Default, const N: usize>(&self, address: u64) -> Option<[T; N]> {
        self.read_all(address, N).ok()?.try_into().ok()
    }

    pub fn write<T: Plain>(&self, address: u64, items: &[T]) -> io::Result<()> {
        self.file.write_all_at(T::as_bytes(items), address)
    }

    /// Changes this process's own copy of a page. False if the program has ended.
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
