//! Finds the ifunc resolvers that call a hook before the loader has bound it, which crashes the process.
//!
//! The loader applies a file's relocations in order, and calls a resolver for each that refers to an ifunc. A
//! resolver that is reached before the hooks' own relocations jumps through a slot that is not filled in yet.

use std::collections::BTreeSet;
use std::path::Path;

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, SymbolFlags, elf};

use super::linkage::direct_calls;
use super::{Image, ObjectFile, Search, sites};
use crate::text::{printable, quoted};

/// One warning for each such resolver, with the cure.
pub fn warnings(path: &Path) -> Vec<String> {
    let Ok(file) = ObjectFile::open(path) else { return Vec::new() };
    let resolvers = run_before_hooks_are_bound(&file.object());
    if resolvers.is_empty() {
        return Vec::new();
    }
    let module = file.module();
    let image = Image::new(file, &module, &Search::default());
    let Ok(sites) = sites::find(&image) else { return Vec::new() };
    let hooked: BTreeSet<_> = sites.iter().filter_map(|site| image.part_index(site.address)).collect();
    let mut warnings = Vec::new();
    for resolver in resolvers {
        let culprits: Vec<_> = (reachable(&image, resolver).intersection(&hooked))
            .map(|&part| function_name(&image, image.parts()[part].range.start))
            .collect();
        if !culprits.is_empty() {
            warnings.push(format!(
                "{} can crash as it is loaded, traced or not: an ifunc resolver, {}, may run before the hooks are bound. \
                 Put __attribute__((no_instrument_function)) on {}, and on any function that is inlined there",
                quoted(path),
                function_name(&image, resolver),
                culprits.join(", ")
            ));
        }
    }
    warnings
}

fn is_ifunc(symbol: &object::Symbol) -> bool {
    matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == elf::STT_GNU_IFUNC)
}

/// The addresses of the resolvers that relocations run before the last one that binds a hook.
fn run_before_hooks_are_bound(file: &object::File) -> BTreeSet<u64> {
    let (mut early, mut so_far) = (BTreeSet::new(), BTreeSet::new());
    let symbols = file.dynamic_symbol_table();
    for (_, relocation) in file.dynamic_relocations().into_iter().flatten() {
        if relocation.flags() == (RelocationFlags::Elf { r_type: elf::R_X86_64_IRELATIVE }) {
            so_far.insert(relocation.addend() as u64);
        }
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let Some(Ok(symbol)) = symbols.as_ref().map(|table| table.symbol_by_index(index)) else { continue };
        if is_ifunc(&symbol) {
            so_far.insert(symbol.address());
        } else if symbol.name().is_ok_and(|name| name.starts_with(tracer_rt::settings::HOOK_PREFIX)) {
            early.append(&mut so_far);
        }
    }
    early
}

/// The function at `start` and all that it calls directly, at any depth, as indices into [`Image::parts`].
fn reachable(image: &Image, start: u64) -> BTreeSet<usize> {
    let (mut reached, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(address) = pending.pop() {
        let Some(part) = image.part_index(address) else { continue };
        let range = &image.parts()[part].range;
        if range.start == address && reached.insert(part) {
            pending.extend(direct_calls(image.architecture, image.code(range).unwrap_or_default(), address));
        }
    }
    reached
}

/// An ifunc's own symbol has its resolver's address, so it is only used if the resolver's has been stripped.
fn function_name(image: &Image, address: u64) -> String {
    match image.symbols_at(address).iter().min_by_key(|symbol| symbol.is_indirect) {
        Some(symbol) if symbol.is_indirect => format!("the function behind {}", printable(&symbol.name)),
        Some(symbol) => printable(&symbol.name).into(),
        None => format!("the function at {address:#x}"),
    }
}
