//! A file's functions, and the instructions that a probe must stand on. Addresses are as `nm` prints them.

mod dwarf;
mod probe;
mod signature;
mod x86_64;

use std::cell::OnceCell;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use addr2line::gimli::{self, BaseAddresses, CieOrFde, EhFrame, EhFrameOffset, LittleEndian, UnwindSection};
use memmap2::Mmap;
use object::{Architecture, BinaryFormat, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol};
use object::{SectionKind, SymbolFlags, SymbolKind};

pub use probe::{Probe, Site};
pub use x86_64::{BREAKPOINTS, REGISTER_MASK, Registers};

use super::process::Mapping;
use crate::binary::{Binaries, Search};
use crate::text::demangle::Spellings;
use crate::text::{self, printable, quoted};
use crate::trace::{Function, Module, Place};

pub struct Code {
    pub file: std::fs::File,
    bytes: Mmap,
    /// A separate debug file, and the file that it shares information with.
    debug: Option<(Mmap, Option<std::path::PathBuf>)>,
    module: Module,
    /// What the program calls it.
    name: std::path::PathBuf,
    binaries: Binaries,
    is_fixed: bool,
    segments: Vec<Segment>,
    /// By address. Only a file with probes needs them.
    parts: OnceCell<Vec<Part>>,
}

struct Segment {
    addresses: Range<u64>,
    offsets: Range<u64>,
    is_code: bool,
}

/// A function, or a piece that the compiler has moved away from one.
#[derive(Clone)]
struct Part {
    range: Range<u64>,
    /// Where its entry in `.eh_frame` is.
    unwinding: Option<usize>,
    /// Its symbol says that it is such a piece.
    is_cold: bool,
}

pub struct Named {
    pub address: u64,
    /// The address is that of code which chooses the function.
    pub is_indirect: bool,
}

pub fn check_machine() -> anyhow::Result<()> {
    anyhow::ensure!(std::env::consts::ARCH == "x86_64", "--probe only knows the instructions of x86-64");
    Ok(())
}

/// Whether it is a program that no loader will put the shim into.
pub fn is_static(program: &Path) -> bool {
    let check = || {
        // SAFETY: as in `Code::open`.
        let bytes = unsafe { Mmap::map(&std::fs::File::open(program).ok()?) }.ok()?;
        let file = object::read::elf::ElfFile64::<object::Endianness>::parse(&*bytes).ok()?;
        Some(
            file.elf_program_headers()
                .iter()
                .all(|it| it.p_type.get(file.endian()) != object::elf::PT_INTERP),
        )
    };
    check().unwrap_or(false)
}

/// `put`, for `ns::Box<int>::put(int)`.
pub fn unqualified(name: &str) -> &str {
    let head = name.split_once('(').filter(|(head, _)| !head.is_empty()).map_or(name, |(head, _)| head);
    let last = head.rsplit("::").next().unwrap_or(head);
    last.split_once('<').filter(|_| !last.starts_with("operator")).map_or(last, |(plain, _)| plain)
}

fn is_cold(symbol: &str) -> bool {
    symbol.split('.').skip(1).any(|suffix| suffix == "cold")
}

impl Code {
    pub fn open(path: &Path, name: &Path, search: &Search) -> Result<Code, String> {
        let unreadable = |error: std::io::Error| format!("cannot read {}: {error}", quoted(name));
        let file = std::fs::File::open(path).map_err(unreadable)?;
        // SAFETY: a file that is being run is replaced, not rewritten. If it is, parsers get bytes that they check.
        let (bytes, status) =
            (unsafe { Mmap::map(&file) }.map_err(unreadable)?, file.metadata().map_err(unreadable)?);
        let is_loadable = |object: &object::File| {
            (object.format(), object.architecture()) == (BinaryFormat::Elf, Architecture::X86_64)
                && matches!(object.kind(), ObjectKind::Executable | ObjectKind::Dynamic)
        };
        let object = object::File::parse(&*bytes).ok().filter(is_loadable);
        let object =
            object.ok_or_else(|| format!("{} is not an x86-64 program or shared library", quoted(name)))?;
        let segments = object.segments().map(|segment| {
            let ((offset, len), start) = (segment.file_range(), segment.address());
            let (addresses, offsets) =
                (start..start.saturating_add(segment.size()), offset..offset.saturating_add(len));
            Segment { addresses, offsets, is_code: segment.permissions().executable() }
        });
        let mut module = Module { path: path.as_os_str().as_encoded_bytes().into(), ..Module::default() };
        module.build_id = object.build_id().ok().flatten().unwrap_or_default().into();
        if module.build_id.is_empty() {
            module.size = status.size();
            module.modified_ns =
                (status.mtime() as u64).wrapping_mul(1_000_000_000).wrapping_add(status.mtime_nsec() as u64);
        }
        let own = search.binary(&module).ok().filter(|_| !object.has_debug_symbols());
        let debug = own.and_then(|own| search.debug_file(&module, &own).ok().flatten());
        let supplement = debug.as_ref().and_then(|debug| search.supplement(debug));
        Ok(Code {
            debug: debug.map(|debug| (debug.bytes, supplement)),
            is_fixed: object.kind() == ObjectKind::Executable,
            segments: segments.collect(),
            name: name.to_owned(),
            binaries: Binaries::new(search.clone()),
            parts: OnceCell::new(),
            module,
            file,
            bytes,
        })
    }

