//! An ELF file with nothing but names and source lines, at synthetic addresses. Trace Compass takes those only
//! from `nm -l -C`.

use std::ops::Range;

use anyhow::Result;
use gimli::write::{Address, AttributeValue, DwarfUnit, EndianVec, LineProgram, LineString, Sections};
use object::write::elf::{FileHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

use crate::text::printable;
use crate::trace::Function;

const NO_BREAK_SPACE: &str = "\u{a0}";
const FIRST_ADDRESS: u64 = 0x1000;
const FUNCTION_BYTES: u64 = 16;

pub fn address(index: usize) -> u64 {
    FIRST_ADDRESS + index as u64 * FUNCTION_BYTES
}

/// The addresses that the file covers if it has this many functions, with the spare one at its end.
pub fn addresses(functions: usize) -> Range<u64> {
    FIRST_ADDRESS..address(functions + 1)
}

/// A name that looks the same, and gets through `nm -C` and Trace Compass's parsing of its output whole.
fn symbol(name: &str) -> String {
    const WORD_JOINER: &str = "\u{2060}";
    let bare = name.trim_start_matches(['.', '$']);
    let is_mangled = ["_Z", "_R", "_GLOBAL_"].iter().any(|prefix| bare.starts_with(prefix));
    let guard = if is_mangled || name.is_empty() || bare != name { WORD_JOINER } else { "" };
    format!("{guard}{}", printable(name).replace([' ', '\u{85}'], NO_BREAK_SPACE))
}

/// The file and line to show for a function. Trace Compass drops a symbol whose line of `nm -l` has no location, or
/// one with a space or a colon in its path, so those characters are replaced by others that look the same.
fn source_location(function: &Function) -> (String, u32) {
    const MODIFIER_COLON: &str = "\u{a789}";
    match (&function.file, function.line) {
        (Some(file), Some(line @ 1..)) if !file.is_empty() => {
            (printable(file).replace(' ', NO_BREAK_SPACE).replace(':', MODIFIER_COLON), line)
        }
        _ => ("[unknown]".into(), 1),
    }
}

/// The DWARF sections, by name, of a line table with one row for each function.
fn line_table(code: &Range<u64>, locations: &[(String, u32)]) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let encoding = gimli::Encoding { format: gimli::Format::Dwarf32, version: 4, address_size: 8 };
    let text = |text: &str| LineString::String(text.into());
    let mut lines = LineProgram::new(encoding, Default::default(), text("/"), None, text("traced"), None);
    lines.begin_sequence(Some(Address::Constant(code.start)));
    for (index, (file, line)) in locations.iter().enumerate() {
        lines.row().file = lines.add_file(text(file), lines.default_directory(), None);
        lines.row().line = (*line).into();
        lines.row().address_offset = address(index) - code.start;
        lines.generate_row();
    }
    lines.end_sequence(code.end - code.start);

    let mut dwarf = DwarfUnit::new(encoding);
    dwarf.unit.line_program = lines;
    let root = dwarf.unit.get_mut(dwarf.unit.root());
    root.set(gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(code.start)));
    root.set(gimli::DW_AT_high_pc, AttributeValue::Udata(code.end - code.start));
    let (mut sections, mut filled) = (Sections::new(EndianVec::new(gimli::LittleEndian)), Vec::new());
    dwarf.write(&mut sections)?;
    sections.for_each(|id, data| {
        if !data.slice().is_empty() {
            filled.push((id.name(), data.slice().to_vec()));
        }
        anyhow::Ok(())
    })?;
    Ok(filled)
}

/// Makes the file. Each function comes with the name to show, and gets the [`address`] of its position.
pub fn elf_file<'a>(functions: impl Iterator<Item = (&'a str, &'a Function)>) -> Result<Vec<u8>> {
    let (mut symbols, mut locations): (Vec<_>, Vec<_>) =
        functions.map(|(name, function)| (symbol(name), source_location(function))).unzip();
    let code = addresses(symbols.len());
    // Trace Compass fails on a lookup of the last symbol, so that is a spare one.
    symbols.push("[end]".into());
    locations.push(source_location(&Function::default()));
    let (debug_sections, mut file) = (line_table(&code, &locations)?, Vec::new());
    let mut writer = Writer::new(Endianness::Little, true, &mut file);

    writer.reserve_file_header();
    let (text_name, text_index) = (writer.add_section_name(b".text"), writer.reserve_section_index());
    let mut debug_places = Vec::new();
    for (name, data) in &debug_sections {
        writer.reserve_section_index();
        debug_places.push((writer.add_section_name(name.as_bytes()), writer.reserve(data.len() as u64, 1)));
    }
    let strings: Vec<_> = symbols.iter().map(|symbol| writer.add_string(symbol.as_bytes())).collect();
    strings.iter().for_each(|_| _ = writer.reserve_symbol_index(Some(text_index)));
    writer.reserve_symtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab_section_index();
    writer.reserve_strtab()?;
    writer.reserve_shstrtab_section_index();
    writer.reserve_shstrtab()?;
    writer.reserve_section_headers();

    writer.write_file_header(&FileHeader {
        e_type: elf::ET_EXEC,
        e_machine: elf::EM_X86_64,
        ..Default::default()
    })?;
    debug_sections.iter().for_each(|(_, data)| writer.write(data));
    writer.write_null_symbol();
    for (index, string) in strings.into_iter().enumerate() {
        writer.write_symbol(&Sym {
            section: Some(text_index.0),
            st_name: writer.string_offset(Some(string)),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
            st_value: address(index),
            st_size: FUNCTION_BYTES,
            st_other: Default::default(),
            st_shndx: Default::default(),
        });
    }
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    writer.write_section_header(&SectionHeader {
        sh_name: writer.section_name_offset(Some(text_name)),
        sh_type: elf::SHT_NOBITS,
        sh_flags: elf::SHF_ALLOC | elf::SHF_EXECINSTR,
        sh_addr: code.start,
        sh_size: code.end - code.start,
        ..Default::default()
    });
    for ((_, data), (name, sh_offset)) in debug_sections.iter().zip(debug_places) {
        writer.write_section_header(&SectionHeader {
            sh_name: writer.section_name_offset(Some(name)),
            sh_type: elf::SHT_PROGBITS,
            sh_offset,
            sh_size: data.len() as u64,
            ..Default::default()
        });
    }
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    drop(writer);
    Ok(file)
}
