//! How the system starts an ELF file, and so whether the shim can be preloaded into it.

use std::path::{Path, PathBuf};

use object::elf;
use object::read::elf::{Dyn, ElfFile, FileHeader, ProgramHeader};
use object::{Architecture, Object};

use super::ObjectFile;
use crate::os;
use crate::text::quoted;

#[derive(PartialEq)]
pub enum Loading {
    /// Through the dynamic loader at this path.
    Dynamic(PathBuf),
    Static,
    /// It is not a program.
    Library,
}

fn loading_of<Header: FileHeader>(file: &ElfFile<Header>) -> Loading {
    let (endian, bytes, segments) = (file.endian(), file.data(), file.elf_program_headers());
    if let Some(loader) = segments.iter().find_map(|segment| segment.interpreter(endian, bytes).ok()?) {
        return Loading::Dynamic(os::path_from_bytes(loader));
    }
    // A static position-independent program has the same type as a library, but also a place to start at.
    let has_no_start = file.elf_header().e_type(endian) == elf::ET_DYN && file.entry() == 0;
    let mut dynamic = segments.iter().filter_map(|segment| segment.dynamic(endian, bytes).ok()?).flatten();
    if has_no_start || dynamic.any(|entry| [elf::DT_NEEDED, elf::DT_SONAME].contains(&entry.d_tag(endian))) {
        return Loading::Library;
    }
    Loading::Static
}

impl ObjectFile {
    /// `None` unless it is an ELF file.
    pub fn loading(&self) -> Option<Loading> {
        match self.object() {
            object::File::Elf32(file) => Some(loading_of(&file)),
            object::File::Elf64(file) => Some(loading_of(&file)),
            _ => None,
        }
    }

    pub fn is_static(&self) -> bool {
        self.loading() == Some(Loading::Static)
    }

    /// For a file that [is static](ObjectFile::is_static), as the rest of a sentence.
    pub fn advice_for_static(&self) -> String {
        let option = if self.object().architecture() == Architecture::I386 { " --bits 32" } else { "" };
        format!(
            "is linked statically, so the shim cannot be preloaded; link it without -static, or with the file that \
             `tracer-cli shim --static{option}` prints"
        )
    }
}

/// What it is about a file that keeps the loader from preloading the shim into it, as the rest of a sentence.
pub fn why_not_preloaded(program: &Path) -> Option<String> {
    if os::changes_user(program) {
        return Some(
            "is setuid or setgid, so the loader ignored the shim; trace a copy without that bit".into(),
        );
    }
    let file = ObjectFile::open(program).ok()?;
    let (loading, architecture) = (file.loading()?, file.object().architecture());
    let own_cpus: &[_] = match cfg!(target_arch = "aarch64") {
        true => &[Architecture::Aarch64],
        false => &[Architecture::X86_64, Architecture::I386],
    };
    match loading {
        _ if !own_cpus.contains(&architecture) => {
            Some("is for another kind of CPU; preload a shim that is built for that one".into())
        }
        Loading::Library => Some("is a shared library, not a program; record a program that loads it".into()),
        Loading::Static => Some(file.advice_for_static()),
        Loading::Dynamic(_) if architecture == Architecture::I386 => {
            Some(format!("is a 32-bit program, and {}", os::shim_for_32_bits().err()?))
        }
        Loading::Dynamic(_) => None,
    }
}

/// Why the shim did not start in `program`.
pub fn why_not_joined(program: &Path) -> String {
    match why_not_preloaded(program) {
        Some(why) => format!("{} {why}", quoted(program)),
        None => os::why_not_joined(program),
    }
}
