//! Where a function's source begins. The line of its first instruction can be that of a callee that was inlined.

use addr2line::gimli::{self, AttributeValue, constants as dw};

use super::{Dwarf, Reader};
use crate::text::decode;

/// An instance leads to its definition, and that to its declaration.
const MAX_REFERENCES: usize = 4;

pub struct Declaration {
    pub file: String,
    pub line: u32,
    /// That of the file which was compiled. clang and rustc record one, and gcc does not.
    pub md5: Option<[u8; 16]>,
}

type Unit<'u, 'a> = gimli::UnitRef<'u, Reader<'a>>;

/// An attribute of a function's entry, or else of those that it leads to.
fn inherited<'a>(
    unit: Unit<'_, 'a>,
    mut offset: gimli::UnitOffset,
    name: gimli::DwAt,
) -> Option<AttributeValue<Reader<'a>>> {
    for _ in 0..MAX_REFERENCES {
        let entry = unit.entry(offset).ok()?;
        if let Some(value) = entry.attr_value(name) {
            return Some(value);
        }
        let next = entry.attr_value(dw::DW_AT_abstract_origin).or(entry.attr_value(dw::DW_AT_specification));
        let Some(AttributeValue::UnitRef(next)) = next else { return None };
        offset = next;
    }
    None
}

fn declared(unit: Unit, offset: gimli::UnitOffset) -> Option<Declaration> {
    let line = inherited(unit, offset, dw::DW_AT_decl_line)?.udata_value()?.try_into().ok()?;
    let AttributeValue::FileIndex(index) = inherited(unit, offset, dw::DW_AT_decl_file)? else { return None };
    let header = unit.line_program.as_ref()?.header();
    let entry = header.file(index)?;
    let text = |value| Some(decode(unit.attr_string(value).ok()?.slice()));
    let mut file = std::path::PathBuf::from(decode(unit.comp_dir.unwrap_or_default().slice()));
    if entry.directory_index() != 0 {
        file.push(text(entry.directory(header)?)?);
    }
    file.push(text(entry.path_name())?);
    let md5 = Some(*entry.md5()).filter(|md5| header.file_has_md5() && *md5 != [0; 16]);
    Some(Declaration { file: file.to_string_lossy().into(), line, md5 })
}

impl Dwarf {
    /// Of the function that starts at `address`.
    pub fn declaration(&self, address: u64) -> Option<Declaration> {
        self.with_dependent(|storage, tables| {
            let mut frames = tables.finish(storage, tables.context.find_frames(address)).ok()?;
            let outermost = std::iter::from_fn(|| frames.next().ok()?).last()?;
            let unit = tables.finish(storage, tables.context.find_dwarf_and_unit(address))?;
            // A split unit has no table of files, so there the function's first line of code has to do.
            outermost.dw_die_offset.and_then(|offset| declared(unit, offset)).or_else(|| {
                let location = outermost.location?;
                Some(Declaration { file: decode(location.file?.as_bytes()), line: location.line?, md5: None })
            })
        })
    }
}
