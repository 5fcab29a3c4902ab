//! The function symbols of a binary and of its debug file.

use std::ops::Range;

use object::read::elf::{ElfFile64, VersionTable};
use object::{Endianness, Object, ObjectSymbol, SymbolFlags, SymbolKind, elf};

use super::{Image, last_before};
use crate::binary::ObjectFile;
use crate::text::decode;

pub struct Symbol {
    /// Without its version.
    pub name: Box<str>,
    pub address: u64,
    pub size: u64,
    /// False for the PLT entry that stands for an imported function in a fixed program.
    pub is_defined: bool,
    pub is_global: bool,
    pub is_weak: bool,
    /// It is an ifunc: the address is that of a resolver, which the loader asks for the function's code.
    pub is_indirect: bool,
    /// Only programs that were linked against an earlier release of the library can reach it.
    pub is_old_version: bool,
}

impl Symbol {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    pub fn is_cold(&self) -> bool {
        self.name.split('.').skip(1).any(|suffix| suffix == "cold")
    }

    /// Among the names of one address, the lowest is most likely the one in the source.
    fn rank(&self) -> impl Ord {
        let underscores = self.name.bytes().take_while(|&byte| byte == b'_').count();
        let name = &*self.name;
        (
            name.contains('.'),
            self.is_old_version,
            !self.is_global,
            underscores,
            self.is_weak,
            name.len(),
            name,
        )
    }
}

/// The versions of a file's dynamic symbols.
fn versions(file: &ObjectFile) -> Option<(VersionTable<'_, elf::FileHeader64<Endianness>>, Endianness)> {
    let elf = ElfFile64::<Endianness>::parse(&**file.bytes).ok()?;
    Some((elf.elf_section_table().versions(elf.endian(), elf.data()).ok()??, elf.endian()))
}

fn read_symbol(symbol: &object::Symbol, is_hidden_version: bool) -> Option<Symbol> {
    if symbol.kind() != SymbolKind::Text || symbol.address() == 0 {
        return None;
    }
    // The static table spells an old version `name@V1`, and the current one `name@@V2`.
    let mut pieces = symbol.name_bytes().ok()?.split(|&byte| byte == b'@');
    let name = pieces.next().filter(|name| !name.is_empty())?;
    Some(Symbol {
        name: decode(name).into(),
        address: symbol.address(),
        size: symbol.size(),
        is_defined: !symbol.is_undefined(),
        is_global: symbol.is_global(),
        is_weak: symbol.is_weak(),
        is_indirect: matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == elf::STT_GNU_IFUNC),
        is_old_version: !symbol.is_undefined() && (is_hidden_version || pieces.count() == 1),
    })
}

impl Image {
    /// Sorted by address, and then with the best name first.
    pub fn symbols(&self) -> &[Symbol] {
        self.symbols.get_or_init(|| {
            let (mut symbols, versions) = (Vec::new(), versions(&self.file));
            for symbol in self.file.object().dynamic_symbols() {
                let version =
                    versions.as_ref().map(|(table, endian)| table.version_index(*endian, symbol.index()));
                symbols.extend(read_symbol(&symbol, version.is_some_and(|it| it.is_hidden())));
            }
            for file in [Some(&self.file), self.debug_file()].into_iter().flatten() {
                symbols.extend(file.object().symbols().filter_map(|symbol| read_symbol(&symbol, false)));
            }
            symbols.sort_by(|a, b| a.address.cmp(&b.address).then_with(|| a.rank().cmp(&b.rank())));
            symbols.dedup_by(|a, b| a.address == b.address && a.name == b.name);
            symbols
        })
    }

    /// All the names of `address`, the best first.
    pub fn symbols_at(&self, address: u64) -> &[Symbol] {
        let rest = &self.symbols()[self.symbols().partition_point(|symbol| symbol.address < address)..];
        &rest[..rest.partition_point(|symbol| symbol.address == address)]
    }

    /// All the names of the function that holds `address`, the best first.
    pub fn symbols_around(&self, address: u64) -> &[Symbol] {
        let Some(before) = last_before(self.symbols(), address, |symbol| symbol.address) else { return &[] };
        let symbols = self.symbols_at(before.address);
        let holds = before.address == address || symbols.iter().any(|it| it.range().contains(&address));
        if holds { symbols } else { &[] }
    }

    pub fn defines(&self, name: &str) -> bool {
        self.symbols().iter().any(|symbol| symbol.is_defined && *symbol.name == *name)
    }

    /// Whether it is the shim, or has linked the shim's static library.
    pub fn has_shim(&self) -> bool {
        self.defines("tracer_shim_mark")
    }

    pub fn imports(&self, name: &str) -> bool {
        self.file.object().dynamic_symbols().any(|symbol| symbol.is_undefined() && symbol.name() == Ok(name))
    }
}
