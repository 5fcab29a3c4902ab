//! The unwind tables: where functions are, and where exceptions land in them.

use std::ops::Range;

use addr2line::gimli::{
    self, BaseAddresses, CieOrFde, DwEhPe, EhFrame, EndianSlice, LittleEndian, Reader, UnwindSection,
};
use object::{Object, ObjectSection};

use super::image::{Image, Part};

pub fn parts(file: &object::File) -> Vec<Part> {
    let Some(section) = file.section_by_name(".eh_frame") else { return Vec::new() };
    let table = EhFrame::new(section.data().unwrap_or_default(), LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut entries = table.entries(&bases);
    let part = |entry| {
        let CieOrFde::Fde(partial) = entry else { return None };
        let entry = partial.parse(EhFrame::cie_from_offset).ok()?;
        let exception_table = entry.lsda().map(gimli::Pointer::pointer).filter(|&address| address != 0);
        Some(Part { range: entry.initial_address()..entry.end_address(), exception_table })
    };
    std::iter::from_fn(|| entries.next().ok()?).filter_map(part).collect()
}

/// An exception in `calls` goes on at `pad`.
pub struct Landing {
    pub calls: Range<u64>,
    pub pad: u64,
}

/// Reads the call-site table that gcc's and clang's personality routines use. `None` if it has a form that is
/// not known here.
pub fn landings(image: &Image, part: &Part) -> Option<Vec<Landing>> {
    let Some(address) = part.exception_table else { return Some(Vec::new()) };
    let mut table = EndianSlice::new(image.bytes_from(address), LittleEndian);
    let encoding = |table: &mut EndianSlice<LittleEndian>| table.read_u8().ok().map(DwEhPe);
    // Landing pads that count from somewhere else than the part's start.
    if encoding(&mut table)? != gimli::DW_EH_PE_omit {
        return None;
    }
    if encoding(&mut table)? != gimli::DW_EH_PE_omit {
        table.read_uleb128().ok()?;
    }
    let (encoding, len) = (encoding(&mut table)?, table.read_uleb128().ok()?);
    let mut table = table.split(len.try_into().ok()?).ok()?;
    let mut landings = Vec::new();
    while !table.is_empty() {
        let mut number = || match encoding {
            gimli::DW_EH_PE_uleb128 => table.read_uleb128().ok(),
            gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => table.read_u32().ok().map(u64::from),
            _ => None,
        };
        let (start, len, pad) = (part.range.start.checked_add(number()?)?, number()?, number()?);
        table.read_uleb128().ok()?;
        if pad != 0 {
            landings.push(Landing {
                calls: start..start.checked_add(len)?,
                pad: part.range.start.checked_add(pad)?,
            });
        }
    }
    Some(landings)
}
