//! Stack maps in objects, archives, executables and shared libraries.
//!
//! A function's address is often 0 in the file, or lacks its section's; then a relocation says which it is.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use memmap2::Mmap;
use object::read::archive::ArchiveFile;
use object::{
    BinaryFormat, FileKind, Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable, Relocation,
    RelocationTarget, SectionIndex, SymbolKind,
};
use rustc_hash::FxHashMap;
use tracer_rt::stackmap::{self, SECTION_NAME};

use super::{Section, Target};
use crate::text::{decode, quoted};

/// In ELF and COFF, in Mach-O, and as cut in a PE image.
const NAMES: [&str; 3] = [SECTION_NAME, "__llvm_stackmaps", ".llvm_st"];

const NO_INTRINSICS: &str = "LLVM only writes one for code that uses llvm.experimental.stackmap, patchpoint or \
    gc.statepoint; for a garbage collector, run `opt -passes=rewrite-statepoints-for-gc` before `llc`";
const DROPPED: &str = "If its objects have one, --gc-sections has dropped it: link with -Wl,-T,keep.ld, where keep.ld \
    is `SECTIONS { .llvm_stackmaps : { KEEP(*(.llvm_stackmaps)) } } INSERT AFTER .data;`. Otherwise,";

pub fn of_binary(path: &Path) -> Result<Vec<Section>> {
    ensure!(path.metadata()?.is_file(), "it is neither a file nor a trace");
    // SAFETY: as for the binaries of a trace: if the file is rewritten meanwhile, parsers check what they read.
    let bytes = unsafe { Mmap::map(&File::open(path)?) }?;
    ensure!(
        !bytes.starts_with(b"BC\xc0\xde"),
        "it is LLVM bitcode, and stack maps only come with machine code; compile it with `llc -filetype=obj`"
    );
    let kind = FileKind::parse(&*bytes)
        .map_err(|_| anyhow!("it is not an object file, an archive, an executable, a library or a trace"))?;
    let (mut sections, mut is_linked) = (Vec::new(), false);
    if kind == FileKind::Archive {
        let archive = ArchiveFile::parse(&*bytes)?;
        ensure!(!archive.is_thin(), "it is a thin archive; give the objects that it lists");
        for member in archive.members() {
            let member = member?;
            let (name, bytes) = (decode(member.name()), member.data(&*bytes)?);
            if FileKind::parse(bytes).is_ok() {
                let found =
                    parse(bytes).and_then(|file| of_object(&file, &format!("{}({name})", quoted(path))));
                sections.extend(found.with_context(|| format!("in {name}"))?);
            }
        }
    } else {
        let file = parse(&bytes)?;
        ensure!(
            file.sections().next().is_some(),
            "it has no section headers, and nothing else tells where stack maps are"
        );
        (sections, is_linked) = (of_object(&file, &quoted(path))?, file.kind() != ObjectKind::Relocatable);
    }
    match (sections.is_empty(), is_linked) {
        (true, true) => bail!("it has no {SECTION_NAME} section. {DROPPED} {NO_INTRINSICS}"),
        (true, false) => bail!("it has no {SECTION_NAME} section. {NO_INTRINSICS}"),
        (false, _) => Ok(sections),
    }
}

fn parse(bytes: &[u8]) -> Result<object::File<'_>> {
    object::File::parse(bytes).map_err(|error| anyhow!("it is cut short or damaged: {error}"))
}

fn of_object(file: &object::File, origin: &str) -> Result<Vec<Section>> {
    let wanted = file.sections().filter(|section| section.name().is_ok_and(|name| NAMES.contains(&name)));
    let sections = wanted.filter(|section| section.size() > 0).map(|section| {
        ensure!(file.is_little_endian(), "it is big-endian, and only little-endian stack maps can be read");
        let bytes =
            section.data().map_err(|_| anyhow!("it is cut short inside its {SECTION_NAME} section"))?;
        ensure!(
            !bytes.is_empty(),
            "its {SECTION_NAME} section has no contents, as in a debug file; give the binary"
        );
        let resolver = Resolver::new(file, &section);
        Section::new(origin.into(), file.architecture(), bytes.into(), |function| resolver.resolve(function))
    });
    sections.collect()
}

/// The section and address that a relocation leads to, and the name if it has one.
type Resolved<'a> = (Option<SectionIndex>, u64, Option<&'a [u8]>);

struct Resolver<'a> {
    file: &'a object::File<'a>,
    /// By their offsets in the section.
    relocations: FxHashMap<u64, Relocation>,
    /// By address; in an object, that counts within a section.
    names: FxHashMap<(Option<SectionIndex>, u64), &'a [u8]>,
}

impl<'a> Resolver<'a> {
    fn new(file: &'a object::File<'a>, section: &object::Section) -> Resolver<'a> {
        let relocations = match file.kind() {
            ObjectKind::Relocatable => section.relocations().collect(),
            _ => (file.dynamic_relocations().into_iter().flatten())
                .map(|(address, relocation)| (address.wrapping_sub(section.address()), relocation))
                .filter(|(offset, _)| *offset < section.size())
                .collect(),
        };
        let mut resolver = Resolver { file, relocations, names: FxHashMap::default() };
        let mut functions: Vec<_> = (file.symbols().chain(file.dynamic_symbols()))
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
            .collect();
        // Of several names, the last one stays.
        functions.sort_by_key(|symbol| symbol.is_global());
        for symbol in functions {
            let name = symbol.name_bytes().ok().filter(|name| !name.is_empty());
            resolver
                .names
                .extend(name.map(|name| (resolver.key(symbol.section_index(), symbol.address()), name)));
        }
        resolver
    }

    fn key(&self, section: Option<SectionIndex>, address: u64) -> (Option<SectionIndex>, u64) {
        (section.filter(|_| self.file.kind() == ObjectKind::Relocatable), address)
    }

    fn resolve(&self, function: &stackmap::Function) -> Target {
        let relocated = self.relocations.get(&(function.address_offset as u64)).and_then(|relocation| {
            let stored = if relocation.has_implicit_addend() { function.address } else { 0 };
            self.follow(relocation.target(), stored.wrapping_add_signed(relocation.addend()))
        });
        let (section, address, own_name) = relocated.unwrap_or((None, function.address, None));
        let name = own_name.or_else(|| self.names.get(&self.key(section, address)).copied());
        let has_prefix = self.file.format() == BinaryFormat::MachO;
        let name = name.map(|name| name.strip_prefix(b"_").filter(|_| has_prefix).unwrap_or(name));
        Target { symbol: name.map(decode), address }
    }

    fn follow(&self, target: RelocationTarget, addend: u64) -> Option<Resolved<'a>> {
        let symbol = match (target, self.file.kind()) {
            (RelocationTarget::Symbol(index), ObjectKind::Relocatable) => {
                self.file.symbol_by_index(index).ok()?
            }
            (RelocationTarget::Symbol(index), _) => {
                self.file.dynamic_symbol_table()?.symbol_by_index(index).ok()?
            }
            (RelocationTarget::Section(index), _) => {
                return Some((
                    Some(index),
                    self.file.section_by_index(index).ok()?.address().wrapping_add(addend),
                    None,
                ));
            }
            _ => return Some((None, addend, None)),
        };
        let name = symbol.name_bytes().ok().filter(|_| symbol.kind() == SymbolKind::Text && addend == 0);
        Some((symbol.section_index(), symbol.address().wrapping_add(addend), name))
    }
}
