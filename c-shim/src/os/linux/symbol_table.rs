//! Names for the crash trace, from a module's file. Only system calls are used, so a signal handler may do this.

use core::ffi::CStr;

use tracer_rt::entries::File;
use tracer_rt::log::Entry;

use super::elf::{Symbol, build_id_in};
use super::sys;
use crate::text::Path;

const SHT_SYMTAB: u32 = 2;
const SHT_NOTE: u32 = 7;
const SHT_DYNSYM: u32 = 11;

#[derive(Clone, Copy)]
#[repr(C)]
struct Section {
    name: u32,
    kind: u32,
    flags: u64,
    address: u64,
    offset: usize,
    size: usize,
    link: u32,
    info: u32,
    align: usize,
    entry_size: u64,
}

/// A mapped ELF file.
pub struct SymbolTable(&'static [u8]);

/// The path in a log entry of a file.
pub fn path_of(entry: &Entry) -> Path {
    let mut path = Path::new();
    entry
        .bytes()
        .skip(File::WORDS * 8 + File::decode(entry).build_id_len as usize)
        .for_each(|byte| path.push(&[byte]));
    path
}

impl SymbolTable {
    /// `None` unless the file is still the one that was loaded.
    pub fn open(entry: &Entry, path: &Path) -> Option<SymbolTable> {
        let file = sys::File::open(path.c_str(), sys::READ).ok()?;
        let (status, logged) = (file.status().ok()?, File::decode(entry));
        // SAFETY: a mapping of that length, which lasts until the table is dropped.
        let table = SymbolTable(unsafe {
            core::slice::from_raw_parts(file.map(status.size, false).ok()?, status.size as _)
        });
        let loaded_id = entry.bytes().skip(File::WORDS * 8).take(logged.build_id_len as usize);
        let mut notes = table.sections().filter(|section| section.kind == SHT_NOTE);
        let same = match notes.find_map(|section| build_id_in(table.bytes(section)?, section.align)) {
            Some(id) => loaded_id.eq(id.iter().copied()),
            None => (status.size, status.modified_ns) == (logged.size, logged.modified),
        };
        drop(notes);
        same.then_some(table)
    }

    /// For the plain ELF structures alone.
    fn read<T: Copy>(bytes: &[u8], offset: usize) -> Option<T> {
        // SAFETY: the bytes are there, and any are valid for a structure of integers.
        Some(unsafe { bytes.get(offset..)?.get(..size_of::<T>())?.as_ptr().cast::<T>().read_unaligned() })
    }

    fn sections(&self) -> impl Iterator<Item = Section> {
        let (start, count) =
            (Self::read(self.0, 0x28).unwrap_or(0usize), Self::read(self.0, 0x3c).unwrap_or(0u16));
        (0..usize::from(count)).map_while(move |index| Self::read(self.0, start.checked_add(index * 64)?))
    }

    fn bytes(&self, section: Section) -> Option<&[u8]> {
        self.0.get(section.offset..)?.get(..section.size)
    }

    /// The function that holds `address`, and the offset in it.
    pub fn find(&self, address: usize) -> Option<(&[u8], usize)> {
        self.sections().filter(|section| matches!(section.kind, SHT_SYMTAB | SHT_DYNSYM)).find_map(
            |section| {
                let mut symbols =
                    self.bytes(section)?.chunks_exact(24).filter_map(|bytes| Self::read::<Symbol>(bytes, 0));
                let symbol = symbols.find(|it| {
                    it.info & 0xf == 2 && it.section != 0 && address.wrapping_sub(it.value) < it.size
                })?;
                let strings = self.bytes(self.sections().nth(section.link as usize)?)?;
                let name = CStr::from_bytes_until_nul(strings.get(symbol.name as usize..)?).ok()?;
                Some((name.to_bytes(), address - symbol.value))
            },
        )
    }
}

impl Drop for SymbolTable {
    fn drop(&mut self) {
        sys::free(self.0.as_ptr().cast_mut(), self.0.len());
    }
}
