//! A file that can have probes, and its functions by name. Addresses are as `nm` prints them.

mod probe;
mod x86_64;

use std::path::{Path, PathBuf};

use object::{Architecture, Object, ObjectKind};

pub use probe::{Probe, Site};
pub use x86_64::{BREAKPOINTS, REGISTER_MASK, Registers};

use crate::binary::image::Symbol;
use crate::binary::{Binary, Image, ObjectFile, Search};
use crate::text::demangle::Spellings;
use crate::text::quoted;
use crate::trace::Module;

pub struct Code {
    /// Uprobes are attached through it, whatever becomes of its path.
    pub file: std::fs::File,
    binary: Binary,
    /// As the trace is to have it.
    module: Module,
    /// What the program calls it.
    name: PathBuf,
}

pub fn check_machine() -> anyhow::Result<()> {
    anyhow::ensure!(std::env::consts::ARCH == "x86_64", "--probe only knows the instructions of x86-64");
    Ok(())
}

/// Whether it is a program that no loader will put the shim into.
pub fn is_static(program: &Path) -> bool {
    let Ok(file) = ObjectFile::open(program) else { return false };
    let object::File::Elf64(elf) = file.object() else { return false };
    elf.elf_program_headers().iter().all(|header| header.p_type.get(elf.endian()) != object::elf::PT_INTERP)
}

/// `put`, for `ns::Box<int>::put(int)`.
pub fn unqualified(name: &str) -> &str {
    let head = name.split_once('(').filter(|(head, _)| !head.is_empty()).map_or(name, |(head, _)| head);
    let last = head.rsplit("::").next().unwrap_or(head);
    last.split_once('<').filter(|_| !last.starts_with("operator")).map_or(last, |(plain, _)| plain)
}

impl Code {
    pub fn open(path: &Path, name: &Path, search: &Search) -> Result<Code, String> {
        let file =
            std::fs::File::open(path).map_err(|error| format!("cannot read {}: {error}", quoted(name)))?;
        let is_loadable = |mapped: &ObjectFile| {
            let object::File::Elf64(elf) = mapped.object() else { return false };
            elf.architecture() == Architecture::X86_64
                && matches!(elf.kind(), ObjectKind::Executable | ObjectKind::Dynamic)
        };
        let Some(mapped) = ObjectFile::map(&file, path).ok().filter(is_loadable) else {
            return Err(format!("{} is not an x86-64 program or shared library", quoted(name)));
        };
        let module = mapped.module();
        let binary = Binary::new(Image::new(mapped, &module, search).into(), &module, search);
        let module = Module { path: name.as_os_str().as_encoded_bytes().into(), ..module };
        Ok(Code { file, binary, module, name: name.to_owned() })
    }

    pub fn image(&self) -> &Image {
        &self.binary.image
    }

    /// Whether `name` is that of the file, with or without the last of its version numbers.
    pub fn is_called(&self, name: &Path) -> bool {
        let own = self.name.file_name().unwrap_or_default().as_encoded_bytes();
        own.strip_prefix(name.as_os_str().as_encoded_bytes())
            .is_some_and(|rest| matches!(rest, [] | [b'.', b'0'..=b'9', ..]))
    }

    /// With their overloads, and the copies that the compiler has specialized.
    pub fn functions_named(&self, name: &str) -> Vec<&Symbol> {
        // Demangling is slow, and most symbols show without it that they are of other functions.
        let last = unqualified(name).trim_start_matches('~');
        let word = Some(last).filter(|it| {
            !it.starts_with("operator") && it.chars().all(|it| it.is_alphanumeric() || it == '_')
        });
        let is_in_scope = |spelling: &str| match spelling.strip_suffix(name) {
            Some(scope) => scope.is_empty() || (name.contains("::") && scope.ends_with("::")),
            None => false,
        };
        let is_named = |symbol: &str| {
            let original = symbol.split('.').next().unwrap_or(symbol);
            if symbol == name || original == name {
                return true;
            }
            let is_mangled = symbol.starts_with("_Z") || symbol.starts_with("_R");
            if !is_mangled || !symbol.contains(word.unwrap_or_default()) {
                return false;
            }
            let Spellings { short, with_parameters, full } = Spellings::of(original);
            is_in_scope(&short) || is_in_scope(&with_parameters) || full == name
        };
        let symbols = self.image().symbols().iter();
        let mut found: Vec<_> =
            symbols.filter(|it| it.is_defined && is_named(&it.name) && !it.is_cold()).collect();
        found.dedup_by_key(|symbol| symbol.address);
        found
    }

    /// The names that have the start or the end of `name`, for a user who has mistyped it.
    pub fn names_like(&self, name: &str) -> Vec<String> {
        let last = unqualified(name);
        let (start, end) = (
            &last[..last.floor_char_boundary(3)],
            &last[last.floor_char_boundary(last.len().saturating_sub(3))..],
        );
        let names =
            self.image().symbols().iter().filter(|symbol| symbol.is_defined).map(|symbol| &*symbol.name);
        let alike = names.filter(|it| it.len() < 256 && (it.contains(start) || it.contains(end)));
        alike.take(10_000).map(Spellings::short_of).collect()
    }
}
