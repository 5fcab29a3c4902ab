//! The unwind tables: where functions are, and where exceptions land in them.

use std::ops::Range;

use addr2line::gimli::{
    self, BaseAddresses, CfaRule, CieOrFde, DwEhPe, EhFrame, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Reader, UnwindSection,
};
use object::{Object, ObjectSection};

use super::{Image, Part, last_before};

#[derive(Default)]
pub(super) struct Table {
    /// The address of `.eh_frame`, and where it is in the file.
    address: u64,
    offsets: Range<usize>,
    entries: Vec<UnwindEntry>,
}

/// An FDE.
pub struct UnwindEntry {
    pub range: Range<u64>,
    /// Where it is in `.eh_frame`.
    pub offset: usize,
    pub exception_table: Option<u64>,
}

pub type EhFrameSection<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

impl Table {
    fn read(image: &Image) -> Option<Table> {
        let object = image.file.object();
        let section = object.section_by_name(".eh_frame")?;
        let (start, len) = (section.file_range()?.0 as usize, section.data().ok()?.len());
        let mut table =
            Table { address: section.address(), offsets: start..start + len, entries: Vec::new() };
        let (section, bases) = table.section(image);
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
            {
                table.entries.push(UnwindEntry {
                    range: entry.initial_address()..entry.end_address(),
                    offset: entry.offset(),
                    exception_table: entry
                        .lsda()
                        .map(gimli::Pointer::pointer)
                        .filter(|&address| address != 0),
                });
            }
        }
        table.entries.sort_by_key(|entry| entry.range.start);
        Some(table)
    }

    fn section<'a>(&self, image: &'a Image) -> (EhFrameSection<'a>, BaseAddresses) {
        let bytes = image.file.bytes.get(self.offsets.clone()).unwrap_or_default();
        (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(self.address))
    }
}

impl Image {
    fn unwind_table(&self) -> &Table {
        self.unwind.get_or_init(|| Table::read(self).unwrap_or_default())
    }

    pub fn eh_frame(&self) -> (EhFrameSection<'_>, BaseAddresses) {
        self.unwind_table().section(self)
    }

    /// Sorted by address.
    pub fn unwind_entries(&self) -> &[UnwindEntry] {
        &self.unwind_table().entries
    }

    /// The entry that covers an instruction.
    pub fn unwind_entry(&self, address: u64) -> Option<FrameDescriptionEntry<EndianSlice<'_, LittleEndian>>> {
        let offset = last_before(self.unwind_entries(), address, |entry| entry.range.start)?.offset;
        let (section, bases) = self.eh_frame();
        let entry = section.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset).ok()?;
        entry.contains(address).then_some(entry)
    }

    /// How to find the caller's stack pointer at an instruction.
    pub fn cfa_rule(&self, address: u64) -> Option<CfaRule<usize>> {
        let (entry, (section, bases)) = (self.unwind_entry(address)?, self.eh_frame());
        let mut context = gimli::UnwindContext::new();
        Some(entry.unwind_info_for_address(&section, &bases, &mut context, address).ok()?.cfa().clone())
    }

    /// Where exceptions land in a part. `None` if its table has a form that is not known here.
    pub fn landings(&self, part: &Part) -> Option<Vec<Landing>> {
        let entries = self.unwind_entries();
        let rest = &entries[entries.partition_point(|entry| entry.range.start < part.range.start)..];
        let mut landings = Vec::new();
        for entry in rest.iter().take_while(|entry| entry.range.start < part.range.end) {
            if let Some(table) = entry.exception_table {
                landings.extend(read_call_sites(self.bytes_from(table), entry.range.start)?);
            }
        }
        Some(landings)
    }
}

/// An exception in `calls` goes on at `pad`.
pub struct Landing {
    pub calls: Range<u64>,
    pub pad: u64,
}

/// Reads the call-site table that gcc's and clang's personality routines use. Its offsets count from `base`.
fn read_call_sites(bytes: &[u8], base: u64) -> Option<Vec<Landing>> {
    let mut table = EndianSlice::new(bytes, LittleEndian);
    let encoding = |table: &mut EndianSlice<LittleEndian>| table.read_u8().ok().map(DwEhPe);
    // A table may have its landing pads count from another base, which is not followed here.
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
        let (start, len, pad) = (base.checked_add(number()?)?, number()?, number()?);
        table.read_uleb128().ok()?;
        if pad != 0 {
            landings.push(Landing { calls: start..start.checked_add(len)?, pad: base.checked_add(pad)? });
        }
    }
    Some(landings)
}
