//! A file that can have probes, and its functions by name. Addresses are as `nm` prints them.

mod probe;
mod x86_64;

use std::path::{Path, PathBuf};

use object::{Architecture, Object, ObjectKind};

pub use probe::{Probe, Site, in_registers};
pub use x86_64::{BREAKPOINTS, REGISTER_MASK, Registers};

use crate::binary::image::Symbol;
use crate::binary::{Binary, Image, ObjectFile, Search};
use crate::select::{Pattern, Patterns};
use crate::text::demangle::Spellings;
use crate::text::quoted;
use crate::trace::{Function, Module, Place};
use crate::values::Spec;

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

/// `put`, for `ns::Box<int>::put(int)`.
fn unqualified(name: &str) -> &str {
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

    pub fn is_called(&self, name: &Path) -> bool {
        Spec::names_module(name, &self.name)
    }

    /// For each pattern, the functions that it matches, with the copies that the compiler has specialized.
    pub fn functions_matching(&self, patterns: &mut Patterns) -> Vec<Vec<&Symbol>> {
        let is_tried = |symbol: &&Symbol| symbol.is_defined && !symbol.is_cold() && !patterns.is_empty();
        let symbols: Vec<_> = self.image().symbols().iter().filter(is_tried).collect();
        let needs_files = patterns.iter().any(Pattern::may_match_files);
        let function = |symbol: &&Symbol| Function {
            symbol: Some(symbol.name.to_string().into()),
            place: Place::Module { module: 0, offset: symbol.address },
            ..if needs_files { self.binary.describe(symbol.address, true) } else { Function::default() }
        };
        let mut found = vec![Vec::new(); patterns.len()];
        for (index, pattern) in patterns.match_in_module(&self.module, symbols.iter().map(function).collect())
        {
            found[pattern].push(symbols[index]);
        }
        found.iter_mut().for_each(|symbols| symbols.dedup_by_key(|symbol| symbol.address));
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
