//! The stack maps of the program and its libraries. No symbol or segment leads to them, so the file must tell.

use tracer_rt::jit::ranges::Entry;
use tracer_rt::stackmap::{Function, SECTION_NAME};

use super::lock::Patience;
use super::memory::{Table, table};
use super::publish::Publisher;
use super::stack_maps::{StackMaps, Status, functions};
use crate::os::linux::elf::{Module, find_module};
use crate::os::linux::symbol_table::MappedFile;
use crate::text::Path;

/// Runs `action` on an index that has nothing of modules that are gone.
pub fn with_index<T>(
    action: impl FnOnce(&mut StackMaps, &Publisher) -> Result<T, Status>,
) -> Result<T, Status> {
    let unloads = find_module(|first| Some(first.unloads)).unwrap_or(0);
    let result = super::change(Patience::Endless, |state, publisher| {
        if state.maps.unloads < unloads {
            state.maps.unloads = unloads;
            state.maps.remove_modules(publisher);
        }
        action(&mut state.maps, publisher)
    });
    result.unwrap_or(Err(Status::NoMemory))
}

/// Adds a module to the index, unless it is there. `Ok` means that it has stack maps.
#[inline(never)]
pub fn search(module: &Module) -> Result<(), Status> {
    let (start, end) = module.range();
    let addresses = start.wrapping_add(module.bias) as u64..end.wrapping_add(module.bias) as u64;
    with_index(|maps, publisher| {
        if let Some(entry) = maps.modules.first_in(&addresses) {
            return Some(Status::from_field(entry.fields[0]))
                .filter(|&it| it != Status::Ok)
                .map_or(Ok(()), Err);
        }
        let result = add_sections(module, maps, publisher);
        // A lack of descriptors or memory may pass.
        if !matches!(result, Err(Status::Unreadable | Status::NoMemory)) {
            maps.modules.insert(Entry {
                addresses,
                fields: [result.err().unwrap_or(Status::Ok) as u64],
                text: &[],
            });
        }
        result
    })
}

fn add_sections(module: &Module, maps: &mut StackMaps, publisher: &Publisher) -> Result<(), Status> {
    if module.is_vdso() {
        return Err(Status::NoSection);
    }
    let file = MappedFile::of_module(module, &mut Path::new()).ok_or(Status::Unreadable)?;
    let mut result = Err(Status::NoSection);
    for section in file.object().sections_named(SECTION_NAME).filter(|section| section.size != 0) {
        let start = section.address.wrapping_add(module.bias);
        let bytes = module.loaded_bytes(start, section.size).ok_or(Status::Damaged)?;
        let own = own_addresses(module, bytes).ok_or(Status::NoMemory)?;
        let address_of = |function: &Function| {
            let own = own.at((start + function.address_offset) as u64).map(|entry| entry.fields[0]);
            Some(own.unwrap_or(function.address)).filter(|&it| module.contains(it as usize)).unwrap_or(0)
        };
        let (addresses, name) =
            (start as u64..(start + bytes.len()) as u64, module.c_name().as_ptr().addr() as u64);
        // SAFETY: it is part of the module, and `with_index` removes it once any module has been unloaded.
        unsafe { maps.add(addresses, name, address_of, publisher) }?;
        result = Ok(());
    }
    result
}

/// The loader fills in an exported function's address by name. That can be another module's function, or the
/// program's PLT, and the records are not theirs. This gives the module's own, by the place where each belongs.
fn own_addresses(module: &Module, section: &[u8]) -> Option<Table<1>> {
    let (mut own, places) = (table(), section.as_ptr_range());
    if functions(section).all(|function| module.contains(function.address as usize)) {
        return Some(own);
    }
    for relocation in module.relocations().filter(|relocation| relocation.symbol.section != 0) {
        let place = relocation.offset.wrapping_add(module.bias) as u64;
        if places.contains(&(place as *const u8)) && own.at(place).is_none() {
            let address = module.bias.wrapping_add(relocation.symbol.value).wrapping_add(relocation.addend);
            own.insert(Entry { addresses: place..place + 1, fields: [address as u64], text: &[] })
                .then_some(())?;
        }
    }
    Some(own)
}
