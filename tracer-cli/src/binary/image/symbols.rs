//! The symbols of a binary and of its debug file.

use std::ops::Range;

use object::read::elf::{ElfFile64, VersionTable};
use object::{Architecture, Endianness, Object, ObjectSymbol, SymbolFlags, SymbolKind, elf};

use super::{Image, last_before};
use crate::binary::ObjectFile;
use crate::binary::pe::undecorated;
use crate::text::decode;

pub(super) struct Variable {
    addresses: Range<u64>,
    name: Box<str>,
}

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

    pub fn is_mangled(&self) -> bool {
        self.name.starts_with("_Z") || self.name.starts_with("_R")
    }

    /// `parse`, for `parse.isra.0`.
    pub fn base_name(&self) -> &str {
        match self.name.split_once('.') {
            // Rust's older mangling writes `..` for `::`.
            Some((base, rest)) if !base.is_empty() && !rest.starts_with('.') => base,
            _ => &self.name,
        }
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
    read_named(symbol, symbol.name_bytes().ok()?, is_hidden_version)
}

fn read_named(symbol: &object::Symbol, name: &[u8], is_hidden_version: bool) -> Option<Symbol> {
    if symbol.kind() != SymbolKind::Text || symbol.address() == 0 {
        return None;
    }
    // The static table spells an old version `name@V1`, and the current one `name@@V2`.
    let mut pieces = name.split(|&byte| byte == b'@');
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

/// A definition or an import of a dynamic symbol.
pub struct Version<'a> {
    /// Such as `GLIBC_2.14`.
    pub name: Option<&'a [u8]>,
    /// `None` for an import.
    pub address: Option<u64>,
}

impl ObjectFile {
    /// Its dynamic symbols, each with the name of its version and whether that is an old one.
    fn dynamic_symbols<'a: 'f, 'f>(
        &'a self,
        object: &'f object::File<'a>,
    ) -> impl Iterator<Item = (object::Symbol<'a, 'f>, Option<&'a [u8]>, bool)> {
        let versions = versions(self);
        object.dynamic_symbols().map(move |symbol| {
            let Some((table, endian)) = &versions else { return (symbol, None, false) };
            let index = table.version_index(*endian, symbol.index());
            (
                symbol,
                table.version(index.index()).ok().flatten().map(|version| version.name()),
                index.is_hidden(),
            )
        })
    }

    /// The address of the current version of a plain function that other modules can call.
    pub fn export(&self, name: &str) -> Option<u64> {
        let object = self.object();
        let mut named = self.dynamic_symbols(&object).filter(|(symbol, ..)| symbol.name() == Ok(name));
        let symbol = named
            .find_map(|(symbol, _, is_old)| read_symbol(&symbol, is_old).filter(|it| !it.is_old_version))?;
        (symbol.is_defined && !symbol.is_indirect).then_some(symbol.address)
    }
}

impl Image {
    pub fn versions_of(&self, name: &str) -> impl Iterator<Item = Version<'_>> {
        let object = self.file.object();
        let named = self.file.dynamic_symbols(&object).filter(|(symbol, ..)| symbol.name() == Ok(name));
        let version = |(symbol, name, _): (object::Symbol, _, _)| Version {
            name,
            address: (!symbol.is_undefined()).then(|| symbol.address()),
        };
        named.map(version).collect::<Vec<_>>().into_iter()
    }

    /// Sorted by address, and then with the best name first.
    pub fn symbols(&self) -> &[Symbol] {
        self.symbols.get_or_init(|| {
            let object = self.file.object();
            let dynamic = self.file.dynamic_symbols(&object);
            let mut symbols: Vec<_> =
                dynamic.filter_map(|(symbol, _, is_old)| read_symbol(&symbol, is_old)).collect();
            let read = |symbol: object::Symbol| match self.architecture {
                Architecture::I386 if !self.is_elf => {
                    read_named(&symbol, undecorated(symbol.name_bytes().ok()?), false)
                }
                _ => read_symbol(&symbol, false),
            };
            for file in [Some(&self.file), self.debug_file()].into_iter().flatten() {
                symbols.extend(file.object().symbols().filter_map(read));
            }
            symbols.sort_by(|a, b| a.address.cmp(&b.address).then_with(|| a.rank().cmp(&b.rank())));
            symbols.dedup_by(|a, b| a.address == b.address && a.name == b.name);
            symbols
        })
    }

    /// All the names of `address`, the best first.
    pub fn symbols_at(&self, address: u64) -> &[Symbol] {
        let rest = &self.symbols()[self.symbols().partition_point(|symbol| symbol.address < address)..];
        &rest[..rest.iter().take_while(|symbol| symbol.address == address).count()]
    }

    /// All the names of the function that holds `address`, the best first.
    pub fn symbols_around(&self, address: u64) -> &[Symbol] {
        let Some(before) = last_before(self.symbols(), address, |symbol| symbol.address) else { return &[] };
        let symbols = self.symbols_at(before.address);
        let holds = before.address == address || symbols.iter().any(|it| it.range().contains(&address));
        if holds { symbols } else { &[] }
    }

    /// The symbol of the global or static variable that holds `address`, and how far into it that is.
    pub fn variable_around(&self, address: u64) -> Option<(String, u64)> {
        let variables = self.variables.get_or_init(|| self.read_variables());
        let variable = variables[..variables.partition_point(|it| it.addresses.start <= address)].last()?;
        variable
            .addresses
            .contains(&address)
            .then(|| (variable.name.to_string(), address - variable.addresses.start))
    }

    /// Sorted by address, and without those that lie within another.
    fn read_variables(&self) -> Vec<Variable> {
        let mut variables = Vec::new();
        for file in [Some(&self.file), self.debug_file()].into_iter().flatten() {
            let object = file.object();
            for symbol in object.symbols().chain(object.dynamic_symbols()) {
                if symbol.kind() == SymbolKind::Data && !symbol.is_undefined() && symbol.size() > 0 {
                    let name = symbol.name_bytes().unwrap_or_default().split(|&byte| byte == b'@').next();
                    let addresses = symbol.address()..symbol.address().saturating_add(symbol.size());
                    variables.push(Variable { addresses, name: decode(name.unwrap_or_default()).into() });
                }
            }
        }
        variables.sort_by_key(|variable| variable.addresses.start);
        variables.dedup_by(|later, kept| later.addresses.end <= kept.addresses.end);
        variables
    }

    pub fn defines(&self, name: &str) -> bool {
        self.symbols().iter().any(|symbol| symbol.is_defined && *symbol.name == *name)
    }

    /// Whether it calls the hooks of `-finstrument-functions` in another module.
    pub fn has_hooks(&self) -> bool {
        self.imports(tracer_rt::settings::ENTRY_HOOK)
    }

    /// Rust's standard library leaves the paths of its sources in even a stripped program.
    pub fn is_from_rustc(&self) -> bool {
        let has = |section, text: &[u8]| {
            self.file.section(section).is_some_and(|it| memchr::memmem::find(it, text).is_some())
        };
        has(".comment", b"rustc version") || has(".rodata", b"library/core/src/")
    }

    pub fn imports(&self, name: &str) -> bool {
        self.file.object().dynamic_symbols().any(|symbol| symbol.is_undefined() && symbol.name() == Ok(name))
    }
}
