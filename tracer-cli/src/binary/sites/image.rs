//! What the search for sites needs to know of a file, whatever its CPU.

use std::ops::Range;

use object::{
    Architecture, BinaryFormat, Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable,
    RelocationTarget, SectionKind, SymbolKind,
};
use rustc_hash::FxHashMap;

use super::{Hook, unwind};

const HOOKS: [(&str, Hook); 2] =
    [("__cyg_profile_func_enter", Hook::Enter), ("__cyg_profile_func_exit", Hook::Exit)];

/// What follows a call of one of these is not reached from it.
const NEVER_RETURN: [&str; 17] = [
    "abort",
    "exit",
    "_exit",
    "__assert_fail",
    "__stack_chk_fail",
    "longjmp",
    "_longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "pthread_exit",
    "_Unwind_Resume",
    "__cxa_throw",
    "__cxa_rethrow",
    "__cxa_bad_cast",
    "__cxa_call_unexpected",
    "__cxa_throw_bad_array_new_length",
    "_ZSt9terminatev",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Callee {
    Hook(Hook),
    NeverReturns,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Area {
    Code,
    /// The linker's stubs for imported functions.
    Stubs,
    OffsetTable,
    Data,
}

struct Section<'a> {
    start: u64,
    bytes: &'a [u8],
    area: Area,
}

/// A function, or a piece that the compiler has moved away from one.
pub struct Part {
    pub range: Range<u64>,
    pub exception_table: Option<u64>,
}

pub struct Image<'a> {
    pub architecture: Architecture,
    pub is_elf: bool,
    pub imports_hooks: bool,
    pub has_shim: bool,
    /// Whether it is always loaded at the same address, so that a plain number can be one.
    pub is_fixed: bool,
    /// By address, as are the next two.
    sections: Vec<Section<'a>>,
    /// They do not overlap.
    pub parts: Vec<Part>,
    /// The addresses in code that data holds.
    pub code_pointers: Vec<u64>,
    imports: FxHashMap<u64, Callee>,
    /// What the offset table's entries hold, where no other module has a say.
    own_slots: FxHashMap<u64, u64>,
}

fn callee_named(name: &str) -> Callee {
    let is_throw_helper = name.starts_with("_ZSt") && name.contains("__throw_");
    match HOOKS.iter().find(|(hook, _)| *hook == name) {
        Some((_, hook)) => Callee::Hook(*hook),
        None if is_throw_helper || NEVER_RETURN.contains(&name) => Callee::NeverReturns,
        None => Callee::Other,
    }
}

