//! Windows modules: their identity, exports and unwind tables. Offsets are relative to the start of the module.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use object::read::pe::{
    DataDirectories, ImageNtHeaders, ImageOptionalHeader, Import, PeFile, PeFile32, PeFile64, SectionTable,
};
use object::{FileKind, LittleEndian as LE, Object, pe};

use super::prologue::Prologue;
use crate::text::decode;

const ENTRY_HOOKS: [&[u8]; 2] = [b"_penter", tracer_rt::settings::ENTRY_HOOK.as_bytes()];
const SHIMS: [&[u8]; 2] = [b"tracer.dll", b"tracer32.dll"];

pub struct Pe<'a> {
    bytes: &'a [u8],
    sections: SectionTable<'a>,
    directories: DataDirectories<'a>,
    /// As the shim logs it: the GUID and age of its PDB, or else its time stamp, size and checksum.
    pub build_id: Vec<u8>,
    /// Where the linker put the PDB. GNU ld writes a record with no path, just for the id.
    pub pdb_path: Option<Vec<u8>>,
    /// Where it would like to be loaded. 32-bit code has whole addresses, which count from there.
    base: u64,
    is_32_bit: bool,
}

/// A `RUNTIME_FUNCTION`: start, end, and where its unwind information is.
type TableEntry = [u32; 3];

fn table_entry(bytes: &[u8; 12]) -> TableEntry {
    std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index]))
}

impl<'a> Pe<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Pe<'a>> {
        match FileKind::parse(bytes).ok()? {
            FileKind::Pe32 => Some(Pe::new(&PeFile32::parse(bytes).ok()?)),
            _ => Some(Pe::new(&PeFile64::parse(bytes).ok()?)),
        }
    }

    fn new<Headers: ImageNtHeaders>(file: &PeFile<'a, Headers>) -> Pe<'a> {
        let (header, optional) = (file.nt_headers().file_header(), file.nt_headers().optional_header());
        let pdb = file.pdb_info().ok().flatten();
        let stamps = [header.time_date_stamp.get(LE), optional.size_of_image(), optional.check_sum()];
        Pe {
            bytes: file.data(),
            sections: file.section_table(),
            directories: file.data_directories(),
            build_id: match &pdb {
                Some(pdb) => [&pdb.guid()[..], &pdb.age().to_le_bytes()].concat(),
                None => stamps.map(u32::to_le_bytes).concat(),
            },
            pdb_path: pdb.map(|pdb| pdb.path().to_vec()).filter(|path| !path.is_empty()),
            base: optional.image_base(),
            is_32_bit: !file.is_64(),
        }
    }

    fn bytes_at(&self, offset: u64) -> Option<&'a [u8]> {
        self.sections.pe_data_at(self.bytes, offset.try_into().ok()?)
    }

    fn instructions(&self, offset: u64) -> impl Iterator<Item = Instruction> + use<'a> {
        let bits = if self.is_32_bit { 32 } else { 64 };
        Decoder::with_ip(bits, self.bytes_at(offset).unwrap_or_default(), offset, DecoderOptions::NONE)
            .into_iter()
    }

    /// An incremental link makes a function's address that of a jump to it.
    pub fn past_thunk(&self, offset: u64) -> u64 {
        let jump = self.instructions(offset).next().filter(|first| first.mnemonic() == Mnemonic::Jmp);
        jump.and_then(|jump| direct_target(&jump)).unwrap_or(offset)
    }

    fn entry_at(&self, offset: u64) -> Option<TableEntry> {
        let directory = self.directories.get(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION)?;
        let table = directory.data(self.bytes, &self.sections).ok()?.as_chunks().0;
        let before =
            table[..table.partition_point(|entry| u64::from(table_entry(entry)[0]) <= offset)].last();
        before.map(table_entry).filter(|entry| offset < entry[1].into())
    }

    /// The start of the function that holds `offset`, and the bytes from its caller's stack pointer down to its own
    /// there. Without an entry in `.pdata`, it is a leaf that has only its return address.
    fn frame_at(&self, offset: u64) -> Option<(u64, u32)> {
        const CHAINED: u8 = 4 << 3;
        let Some(mut entry) = self.entry_at(offset) else { return Some((offset, 8)) };
        let (mut done, mut bytes) = (offset - u64::from(entry[0]), 8u32);
        for _ in 0..32 {
            let (&[flags, _, count, _], rest) = self.bytes_at(entry[2].into())?.split_first_chunk()?;
            let codes = rest.as_chunks().0.get(..count.into())?;
            bytes = bytes.checked_add(allocated(codes, done)?)?;
            if flags & CHAINED == 0 {
                return Some((entry[0].into(), bytes));
            }
            (entry, done) =
                (table_entry(rest.get(codes.len().next_multiple_of(2) * 2..)?.first_chunk()?), u64::MAX);
        }
        None
    }

    /// `None` for a leaf, which `.pdata` does not list.
    pub fn function_start(&self, offset: u64) -> Option<u64> {
        self.entry_at(offset).and(self.frame_at(offset)).map(|(start, _)| start)
    }

    pub fn export_at(&self, offset: u64) -> Option<String> {
        let table = self.directories.export_table(self.bytes, &self.sections).ok()??;
        let index = table.addresses().iter().position(|address| u64::from(address.get(LE)) == offset)?;
        let place =
            table.name_ordinals().iter().position(|ordinal| usize::from(ordinal.get(LE).0) == index)?;
        table.name_from_pointer(table.name_pointers().get(place)?.get(LE)).ok().map(decode)
    }

    /// Where the import table has the addresses of the entry hooks.
    pub fn hook_imports(&self) -> Vec<u64> {
        if self.is_32_bit {
            self.hook_imports_by::<pe::ImageNtHeaders32>()
        } else {
            self.hook_imports_by::<pe::ImageNtHeaders64>()
        }
    }

    fn hook_imports_by<Headers: ImageNtHeaders>(&self) -> Vec<u64> {
        let mut places = Vec::new();
        let Ok(Some(table)) = self.directories.import_table(self.bytes, &self.sections) else {
            return places;
        };
        let Ok(mut libraries) = table.descriptors() else { return places };
        while let Ok(Some(library)) = libraries.next() {
            let start = library.first_thunk.get(LE);
            let is_ours = |name: &[u8]| SHIMS.iter().any(|shim| name.eq_ignore_ascii_case(shim));
            let ours =
                table.thunks(start).ok().filter(|_| table.name(library.name.get(LE)).is_ok_and(is_ours));
            let Some(mut thunks) = ours else { continue };
            for (index, thunk) in std::iter::from_fn(|| thunks.next::<Headers>().ok()?).enumerate() {
                if matches!(table.import::<Headers>(thunk), Ok(Import::Name(_, name)) if ENTRY_HOOKS.contains(&name))
                {
                    places.push(u64::from(start) + (size_of::<Headers::ImageThunkData>() * index) as u64);
                }
            }
        }
        places
    }

    /// The place in the module that a call or a jump reads its target from.
    fn slot_of(&self, instruction: &Instruction) -> Option<u64> {
        if self.is_32_bit && instruction.op0_kind() == OpKind::Memory {
            return instruction.memory_displacement64().checked_sub(self.base);
        }
        instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address())
    }

    /// Finds the call of an entry hook, which may come before or after the prologue, and after `__chkstk`.
    pub fn prologue(&self, offset: u64, hook_imports: &[u64]) -> Option<Prologue> {
        let start = self.past_thunk(offset);
        let end = self.entry_at(start).map(|entry| entry[1].into());
        let goes_to_hook =
            |it: &Instruction| self.slot_of(it).is_some_and(|slot| hook_imports.contains(&slot));
        let calls_hook = |call: &Instruction| match direct_target(call) {
            Some(target) => {
                self.instructions(self.past_thunk(target)).next().is_some_and(|it| goes_to_hook(&it))
            }
            None => goes_to_hook(call),
        };
        let is_own = |it: &Instruction| match end {
            Some(end) => it.ip() < end,
            None => !matches!(it.mnemonic(), Mnemonic::Ret | Mnemonic::Int3),
        };
        let own = self.instructions(start).take(256).take_while(is_own);
        let call = own.filter(|it| it.mnemonic() == Mnemonic::Call).find(calls_hook)?;
        let frame_bytes = if self.is_32_bit {
            // A hook finds the function's return address where it can, so nothing more is certain to be there.
            4 * tracer_rt::record::X86_WINDOWS_SP_SCALE
        } else {
            // Stack pointers are recorded rounded down, and a caller's is aligned.
            self.frame_at(call.ip())?.1.checked_next_multiple_of(16)?
        };
        Some(Prologue { site: call.next_ip(), frame_bytes })
    }
}

