//! What a binary holds, whatever its CPU. Each table is read when it is first needed, by any thread.
//!
//! Addresses are as `nm` prints them.

mod frames;
mod ifuncs;
mod relocations;
mod symbols;
pub mod unwind;

use std::ops::Range;
use std::sync::OnceLock;

use object::{Architecture, BinaryFormat, Object, ObjectKind, ObjectSection, ObjectSegment, SectionKind};

pub use frames::Frame;
pub use symbols::Symbol;

use super::{ObjectFile, Search};
use crate::trace::Module;

#[derive(Clone, Copy, PartialEq)]
pub enum Area {
    Code,
    /// The linker's stubs for imported functions: the PLT.
    Stubs,
    OffsetTable,
    Data,
}

struct Section {
    start: u64,
    /// Where its bytes are in the file.
    offsets: Range<usize>,
    area: Area,
}

pub struct Segment {
    pub addresses: Range<u64>,
    pub offsets: Range<u64>,
    pub is_code: bool,
}

/// A function, or a piece that the compiler has moved away from one.
pub struct Part {
    pub range: Range<u64>,
    /// Whether its symbol says that it is such a piece.
    pub is_cold: bool,
}

pub struct Image {
    pub file: ObjectFile,
    /// The file with what was stripped from it. The error says why the one that it names is of no use.
    pub debug_file: Result<Option<ObjectFile>, String>,
    pub architecture: Architecture,
    pub is_elf: bool,
    /// Whether it is always loaded at the same address, so that a plain number can be one.
    pub is_fixed: bool,
    pub segments: Vec<Segment>,
    /// Sorted by address, as are the tables that follow.
    sections: Vec<Section>,
    symbols: OnceLock<Vec<Symbol>>,
    variables: OnceLock<Vec<symbols::Variable>>,
    unwind: OnceLock<unwind::Table>,
    parts: OnceLock<Vec<Part>>,
    relocations: OnceLock<relocations::Relocations>,
    ifuncs: OnceLock<Vec<ifuncs::Ifunc>>,
}

fn read_section(section: object::Section) -> Option<Section> {
    let name = section.name().ok()?;
    let area = match section.kind() {
        SectionKind::Text if name.starts_with(".plt") || name == ".iplt" => Area::Stubs,
        SectionKind::Text => Area::Code,
        _ if name.starts_with(".got") => Area::OffsetTable,
        SectionKind::Data
        | SectionKind::ReadOnlyData
        | SectionKind::ReadOnlyDataWithRel
        | SectionKind::ReadOnlyString => Area::Data,
        _ => return None,
    };
    let (offset, len) = (section.file_range()?.0 as usize, section.data().ok()?.len());
    (len > 0).then(|| Section { start: section.address(), offsets: offset..offset + len, area })
}

fn read_segment(segment: object::Segment) -> Segment {
    let ((offset, len), start) = (segment.file_range(), segment.address());
    Segment {
        addresses: start..start.saturating_add(segment.size()),
        offsets: offset..offset.saturating_add(len),
        is_code: segment.permissions().executable(),
    }
}

/// The last of the sorted `items` that starts at or before `address`.
fn last_before<T>(items: &[T], address: u64, start: impl Fn(&T) -> u64) -> Option<&T> {
    items[..items.partition_point(|item| start(item) <= address)].last()
}

impl Image {
    /// The error says where we looked for its file.
    pub fn open(module: &Module, search: &Search) -> Result<Image, String> {
        Ok(Image::new(search.binary(module)?, module, search))
    }

    pub fn new(file: ObjectFile, module: &Module, search: &Search) -> Image {
        let object = file.object();
        let mut sections: Vec<_> = object.sections().filter_map(read_section).collect();
        sections.sort_by_key(|section| section.start);
        Image {
            debug_file: if object.has_debug_symbols() { Ok(None) } else { search.debug_file(module, &file) },
            architecture: object.architecture(),
            is_elf: object.format() == BinaryFormat::Elf,
            is_fixed: object.kind() == ObjectKind::Executable,
            segments: object.segments().map(read_segment).collect(),
            sections,
            symbols: OnceLock::new(),
            variables: OnceLock::new(),
            unwind: OnceLock::new(),
            parts: OnceLock::new(),
            relocations: OnceLock::new(),
            ifuncs: OnceLock::new(),
            file,
        }
    }

    pub fn debug_file(&self) -> Option<&ObjectFile> {
        self.debug_file.as_ref().ok()?.as_ref()
    }

