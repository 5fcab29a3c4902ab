//! What a run has learned, as choices for each module, and carrying those over to another build.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::selection::Selection;
use crate::binary::Image;
use crate::select::Rules;
use crate::trace::{Choices, Module, Place, Trace};

/// A symbol without what changes from build to build: a clone's suffix, and the hash of a Rust function.
fn stable_name(symbol: &crate::binary::image::Symbol) -> String {
    match rustc_demangle::try_demangle(symbol.base_name()) {
        Ok(name) => format!("{name:#}"),
        Err(_) => symbol.base_name().into(),
    }
}

/// The name of the function at `address`, or of the import whose slot is there. Empty if it has none.
pub fn name_at(image: &Image, address: u64) -> String {
    match image.import(address) {
        Some(import) => format!("{import}@got"),
        None => image.symbols_at(address).first().map(stable_name).unwrap_or_default(),
    }
}

/// What was selected in a module. A probed function counts as a patched one, without its values.
pub fn of_selection(module: &Module, image: &Image, selection: &Selection) -> Choices {
    let named = selection.functions.iter().chain(selection.probes.keys());
    Choices {
        module: Module { problem: None, ..module.clone() },
        all_functions: selection.all_functions,
        library_calls: selection.library_calls,
        functions: named.map(|&address| (address, name_at(image, address))).collect(),
        muted: BTreeMap::new(),
    }
}

/// What was patched in a run, and what was throttled or hidden. Some muted functions still lack their names.
pub fn of_trace(trace: &Trace) -> Vec<Choices> {
    let mut all = Vec::<Choices>::new();
    for choices in &trace.status.choices {
        if !all.iter().any(|known| known.is_for(&choices.module)) {
            all.push(choices.clone());
        }
    }
    let mut rules = Rules::from_record(&trace.selection);
    rules.classify(trace);
    let hidden = (0..trace.functions.len() as u32).filter(|&id| rules.hides(id));
    for id in trace.throttled.iter().map(|throttled| throttled.function).chain(hidden) {
        let Some(function) = trace.functions.get(id as usize) else { continue };
        let (Place::Module { offset, .. }, Some(module)) = (function.place, trace.module_of(function)) else {
            continue;
        };
        let index = all.iter().position(|choices| choices.is_for(module)).unwrap_or_else(|| {
            all.push(Choices { module: Module { problem: None, ..module.clone() }, ..Choices::default() });
            all.len() - 1
        });
        let name = function.symbol.as_ref().map(|_| function.first_symbol().to_owned());
        all[index].muted.entry(offset).or_insert(name.unwrap_or_default());
    }
    all
}

/// Gives every function the name by which it can be found in another build. `image` is the choices' own build.
pub fn name_all(choices: &mut Choices, image: &Image) {
    for (&address, name) in choices.functions.iter_mut().chain(&mut choices.muted) {
        let found = name_at(image, address);
        if !found.is_empty() {
            *name = found;
        }
    }
}

/// The same choices for another build. Also returns how many functions were not found there.
///
/// Where several functions have one name, all of them get its choice.
pub fn carry_over(old: &Choices, module: &Module, image: &Image) -> (Choices, u64) {
    let mut addresses: FxHashMap<String, BTreeSet<u64>> = FxHashMap::default();
    for symbol in image.symbols().iter().filter(|symbol| image.function_at(symbol.address).is_some()) {
        for name in [stable_name(symbol), symbol.name.to_string()] {
            addresses.entry(name).or_default().insert(symbol.address);
        }
    }
    for (slot, _) in image.imported_slots() {
        addresses.entry(name_at(image, slot)).or_default().insert(slot);
    }
    let mut missing = 0;
    let mut find = |functions: &BTreeMap<u64, String>| {
        let mut found = BTreeMap::new();
        for name in functions.values() {
            match addresses.get(name) {
                Some(places) => found.extend(places.iter().map(|&address| (address, name.clone()))),
                None => missing += 1,
            }
        }
        found
    };
    let (functions, muted) = (find(&old.functions), find(&old.muted));
    (Choices { module: module.clone(), functions, muted, ..old.clone() }, missing)
}
