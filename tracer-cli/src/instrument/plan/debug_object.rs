//! The head of an ELF object that tells a debugger of the stubs and their unwind records, which follow it.

use object::elf::{self, FileHeader64, SectionHeader64};
use object::{LittleEndian, bytes_of, from_bytes_mut};

type Header = FileHeader64<LittleEndian>;
type Section = SectionHeader64<LittleEndian>;

const NAMES: &[u8; 32] = b"\0.text\0.eh_frame\0.shstrtab\0\0\0\0\0\0";
const SECTIONS: usize = 4;
const NAMES_AT: usize = size_of::<Header>() + SECTIONS * size_of::<Section>();
pub const HEAD_BYTES: u32 = (NAMES_AT + NAMES.len()) as u32;

/// For a head at offset `at` of the plan, where the stubs end. Also returns where in the plan the addresses of its two
/// sections are, which count from the start of the plan until that is mapped.
pub fn head(at: u32, record_bytes: u32) -> (Vec<u8>, [u32; 2]) {
    let mut head = vec![0; size_of::<Header>()];
    head[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    let (header, _) = from_bytes_mut::<Header>(&mut head).expect("the bytes have its size");
    header.e_type.set(LittleEndian, elf::ET_REL);
    header.e_machine.set(LittleEndian, super::cpu::ELF_MACHINE);
    header.e_version.set(LittleEndian, 1);
    header.e_shoff.set(LittleEndian, size_of::<Header>() as u64);
    header.e_ehsize.set(LittleEndian, size_of::<Header>() as u16);
    header.e_shentsize.set(LittleEndian, size_of::<Section>() as u16);
    header.e_shnum.set(LittleEndian, SECTIONS as u16);
    header.e_shstrndx.set(LittleEndian, elf::SymbolSection(3));
    let sections = [
        (0, elf::SHT_NULL, Default::default(), 0, 0, 0),
        (1, elf::SHT_NOBITS, elf::SHF_ALLOC | elf::SHF_EXECINSTR, 0, 0, at),
        (7, elf::SHT_PROGBITS, elf::SHF_ALLOC, at + HEAD_BYTES, HEAD_BYTES, record_bytes),
        (17, elf::SHT_STRTAB, Default::default(), 0, NAMES_AT as u32, NAMES.len() as u32),
    ];
    for (name, kind, flags, address, offset, size) in sections {
        let mut bytes = [0; size_of::<Section>()];
        let (section, _) = from_bytes_mut::<Section>(&mut bytes).expect("the bytes have its size");
        section.sh_name.set(LittleEndian, name);
        section.sh_type.set(LittleEndian, kind);
        section.sh_flags.set(LittleEndian, flags);
        section.sh_addr.set(LittleEndian, address.into());
        section.sh_offset.set(LittleEndian, offset.into());
        section.sh_size.set(LittleEndian, size.into());
        head.extend(bytes_of(section));
    }
    head.extend(NAMES);
    let address_of =
        |index| size_of::<Header>() + index * size_of::<Section>() + std::mem::offset_of!(Section, sh_addr);
    (head, [1, 2].map(|index| at + address_of(index) as u32))
}
