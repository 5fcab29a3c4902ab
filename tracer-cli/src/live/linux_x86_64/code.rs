//! The files whose code a process has mapped, and the stacks of its threads while those stand still.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::binary::unwinder::{self, Backtrace, Registers, Stack, Step, Unwinder};
use crate::binary::{Image, ObjectFile, Search};
use crate::os::process::{self, Mapping};
use crate::os::{Memory, ptrace};
use crate::trace::Module;

const PAGE_BYTES: u64 = 4096;

pub struct CodeFile {
    pub module: Module,
    pub image: Arc<Image>,
    unwinder: RefCell<Unwinder>,
}

/// A mapping of code, and what is added to its file's addresses there.
pub struct Loaded<'a> {
    pub addresses: &'a Range<u64>,
    pub bias: u64,
    pub file: &'a CodeFile,
}

pub struct Code {
    pid: u32,
    search: Search,
    /// All of the process's, as of the last [`Code::refresh`].
    pub mappings: Vec<Mapping>,
    code: Vec<Mapping>,
    /// By inode and path. `None` cannot be read, or is no binary.
    files: FxHashMap<(u64, Box<Path>), Option<CodeFile>>,
}

fn key(mapping: &Mapping) -> (u64, Box<Path>) {
    (mapping.file.as_ref().map_or(0, |&(_, inode)| inode), mapping.path.as_path().into())
}

fn open(pid: u32, mapping: &Mapping, search: &Search) -> Option<(Module, Image)> {
    let path = mapping.first_path();
    let object = if path == Path::new(process::VDSO) {
        ObjectFile::vdso()?
    } else {
        mapping.paths_to_inode(pid, key(mapping).0).find_map(|place| ObjectFile::open(&place).ok())?
    };
    let module = Module { path: path.as_os_str().as_encoded_bytes().into(), ..object.module() };
    let image = Image::new(object, &module, search);
    // This reads its tables, which must not be left until the process has been stopped.
    image.parts();
    Some((module, image))
}

impl Code {
    pub fn new(pid: u32, search: &Search) -> std::io::Result<Code> {
        let (mappings, code, files) = Default::default();
        let mut new = Code { pid, search: search.clone(), mappings, code, files };
        new.refresh().map(|()| new)
    }

    pub fn refresh(&mut self) -> std::io::Result<()> {
        self.mappings = process::mappings(self.pid)?;
        self.code = process::code_mappings(&self.mappings);
        let has_file =
            |mapping: &&Mapping| mapping.file.is_some() || mapping.path == Path::new(process::VDSO);
        let keyed = self.code.iter().filter(has_file).map(|mapping| (key(mapping), mapping));
        let new: FxHashMap<_, _> = keyed.filter(|(key, _)| !self.files.contains_key(key)).collect();
        if new.is_empty() {
            return Ok(());
        }
        let (pid, search) = (self.pid, &self.search);
        let opened: Vec<_> =
            new.into_par_iter().map(|(key, mapping)| (key, open(pid, mapping, search))).collect();
        for (key, found) in opened {
            let file = found.map(|(module, image)| {
                let image = Arc::new(image);
                CodeFile { module, unwinder: Unwinder::new(image.clone()).into(), image }
            });
            self.files.insert(key, file);
        }
        Ok(())
    }

    fn loaded<'a>(&'a self, mapping: &'a Mapping) -> Option<Loaded<'a>> {
        let file = self.files.get(&key(mapping))?.as_ref()?;
        Some(Loaded {
            addresses: &mapping.addresses,
            bias: file.image.bias(&mapping.addresses, mapping.offset)?,
            file,
        })
    }

    pub fn all(&self) -> impl Iterator<Item = Loaded<'_>> {
        self.code.iter().filter_map(|mapping| self.loaded(mapping))
    }

    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let mapping = self.code.get(self.code.partition_point(|mapping| mapping.addresses.end <= address))?;
        mapping.addresses.contains(&address).then_some(mapping)
    }

    pub fn at(&self, address: u64) -> Option<Loaded<'_>> {
        self.loaded(self.mapping_at(address)?)
    }

    /// The module that has `address` among its code or its variables.
    pub fn module_around(&self, address: u64) -> Option<Loaded<'_>> {
        self.all().find(|loaded| loaded.file.image.segment(address.wrapping_sub(loaded.bias)).is_some())
    }

    /// The mappings of code whose files cannot be read.
    pub fn unreadable(&self) -> impl Iterator<Item = &Mapping> {
        self.code.iter().filter(|mapping| matches!(self.files.get(&key(mapping)), Some(None)))
    }

    pub fn unwind(&self, registers: &ptrace::Registers, memory: &Memory) -> Backtrace {
        let r = registers;
        let in_order = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13,
            r.r14, r.r15, r.rip,
        ];
        self.unwind_from(Registers(in_order.map(Some)), memory)
    }

    /// It ends at the first frame that needs a register which is not known.
    pub fn unwind_from(&self, registers: Registers, memory: &Memory) -> Backtrace {
        let stack = LiveStack { memory, pages: RefCell::default() };
        unwinder::unwind(registers, |address, registers| {
            Some(match self.loaded(self.mapping_at(address)?) {
                Some(Loaded { bias, file, .. }) => {
                    file.unwinder.borrow_mut().step(address.wrapping_sub(bias), registers, &stack)
                }
                None => Step::by_frame_pointer(registers, &stack),
            })
        })
    }
}

/// Wherever a stopped thread has frames, which can be on more than one stack.
struct LiveStack<'a> {
    memory: &'a Memory,
    pages: RefCell<FxHashMap<u64, Vec<u64>>>,
}

impl Stack for LiveStack<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(8) {
            return self.memory.read(address).ok();
        }
        let (start, mut pages) = (address - address % PAGE_BYTES, self.pages.borrow_mut());
        let read = || self.memory.read_all(start, PAGE_BYTES as usize / 8).unwrap_or_default();
        pages.entry(start).or_insert_with(read).get((address - start) as usize / 8).copied()
    }

    /// What an epilogue has popped is still in the red zone.
    fn has_dropped(&self, _: u64) -> bool {
        false
    }
}
