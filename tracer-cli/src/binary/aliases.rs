//! Tells the aliases of one function from several functions that were folded into one address.
//!
//! Nothing in a symbol table says which is the case. C++ and Rust names tell by their spelling, and others by
//! whether DWARF has a function of that name.

use memchr::memmem;

use super::image::Symbol;
use super::{Binary, Image};
use crate::text::demangle::Spellings;

/// GNU ld cannot fold functions. Where it has linked, only the compiler has, within one unit.
fn linker_can_fold(image: &Image) -> bool {
    let comment = image.file.section(".comment").unwrap_or_default();
    let is_named = |linker: &str| memmem::find(comment, linker.as_bytes()).is_some();
    is_named("LLD") || is_named("mold") || image.file.section(".note.gnu.gold-version").is_some()
}

impl Binary {
    /// What to tell the user if several functions start at `offset`.
    pub fn folding_problem(&self, offset: u64) -> Option<String> {
        let problem = "identical functions were folded into one, which shows as \"a or b\"; link with \
            -Wl,--icf=none, or compile with gcc's -fno-ipa-icf";
        (self.functions_among(self.image.symbols_at(offset)).len() > 1).then(|| problem.into())
    }

    /// Given all the symbols of an address, returns one name for each function of the source that is there.
    pub(super) fn functions_among<'a>(&self, symbols: &'a [Symbol]) -> Vec<&'a str> {
        let Some(best) = symbols.first() else { return Vec::new() };
        let mut current: Vec<_> = symbols.iter().filter(|symbol| !symbol.is_old_version).collect();
        if current.len() > 1 {
            // The variants of a constructor are spelled alike, and so are the compiler's own aliases.
            let mut seen = rustc_hash::FxHashSet::default();
            current.retain(|symbol| seen.insert(Spellings::of(symbol.base_name()).full));
        }
        if current.len() > 1 && !current.iter().all(|symbol| symbol.is_mangled()) {
            let unit = if linker_can_fold(&self.image) { None } else { Some(best.address) };
            let names: Vec<_> = current.iter().map(|symbol| symbol.base_name()).collect();
            let defined = self.dwarf().map(|dwarf| dwarf.defined_among(&names, unit)).unwrap_or_default();
            current.retain(|symbol| match () {
                () if symbol.is_mangled() => true,
                () if !defined.is_empty() => defined.contains(&symbol.base_name()),
                // That is how C libraries make their aliases.
                () => !symbol.is_weak && !symbol.name.starts_with('_'),
            });
        }
        if current.len() < 2 {
            current = vec![best];
        }
        current.into_iter().map(|symbol| &*symbol.name).collect()
    }
}
