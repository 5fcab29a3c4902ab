//! An executable, library or debug file, mapped into memory.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use memmap2::Mmap;
use object::{Object, ObjectSection};

use super::pe::Pe;
use crate::trace::Module;

/// MiniDebugInfo only holds symbols, so one that expands to more than this is damaged.
const MAX_MINI_DEBUG_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct ObjectFile {
    pub path: PathBuf,
    pub bytes: Arc<Mmap>,
    pub modified_ns: u64,
}

impl ObjectFile {
    pub fn open(path: &Path) -> io::Result<ObjectFile> {
        // Opening a pipe would wait for its writer.
        if !path.metadata()?.is_file() {
            return Err(not_an_object());
        }
        ObjectFile::map(&File::open(path)?, path)
    }

    pub fn map(file: &File, path: &Path) -> io::Result<ObjectFile> {
        // SAFETY: linkers replace a binary and do not rewrite it. If something does, we read wrong bytes as
        // a debugger would, through parsers that check them.
        let bytes = unsafe { Mmap::map(file) }?;
        object::File::parse(&*bytes).map_err(|_| not_an_object())?;
        let modified = file.metadata()?.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(ObjectFile {
            path: path.to_owned(),
            bytes: Arc::new(bytes),
            modified_ns: modified.as_nanos() as u64,
        })
    }

    /// Keeps what `source` gives in a temporary file that has no name.
    pub fn copy(source: &mut impl Read, path: &Path) -> io::Result<ObjectFile> {
        let mut copy = tempfile::tempfile()?;
        io::copy(source, &mut copy)?;
        ObjectFile::map(&copy, path)
    }

    /// The kernel gives all 64-bit processes the same one, and it is in no file.
    #[cfg(target_os = "linux")]
    pub fn vdso() -> Option<ObjectFile> {
        use crate::os::process::{self, VDSO};
        use std::io::{Seek, SeekFrom};
        let mappings = process::mappings(std::process::id()).ok()?;
        let addresses = &mappings.iter().find(|mapping| mapping.path == Path::new(VDSO))?.addresses;
        let mut memory = crate::os::Memory::open_to_read(std::process::id()).ok()?.file;
        memory.seek(SeekFrom::Start(addresses.start)).ok()?;
        ObjectFile::copy(&mut memory.take(addresses.end - addresses.start), Path::new(VDSO)).ok()
    }

    /// The symbols that Fedora, Android and others leave in a stripped file, as a compressed file of their own.
    pub fn mini_debug_info(&self) -> Option<io::Result<ObjectFile>> {
        let expanded = lzma_rust2::XzReader::new_mem_limit(
            self.section(".gnu_debugdata")?,
            false,
            (MAX_MINI_DEBUG_BYTES >> 10) as u32,
        );
        Some(ObjectFile::copy(&mut expanded.take(MAX_MINI_DEBUG_BYTES), &self.path))
    }

    pub fn object(&self) -> object::File<'_> {
        object::File::parse(&**self.bytes).expect("it was parsed when it was opened")
    }

    /// The contents of the section with this name.
    pub fn section(&self, name: &str) -> Option<&[u8]> {
        self.object().section_by_name(name)?.data().ok()
    }

    pub fn build_id(&self) -> Vec<u8> {
        match Pe::parse(&self.bytes) {
            Some(pe) => pe.build_id,
            None => self.object().build_id().ok().flatten().unwrap_or_default().to_vec(),
        }
    }

    /// The file as the shim would log it.
    pub fn module(&self) -> Module {
        let path = self.path.as_os_str().as_encoded_bytes().into();
        let mut module = Module { path, build_id: self.build_id(), ..Module::default() };
        if module.build_id.is_empty() {
            (module.size, module.modified_ns) = (self.bytes.len() as u64, self.modified_ns);
        }
        module
    }

    pub fn is_build_of(&self, module: &Module) -> bool {
        // Archives and some file systems keep only whole seconds.
        let whole_seconds = module.modified_ns - module.modified_ns % 1_000_000_000;
        let is_unchanged = self.bytes.len() as u64 == module.size
            && [module.modified_ns, whole_seconds].contains(&self.modified_ns);
        self.build_id() == module.build_id && (!module.build_id.is_empty() || is_unchanged)
    }
}

fn not_an_object() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it is not a program or a library")
}

/// The file at `path`, as the shim would log it.
pub fn module_at(path: &Path) -> anyhow::Result<Module> {
    Ok(ObjectFile::open(&path.canonicalize()?)?.module())
}