    fn object(&self) -> object::File<'_> {
        object::File::parse(&*self.bytes).expect("it was parsed when it was opened")
    }

    fn debug_object(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.debug.as_ref()?.0).ok()
    }

    /// Whether `name` is that of the file, with or without the last of its version numbers.
    pub fn is_called(&self, name: &Path) -> bool {
        let own = self.name.file_name().unwrap_or_default().as_encoded_bytes();
        own.strip_prefix(name.as_os_str().as_encoded_bytes())
            .is_some_and(|rest| matches!(rest, [] | [b'.', b'0'..=b'9', ..]))
    }

    /// Whether every process that runs the file has it at `address`.
    pub fn always_holds(&self, address: u64) -> bool {
        self.is_fixed && self.segment(address).is_some()
    }

    fn segment(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.addresses.contains(&address))
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        let segment = self.segment(address)?;
        segment
            .offsets
            .start
            .checked_add(address - segment.addresses.start)
            .filter(|at| segment.offsets.contains(at))
    }

    /// What a mapping of its code adds to its addresses.
    pub fn bias(&self, mapping: &Mapping) -> Option<u64> {
        let end = mapping.offset + (mapping.addresses.end - mapping.addresses.start);
        let overlaps =
            |it: &&Segment| it.is_code && it.offsets.start < end && mapping.offset < it.offsets.end;
        let segment = self.segments.iter().find(overlaps)?;
        let file_start = mapping.addresses.start.wrapping_sub(mapping.offset);
        Some(file_start.wrapping_add(segment.offsets.start).wrapping_sub(segment.addresses.start))
    }

    fn code(&self, range: &Range<u64>) -> &[u8] {
        let rest = self
            .file_offset(range.start)
            .and_then(|offset| self.bytes.get(offset as usize..))
            .unwrap_or_default();
        &rest[..rest.len().min(range.end.saturating_sub(range.start) as usize)]
    }

    /// Calls `each` with the name, range and indirectness of every function symbol.
    fn for_each_symbol(&self, mut each: impl FnMut(&str, Range<u64>, bool)) {
        for object in [self.object()].into_iter().chain(self.debug_object()) {
            let functions = object.symbols().chain(object.dynamic_symbols());
            for symbol in functions.filter(|it| it.kind() == SymbolKind::Text && !it.is_undefined()) {
                let is_indirect = matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == object::elf::STT_GNU_IFUNC);
                let name = symbol.name().unwrap_or_default().split('@').next().unwrap_or_default();
                each(name, symbol.address()..symbol.address().saturating_add(symbol.size()), is_indirect);
            }
        }
    }

    /// With their overloads, and the copies that the compiler has specialized.
    pub fn functions_named(&self, name: &str) -> Vec<Named> {
        // Demangling is slow, and most symbols show without it that they are of other functions.
        let last = unqualified(name).trim_start_matches('~');
        let word = Some(last).filter(|it| {
            !it.starts_with("operator") && it.chars().all(|it| it.is_alphanumeric() || it == '_')
        });
        let mut found = Vec::new();
        self.for_each_symbol(|symbol, range, is_indirect| {
            let original = symbol.split('.').next().unwrap_or(symbol);
            let is_spelled_so = || {
                let Spellings { short, with_parameters, full } = Spellings::of(original);
                let is_in_scope = |it: &str| {
                    it.strip_suffix(name).is_some_and(|scope| {
                        scope.is_empty() || (name.contains("::") && scope.ends_with("::"))
                    })
                };
                is_in_scope(&short) || is_in_scope(&with_parameters) || full == name
            };
            let is_mangled = symbol.starts_with("_Z") || symbol.starts_with("_R");
            if (symbol == name
                || original == name
                || (is_mangled && symbol.contains(word.unwrap_or_default()) && is_spelled_so()))
                && !is_cold(symbol)
            {
                found.push(Named { address: range.start, is_indirect });
            }
        });
        found.sort_by_key(|named| named.address);
        found.dedup_by_key(|named| named.address);
        found
    }

    /// The names that have the start or the end of `name`, for a user who has mistyped it.
    pub fn names_like(&self, name: &str) -> Vec<String> {
        let last = unqualified(name);
        let (start, end) = (
            &last[..last.floor_char_boundary(3)],
            &last[last.floor_char_boundary(last.len().saturating_sub(3))..],
        );
        let mut names = Vec::new();
        self.for_each_symbol(|symbol, _, _| {
            if names.len() < 10_000 && symbol.len() < 256 && (symbol.contains(start) || symbol.contains(end))
            {
                names.push(Spellings::short_of(symbol));
            }
        });
        names
    }

    fn unwind_table<T>(
        &self,
        read: impl FnOnce(EhFrame<gimli::EndianSlice<LittleEndian>>, BaseAddresses) -> Option<T>,
    ) -> Option<T> {
        let object = self.object();
        let section = object.section_by_name(".eh_frame")?;
        read(
            EhFrame::new(section.data().ok()?, LittleEndian),
            BaseAddresses::default().set_eh_frame(section.address()),
        )
    }

    /// Unwind tables know the functions of a stripped file, and symbols those that were built without tables.
    fn read_parts(&self) -> Vec<Part> {
        let unwound = self.unwind_table(|table, bases| {
            let mut entries = table.entries(&bases);
            let parts = std::iter::from_fn(|| entries.next().ok()?).filter_map(|entry| {
                let CieOrFde::Fde(partial) = entry else { return None };
                let entry = partial.parse(EhFrame::cie_from_offset).ok()?;
                let range = entry.initial_address()..entry.end_address();
                Some(Part { range, unwinding: Some(entry.offset()), is_cold: false })
            });
            Some(parts.collect::<Vec<_>>())
        });
        let mut parts = unwound.unwrap_or_default();
        self.for_each_symbol(|name, range, _| {
            parts.push(Part { range, unwinding: None, is_cold: is_cold(name) })
        });
        parts.retain(|part| !part.range.is_empty());
        parts.sort_by_key(|part| part.range.start);
        parts.dedup_by(|later, earlier| {
            let is_same = later.range.start == earlier.range.start;
            if is_same {
                // Assembly may split one function's unwinding into several entries.
                earlier.range.end = earlier.range.end.max(later.range.end);
                earlier.is_cold |= later.is_cold;
            }
            is_same
        });
        parts
    }

    /// The last that starts at or before `address`.
    fn part_before(&self, address: u64) -> Option<&Part> {
        let parts = self.parts.get_or_init(|| self.read_parts());
        parts[..parts.partition_point(|part| part.range.start <= address)].last()
    }

    fn part_at(&self, address: u64) -> Option<&Part> {
        self.part_before(address).filter(|part| part.range.contains(&address))
    }

    /// Whether the stack holds more than the return address at an instruction, if the unwind table tells.
    fn has_frame(&self, address: u64) -> Option<bool> {
        let offset = EhFrameOffset(self.part_at(address)?.unwinding?);
        self.unwind_table(|table, bases| {
            let entry = table.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
            let mut context = Box::new(gimli::UnwindContext::new());
            let row = entry.unwind_info_for_address(&table, &bases, &mut context, address).ok()?;
            Some(*row.cfa() != x86_64::FRAMELESS)
        })
    }

    /// Where to start decoding in order to reach `address`.
    fn boundary_before(&self, address: u64) -> Result<u64, String> {
        let (object, name) = (self.object(), quoted(&self.name));
        let is_here =
            |start: u64, len: u64| start != 0 && address.checked_sub(start).is_some_and(|it| it < len);
        let Some(segment) = self.segment(address) else {
            return Err(format!("that address is outside code: {name} has nothing there"));
        };
        let start = match object.sections().find(|section| is_here(section.address(), section.size())) {
            Some(section) if section.kind() == SectionKind::Text && segment.is_code => section.address(),
            Some(section) => {
                let section = text::decode(section.name_bytes().unwrap_or_default());
                return Err(format!(
                    "that address is outside code, in section {} of {name}",
                    printable(&section)
                ));
            }
            None if segment.is_code && object.sections().next().is_none() => {
                return Err(format!(
                    "{name} has no section headers, so there is no telling where its instructions start"
                ));
            }
            None => return Err(format!("that address is outside code, between the sections of {name}")),
        };
        Ok(self.part_before(address).map_or(start, |part| part.range.start.max(start)))
    }

    /// The symbol and source line, of the function that starts at `address` or else of the instruction there.
    fn describe(&mut self, address: u64, at_start: bool) -> Function {
        Function {
            place: Place::Unknown,
            ..self.binaries.describe(0, &mut self.module.clone(), address, at_start)
        }
    }

    /// As the trace is to have it.
    fn traced_module(&self) -> Module {
        Module { path: self.name.as_os_str().as_encoded_bytes().into(), ..self.module.clone() }
    }
}
