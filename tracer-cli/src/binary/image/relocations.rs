//! The addresses that the loader writes into a binary's data.

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::{Area, Image};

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
}

impl Image {
    fn relocations(&self) -> &Relocations {
        self.relocations.get_or_init(|| {
            let (object, mut all) = (self.file.object(), Relocations::default());
            let symbols = object.dynamic_symbol_table();
            let is_code = |address: &u64| self.area(*address) == Some(Area::Code);
            for (place, relocation) in object.dynamic_relocations().into_iter().flatten() {
                let symbol = match (relocation.target(), &symbols) {
                    (RelocationTarget::Symbol(index), Some(symbols)) => symbols.symbol_by_index(index).ok(),
                    _ => None,
                };
                let value =
                    symbol.as_ref().map_or(0, |it| it.address()).wrapping_add_signed(relocation.addend());
                all.code_pointers.extend(Some(value).filter(is_code));
                if self.area(place) == Some(Area::OffsetTable) {
                    let symbol = symbol.and_then(|it| Some(it.name().ok()?.to_owned()));
                    all.slots.insert(place, Slot { symbol, value });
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

    /// The name of what a call through this entry of the offset table reaches.
    pub fn import(&self, slot: u64) -> Option<&str> {
        self.relocations().slots.get(&slot)?.symbol.as_deref()
    }

    /// The function of this file that a slot holds, unless another module's takes its place.
    pub fn own_function(&self, slot: u64) -> Option<u64> {
        let relocated = self.relocations().slots.get(&slot).map(|slot| slot.value);
        let stored = self.bytes_from(slot).first_chunk().map(|word| u64::from_le_bytes(*word));
        [relocated, stored].into_iter().flatten().find(|&address| address != 0)
    }
}