impl<'a> Image<'a> {
    pub fn new(file: &object::File<'a>) -> Image<'a> {
        let is_hook = |name| matches!(callee_named(name), Callee::Hook(_));
        let mut image = Image {
            architecture: file.architecture(),
            is_elf: file.format() == BinaryFormat::Elf,
            imports_hooks: file.dynamic_symbols().any(|it| it.is_undefined() && it.name().is_ok_and(is_hook)),
            has_shim: file.symbols().any(|it| it.is_definition() && it.name() == Ok("tracer_shim_mark")),
            is_fixed: file.kind() == ObjectKind::Executable,
            sections: Vec::new(),
            parts: Vec::new(),
            code_pointers: Vec::new(),
            imports: FxHashMap::default(),
            own_slots: FxHashMap::default(),
        };
        if image.imports_hooks {
            image.read_sections(file);
            image.read_parts(file);
            image.read_pointers(file);
        }
        image
    }

    fn read_sections(&mut self, file: &object::File<'a>) {
        let sections = file.sections().filter_map(|section| {
            let name = section.name().ok()?;
            let area = match section.kind() {
                SectionKind::Text if name.starts_with(".plt") => Area::Stubs,
                SectionKind::Text => Area::Code,
                _ if name.starts_with(".got") => Area::OffsetTable,
                SectionKind::Data | SectionKind::ReadOnlyData | SectionKind::ReadOnlyDataWithRel => {
                    Area::Data
                }
                SectionKind::ReadOnlyString => Area::Data,
                _ => return None,
            };
            Some(Section { start: section.address(), bytes: section.data().ok()?, area })
        });
        self.sections = sections.filter(|section| !section.bytes.is_empty()).collect();
        self.sections.sort_by_key(|section| section.start);
    }

    /// Unwind tables know the functions of a stripped file, and symbols those that were built without tables.
    fn read_parts(&mut self, file: &object::File<'a>) {
        let functions =
            file.symbols().chain(file.dynamic_symbols()).filter(|it| it.kind() == SymbolKind::Text);
        let named = functions.filter_map(|symbol| {
            Some(Part {
                range: symbol.address()..symbol.address().checked_add(symbol.size())?,
                exception_table: None,
            })
        });
        let mut parts = unwind::parts(file);
        parts.extend(named);
        parts.retain(|Part { range, .. }| {
            !range.is_empty() && self.area(range.start) == Some(Area::Code) && self.code(range).is_some()
        });
        parts.sort_by_key(|part| part.range.start);
        parts.dedup_by(|later, earlier| later.range.start < earlier.range.end);
        self.parts = parts;
    }

    fn read_pointers(&mut self, file: &object::File<'a>) {
        let (symbols, mut pointers) = (file.dynamic_symbol_table(), Vec::new());
        for (place, relocation) in file.dynamic_relocations().into_iter().flatten() {
            let symbol = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    symbols.as_ref().and_then(|it| it.symbol_by_index(index).ok())
                }
                _ => None,
            };
            let value = symbol.as_ref().map_or(0, |it| it.address()).wrapping_add_signed(relocation.addend());
            pointers.push(value);
            if self.area(place) == Some(Area::OffsetTable) {
                self.imports.extend(symbol.and_then(|it| Some((place, callee_named(it.name().ok()?)))));
                self.own_slots.extend((value != 0).then_some((place, value)));
            }
        }
        // Without a relocation, or with a packed one, the address stands in the data itself.
        let data = self.sections.iter().filter(|section| section.area == Area::Data);
        let words = data.flat_map(|section| {
            section.bytes.get(section.start.wrapping_neg() as usize % 8..).unwrap_or_default().as_chunks().0
        });
        let span =
            self.parts.first().zip(self.parts.last()).map_or(0..0, |(a, b)| a.range.start..b.range.end);
        let all = words.map(|word| u64::from_le_bytes(*word)).chain(pointers);
        self.code_pointers = all.filter(|address| span.contains(address)).collect();
        self.code_pointers.sort_unstable();
        self.code_pointers.dedup();
    }

    fn section(&self, address: u64) -> Option<&Section<'a>> {
        let before =
            self.sections[..self.sections.partition_point(|section| section.start <= address)].last();
        before.filter(|section| address - section.start < section.bytes.len() as u64)
    }

    pub fn area(&self, address: u64) -> Option<Area> {
        self.section(address).map(|section| section.area)
    }

    /// From `address` to the end of its section.
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        self.section(address).map_or(&[], |section| &section.bytes[(address - section.start) as usize..])
    }

    pub fn code(&self, range: &Range<u64>) -> Option<&'a [u8]> {
        self.bytes_from(range.start).get(..(range.end - range.start) as usize)
    }

    /// The index of the part that holds `address`.
    pub fn part_at(&self, address: u64) -> Option<usize> {
        let index = self.parts.partition_point(|part| part.range.start <= address).checked_sub(1)?;
        self.parts[index].range.contains(&address).then_some(index)
    }

    /// What a call through this entry of the offset table reaches.
    pub fn import(&self, slot: u64) -> Callee {
        self.imports.get(&slot).copied().unwrap_or(Callee::Other)
    }

    /// The function of this file that a slot holds, unless another module's takes its place.
    pub fn own_function(&self, slot: u64) -> Option<u64> {
        let stored = || self.bytes_from(slot).first_chunk().map(|word| u64::from_le_bytes(*word));
        self.own_slots.get(&slot).copied().or_else(stored).filter(|&address| address != 0)
    }
}
