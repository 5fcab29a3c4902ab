//! The addresses that the loader writes into a binary's data.

use object::{Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::{Area, Image};
use crate::binary::x86_64;

#[derive(Default)]
pub struct Relocations {
    /// By address.
    slots: FxHashMap<u64, Slot>,
    code_pointers: Vec<u64>,
}

/// An entry of the global offset table.
pub struct Slot {
    /// What the loader looks up for it, in all modules.
    pub symbol: Option<String>,
    /// What it holds if no other module has a say, or 0.
    pub value: u64,
    /// Whether this file defines the symbol.
    pub is_own: bool,
}

impl Image {
    fn relocations(&self) -> &Relocations {
        self.relocations.get_or_init(|| {
            let (object, mut all) = (self.file.object(), Relocations::default());
            let symbols = object.dynamic_symbol_table();
            let is_code = |address: &u64| self.area(*address) == Some(Area::Code);
            // A static program has no dynamic symbols, and so its ifuncs' relocations do not count as dynamic.
            let tables: Vec<_> =
                object.sections().filter(|it| self.area(it.address()) == Some(Area::OffsetTable)).collect();
            let of_ifuncs = tables.iter().flat_map(|table| table.relocations());
            for (place, relocation) in object.dynamic_relocations().into_iter().flatten().chain(of_ifuncs) {
                let symbol = match (relocation.target(), &symbols) {
                    (RelocationTarget::Symbol(index), Some(symbols)) => symbols.symbol_by_index(index).ok(),
                    _ => None,
                };
                let value =
                    symbol.as_ref().map_or(0, |it| it.address()).wrapping_add_signed(relocation.addend());
                all.code_pointers.extend(Some(value).filter(is_code));
                if self.area(place) == Some(Area::OffsetTable) {
                    let is_own = symbol.as_ref().is_some_and(|it| !it.is_undefined());
                    let symbol = symbol.and_then(|it| Some(it.name().ok()?.to_owned()));
                    all.slots.insert(place, Slot { symbol, value, is_own });
                }
            }
            // Without a relocation, or with a packed one, the address stands in the data itself.
            for section in self.sections.iter().filter(|section| section.area == Area::Data) {
                let bytes = &self.file.bytes[section.offsets.clone()];
                let aligned = bytes.get(section.start.wrapping_neg() as usize % 8..).unwrap_or_default();
                let words = aligned.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
                all.code_pointers.extend(words.filter(is_code));
            }
            all.code_pointers.sort_unstable();
            all.code_pointers.dedup();
            all
        })
    }

    /// The addresses in code that data holds, sorted.
    pub fn code_pointers(&self) -> &[u64] {
        &self.relocations().code_pointers
    }

    /// The entries of the offset table that the loader fills, with their addresses.
    pub fn slots(&self) -> impl Iterator<Item = (u64, &Slot)> {
        self.relocations().slots.iter().map(|(&address, slot)| (address, slot))
    }

    /// The entry of the offset table that the PLT stub at `address` jumps through, if there is a stub.
    pub fn slot_of_stub(&self, address: u64) -> Option<u64> {
        match (self.area(address), self.architecture) {
            (Some(Area::Stubs), Architecture::X86_64) => x86_64::slot_of_stub(self, address),
            _ => None,
        }
    }

    /// The name of what a call through this entry of the offset table reaches.
    pub fn import(&self, slot: u64) -> Option<&str> {
        self.relocations().slots.get(&slot)?.symbol.as_deref()
    }

    /// The entries of the offset table that only another module can fill, and their names.
    pub fn imported_slots(&self) -> impl Iterator<Item = (u64, &str)> {
        let slots = self.relocations().slots.iter().filter(|(_, slot)| !slot.is_own);
        slots.filter_map(|(&address, slot)| Some((address, slot.symbol.as_deref()?)))
    }

    /// The function of this file that a slot holds, unless another module's takes its place.
    pub fn own_function(&self, slot: u64) -> Option<u64> {
        let relocated = self.relocations().slots.get(&slot).map(|slot| slot.value);
        let stored = self.bytes_from(slot).first_chunk().map(|word| u64::from_le_bytes(*word));
        [relocated, stored].into_iter().flatten().find(|&address| address != 0)
    }
}
