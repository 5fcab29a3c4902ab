//! Values in the memory of a process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use tracer_rt::plan::Plain;

/// It stays that of the program which ran when it was opened. Writing ignores the pages' protection.
pub struct Memory(File);

impl Memory {
    /// It takes the same right as tracing the process does.
    pub fn open(pid: u32) -> io::Result<Memory> {
        File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).map(Memory)
    }

    /// Nothing can be written through it.
    pub fn open_to_read(pid: u32) -> io::Result<Memory> {
        File::open(format!("/proc/{pid}/mem")).map(Memory)
    }

    pub fn read_all<T: Plain + Default>(&self, address: u64, count: usize) -> io::Result<Vec<T>> {
        let mut items = vec![T::default(); count];
        // SAFETY: the same memory, and the trait promises that any bytes are valid there.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(items.as_mut_ptr().cast(), size_of_val(&items[..])) };
        self.0.read_exact_at(bytes, address)?;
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
        self.0.write_all_at(T::as_bytes(items), address)
    }
}