    pub fn segment(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.addresses.contains(&address))
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        let Segment { addresses, offsets, .. } = self.segment(address)?;
        offsets.start.checked_add(address - addresses.start).filter(|offset| offsets.contains(offset))
    }

    /// What is added to its addresses in a process that has mapped its code from `offset` in the file to `mapped`.
    pub fn bias(&self, mapped: &Range<u64>, offset: u64) -> Option<u64> {
        let end = offset + (mapped.end - mapped.start);
        let overlaps = |it: &&Segment| it.is_code && it.offsets.start < end && offset < it.offsets.end;
        let Segment { addresses, offsets, .. } = self.segments.iter().find(overlaps)?;
        Some(mapped.start.wrapping_sub(offset).wrapping_add(offsets.start).wrapping_sub(addresses.start))
    }

    fn section(&self, address: u64) -> Option<&Section> {
        let before = last_before(&self.sections, address, |section| section.start);
        before.filter(|section| address - section.start < section.offsets.len() as u64)
    }

    pub fn area(&self, address: u64) -> Option<Area> {
        self.section(address).map(|section| section.area)
    }

    /// The sections of one kind, by address.
    pub fn ranges_of(&self, area: Area) -> impl Iterator<Item = Range<u64>> {
        let sections = self.sections.iter().filter(move |section| section.area == area);
        sections.map(|section| section.start..section.start.saturating_add(section.offsets.len() as u64))
    }

    /// From the start of its first segment to the end of its last.
    pub fn span(&self) -> Range<u64> {
        let start = self.segments.iter().map(|segment| segment.addresses.start).min();
        start.unwrap_or(0)..self.segments.iter().map(|segment| segment.addresses.end).max().unwrap_or(0)
    }

    /// Whether it has code, and its sections lie apart and say of that code what the loader will do with it.
    pub fn has_sound_code(&self) -> bool {
        let is_loaded = |section: &Section| {
            let last = section.offsets.len() as u64 - 1;
            self.segment(section.start).is_some_and(|segment| segment.is_code)
                && self.file_offset(section.start) == Some(section.offsets.start as u64)
                && self.file_offset(section.start.wrapping_add(last)) == Some(section.offsets.end as u64 - 1)
        };
        let mut code =
            self.sections.iter().filter(|it| matches!(it.area, Area::Code | Area::Stubs)).peekable();
        code.peek().is_some()
            && code.all(is_loaded)
            && self
                .sections
                .windows(2)
                .all(|pair| pair[1].start - pair[0].start >= pair[0].offsets.len() as u64)
    }

    /// Whether `address` is known to be outside its code. A debug file has no code, and so does not tell.
    pub fn is_data(&self, address: u64) -> bool {
        !matches!(self.area(address), Some(Area::Code | Area::Stubs))
            && self.sections.iter().any(|section| section.area == Area::Code)
    }

    /// The bytes from `address` to the end of its section.
    pub fn bytes_from(&self, address: u64) -> &[u8] {
        let Some(section) = self.section(address) else { return &[] };
        &self.file.bytes[section.offsets.clone()][(address - section.start) as usize..]
    }

    /// `None` unless all of `range` is in one section.
    pub fn code(&self, range: &Range<u64>) -> Option<&[u8]> {
        self.bytes_from(range.start).get(..range.end.checked_sub(range.start)? as usize)
    }

    /// They are sorted, and do not overlap. Unwind tables know the functions of a stripped file, and symbols
    /// those that were built without tables.
    pub fn parts(&self) -> &[Part] {
        self.parts.get_or_init(|| {
            let unwound =
                self.unwind_entries().iter().map(|it| Part { range: it.range.clone(), is_cold: false });
            let named = self.symbols().iter().map(|it| Part { range: it.range(), is_cold: it.is_cold() });
            let mut parts: Vec<_> = unwound.chain(named).collect();
            parts.retain(|Part { range, .. }| {
                !range.is_empty() && self.area(range.start) == Some(Area::Code) && self.code(range).is_some()
            });
            parts.sort_by_key(|part| part.range.start);
            parts.dedup_by(|later, earlier| {
                // Assembly may split one function's unwind data into several entries.
                if later.range.start == earlier.range.start {
                    earlier.range.end = earlier.range.end.max(later.range.end);
                    earlier.is_cold |= later.is_cold;
                }
                later.range.start < earlier.range.end
            });
            parts
        })
    }

    /// The index of the part that holds `address`.
    pub fn part_index(&self, address: u64) -> Option<usize> {
        let index = self.parts().partition_point(|part| part.range.start <= address).checked_sub(1)?;
        self.parts()[index].range.contains(&address).then_some(index)
    }

    pub fn part_at(&self, address: u64) -> Option<&Part> {
        self.part_index(address).map(|index| &self.parts()[index])
    }

    /// The last place at or before `address` where an instruction is known to start.
    pub fn boundary_before(&self, address: u64) -> Option<u64> {
        let section = self.section(address).filter(|it| matches!(it.area, Area::Code | Area::Stubs))?;
        let part = last_before(self.parts(), address, |part| part.range.start);
        let symbol = last_before(self.symbols(), address, |symbol| symbol.address);
        Some(section.start.max(part.map_or(0, |it| it.range.start)).max(symbol.map_or(0, |it| it.address)))
    }

    /// The start of the function that an instruction belongs to. A cold part counts as its function, if it has a name.
    pub fn function_holding(&self, address: u64) -> Option<u64> {
        let Some(symbol) = self.symbols_around(address).first() else {
            return self.part_at(address).map(|part| part.range.start);
        };
        let hot_name = symbol.name.split_once(".cold").map(|(name, _)| name);
        let hot = hot_name.and_then(|name| self.symbols().iter().find(|it| &*it.name == name));
        Some(hot.unwrap_or(symbol).address)
    }

    /// The main part of the function that starts at `address`. In assembly, that can be inside another's.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let part = self.part_at(address).filter(|part| !part.is_cold)?;
        if part.range.start == address {
            return Some(part.range.clone());
        }
        self.symbols_at(address).iter().map(Symbol::range).find(|range| !range.is_empty())
    }
}