fn direct_target(branch: &Instruction) -> Option<u64> {
    matches!(branch.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64)
        .then(|| branch.near_branch_target())
}

/// The name that a function would have with 64 bits. With 32, its calling convention adds a first character, and perhaps
/// the size of its arguments. Microsoft's C++ names say all that within.
pub fn undecorated(symbol: &[u8]) -> &[u8] {
    if symbol.starts_with(b"?") {
        return symbol;
    }
    let name = symbol.strip_prefix(b"_").or(symbol.strip_prefix(b"@")).unwrap_or(symbol);
    name.split(|&byte| byte == b'@').next().unwrap_or(name)
}

/// The stack that a prologue has taken after its first `done` bytes, by its unwind codes.
fn allocated(mut codes: &[[u8; 2]], done: u64) -> Option<u32> {
    let mut total = 0u32;
    while let Some(&[end, code]) = codes.first() {
        let operand = |index: usize| codes.get(index).map(|slot| u32::from(u16::from_le_bytes(*slot)));
        let (slots, bytes) = match (code & 0xf, u32::from(code >> 4)) {
            (0, _) => (1, 8),
            (1, 0) => (2, operand(1)? * 8),
            (1, _) => (3, operand(1)? | operand(2)? << 16),
            (2, size) => (1, size * 8 + 8),
            // The frame pointer and, since version 2, the epilogues.
            (3 | 6, _) => (1, 0),
            // Registers that are saved by a move.
            (4 | 8, _) => (2, 0),
            (5 | 9, _) => (3, 0),
            _ => return None,
        };
        total = total.checked_add(if u64::from(end) <= done { bytes } else { 0 })?;
        codes = codes.get(slots..)?;
    }
    Some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_calling_convention_is_taken_off_a_name() {
        for (symbol, name) in [
            ("_main", "main"),
            ("__start@12", "_start"),
            ("@fast@8", "fast"),
            ("vector@@16", "vector"),
            ("__ZN1a1bEv@4", "_ZN1a1bEv"),
            ("?f@@YGXH@Z", "?f@@YGXH@Z"),
        ] {
            assert_eq!(undecorated(symbol.as_bytes()), name.as_bytes());
        }
    }

    #[test]
    fn only_the_part_of_a_prologue_that_has_run_counts() {
        // From last to first: movaps, sub rsp by 0x1000, sub rsp by 40, push rbx.
        let codes = [[20, 0x68], [2, 0], [12, 0x01], [0, 2], [5, 0x42], [1, 0x30]];
        assert_eq!([0, 1, 5, 99].map(|done| allocated(&codes, done)), [0, 8, 48, 4144].map(Some));
        assert_eq!(allocated(&codes[..3], 99), None);
    }
}
