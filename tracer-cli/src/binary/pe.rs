//! Windows modules: their identity, exports and unwind tables. Offsets are relative to the start of the module.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, Import, PeFile64};
use object::{LittleEndian as LE, Object, pe};

use super::prologue::Prologue;
use crate::text::decode;

const ENTRY_HOOKS: [&[u8]; 2] = [b"_penter", b"__cyg_profile_func_enter"];

pub struct Pe<'a>(PeFile64<'a>);

/// A `RUNTIME_FUNCTION`: start, end, and where its unwind information is.
type TableEntry = [u32; 3];

fn table_entry(bytes: &[u8; 12]) -> TableEntry {
    std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index]))
}

impl<'a> Pe<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Pe<'a>> {
        PeFile64::parse(bytes).ok().map(Pe)
    }

    /// As the shim logs it: the GUID and age of its PDB, or else its time stamp, size and checksum.
    pub fn build_id(&self) -> Vec<u8> {
        let (file, optional) = (self.0.nt_headers().file_header(), self.0.nt_headers().optional_header());
        match self.0.pdb_info() {
            Ok(Some(pdb)) => [&pdb.guid()[..], &pdb.age().to_le_bytes()].concat(),
            _ => [file.time_date_stamp.get(LE), optional.size_of_image(), optional.check_sum()]
                .map(u32::to_le_bytes)
                .concat(),
        }
    }

    /// Where the linker put the PDB. GNU ld writes a record with no path, just for the id.
    pub fn pdb_path(&self) -> Option<Vec<u8>> {
        Some(self.0.pdb_info().ok()??.path().to_vec()).filter(|path| !path.is_empty())
    }

    fn bytes_at(&self, offset: u64) -> Option<&'a [u8]> {
        self.0.section_table().pe_data_at(self.0.data(), offset.try_into().ok()?)
    }

    fn instructions(&self, offset: u64) -> impl Iterator<Item = Instruction> + use<'a> {
        Decoder::with_ip(64, self.bytes_at(offset).unwrap_or_default(), offset, DecoderOptions::NONE)
            .into_iter()
    }

    /// An incremental link makes a function's address that of a jump to it.
    pub fn past_thunk(&self, offset: u64) -> u64 {
        let is_thunk = |first: &Instruction| {
            first.mnemonic() == Mnemonic::Jmp && first.op0_kind() == OpKind::NearBranch64
        };
        self.instructions(offset).next().filter(is_thunk).map_or(offset, |jump| jump.near_branch64())
    }

    fn entry_at(&self, offset: u64) -> Option<TableEntry> {
        let directory = self.0.data_directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION)?;
        let table = directory.data(self.0.data(), &self.0.section_table()).ok()?.as_chunks().0;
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
        let table = self.0.export_table().ok()??;
        let index = table.addresses().iter().position(|address| u64::from(address.get(LE)) == offset)?;
        let place =
            table.name_ordinals().iter().position(|ordinal| usize::from(ordinal.get(LE).0) == index)?;
        table.name_from_pointer(table.name_pointers().get(place)?.get(LE)).ok().map(decode)
    }

    /// Where the import table has the addresses of the entry hooks.
    pub fn hook_imports(&self) -> Vec<u64> {
        let mut places = Vec::new();
        let Ok(Some(table)) = self.0.import_table() else { return places };
        let Ok(mut libraries) = table.descriptors() else { return places };
        while let Ok(Some(library)) = libraries.next() {
            let (start, is_ours) =
                (library.first_thunk.get(LE), |name: &[u8]| name.eq_ignore_ascii_case(b"tracer.dll"));
            let ours =
                table.thunks(start).ok().filter(|_| table.name(library.name.get(LE)).is_ok_and(is_ours));
            let Some(mut thunks) = ours else { continue };
            for (index, thunk) in
                (0..).zip(std::iter::from_fn(|| thunks.next::<pe::ImageNtHeaders64>().ok()?))
            {
                if matches!(table.import::<pe::ImageNtHeaders64>(thunk), Ok(Import::Name(_, name)) if ENTRY_HOOKS.contains(&name))
                {
                    places.push(u64::from(start) + 8 * index);
                }
            }
        }
        places
    }

    /// Finds the call of an entry hook, which may come before or after the prologue, and after `__chkstk`.
    pub fn prologue(&self, offset: u64, hook_imports: &[u64]) -> Option<Prologue> {
        let start = self.past_thunk(offset);
        let end = self.entry_at(start).map_or(start + 64, |entry| entry[1].into());
        let goes_to_hook = |it: &Instruction| {
            it.is_ip_rel_memory_operand() && hook_imports.contains(&it.ip_rel_memory_address())
        };
        let calls_hook = |call: &Instruction| match call.op0_kind() {
            OpKind::NearBranch64 => self
                .instructions(self.past_thunk(call.near_branch64()))
                .next()
                .is_some_and(|it| goes_to_hook(&it)),
            _ => goes_to_hook(call),
        };
        let own = self.instructions(start).take(256).take_while(|it| it.ip() < end);
        let call = own.filter(|it| it.mnemonic() == Mnemonic::Call).find(calls_hook)?;
        // Stack pointers are recorded rounded down, and a caller's is aligned.
        let frame_bytes = self.frame_at(call.ip())?.1.checked_next_multiple_of(16)?;
        Some(Prologue { site: call.next_ip(), frame_bytes })
    }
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
    fn only_the_part_of_a_prologue_that_has_run_counts() {
        // From last to first: movaps, sub rsp by 0x1000, sub rsp by 40, push rbx.
        let codes = [[20, 0x68], [2, 0], [12, 0x01], [0, 2], [5, 0x42], [1, 0x30]];
        assert_eq!([0, 1, 5, 99].map(|done| allocated(&codes, done)), [0, 8, 48, 4144].map(Some));
        assert_eq!(allocated(&codes[..3], 99), None);
    }
}
