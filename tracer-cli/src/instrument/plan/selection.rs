//! What the user wants patched, and which functions of a module that is.

use std::collections::BTreeSet;
use std::path::Path;

use super::ModuleRefusal;
use crate::binary::{Binary, Image, Search, module_at};
use crate::select::{Pattern, Patterns};
use crate::trace::{Function, Module, Place, Trace};

/// What `--patch` and `--library-calls` ask for.
#[derive(Clone, Default)]
pub struct Wanted {
    /// Every function of each process's executable.
    pub program: bool,
    pub patterns: Patterns,
    pub library_calls: bool,
}

/// What to trace in one module.
#[derive(Default, Hash)]
pub struct Selection {
    pub all_functions: bool,
    /// The addresses of the functions that patterns match.
    pub functions: BTreeSet<u64>,
    pub library_calls: bool,
    /// Functions, and slots of imported ones, that are not traced after all.
    pub left_out: BTreeSet<u64>,
}

/// A function that a pattern matches.
pub struct Match {
    /// The pattern's index.
    pub pattern: usize,
    /// `None` for an ifunc whose implementations are not known, such as one that leads to the vDSO.
    pub function: Option<u64>,
}

impl Selection {
    pub fn whole() -> Selection {
        Selection { all_functions: true, ..Selection::default() }
    }

    pub fn has(&self, function: u64) -> bool {
        (self.all_functions || self.functions.contains(&function)) && !self.left_out.contains(&function)
    }

    pub fn has_functions(&self) -> bool {
        self.all_functions || !self.functions.is_empty()
    }
}

impl Wanted {
    pub fn is_nothing(&self) -> bool {
        !self.program && !self.library_calls && self.patterns.is_empty()
    }

    /// For a run in which no process had hooks or patches. `None` if the usual advice holds.
    pub fn why_nothing_is_traced(&self, program: &Path) -> Option<String> {
        if !self.is_nothing() {
            return Some("nothing was patched".into());
        }
        let image = Image::open(&module_at(program).ok()?, &Search::default()).ok()?;
        if let Err(refusal @ ModuleRefusal::MovesStacks(_)) = super::check(&image) {
            return Some(format!("the program has no hooks, and cannot be patched: {refusal}"));
        }
        image.is_from_rustc().then(|| "the program has no hooks; record it with --patch".into())
    }

    /// Whether a module needs to be opened at all.
    pub fn may_apply(&self, is_program: bool) -> bool {
        is_program || !self.patterns.is_empty()
    }

    /// A function matches by any of its names. The patterns note that they have matched.
    pub fn select(&mut self, module: &Module, binary: &Binary, is_program: bool) -> (Selection, Vec<Match>) {
        let mut selection = Selection {
            all_functions: self.program && is_program,
            library_calls: self.library_calls && is_program,
            ..Selection::default()
        };
        if self.patterns.is_empty() {
            return (selection, Vec::new());
        }
        let mut trace = Trace::new();
        trace.modules.push(module.clone());
        let (first, needs_files) =
            (trace.functions.len(), self.patterns.iter().any(Pattern::may_match_files));
        for address in binary.image.parts().iter().map(|part| part.range.start) {
            let described = if needs_files { binary.describe(address, true) } else { Function::default() };
            let function = Function { place: Place::Module { module: 0, offset: address }, ..described };
            let symbols = binary.image.symbols_at(address);
            let names =
                symbols.iter().filter(|symbol| !symbol.is_indirect).map(|symbol| symbol.name.to_string());
            trace.functions.extend(names.map(|name| Function { symbol: Some(name), ..function.clone() }));
            if symbols.is_empty() {
                trace.functions.push(function);
            }
        }
        let mut unresolved = BTreeSet::new();
        for symbol in binary.image.symbols().iter().filter(|symbol| symbol.is_indirect && symbol.is_defined) {
            let Some(ifunc) = binary.image.ifunc_at(symbol.address) else { continue };
            let mut offsets = &ifunc.implementations[..];
            if offsets.is_empty() {
                unresolved.insert(trace.functions.len());
                offsets = std::slice::from_ref(&ifunc.resolver);
            }
            trace.functions.extend(offsets.iter().map(|&offset| Function {
                symbol: Some(symbol.base_name().into()),
                place: Place::Module { module: 0, offset },
                ..Function::default()
            }));
        }
        let needs_long_names = self.patterns.iter().any(Pattern::needs_long_names);
        let mut matches = Vec::new();
        for (index, candidate) in (first..).zip(Pattern::candidates(&trace, first, needs_long_names)) {
            let Place::Module { offset, .. } = trace.functions[index].place else { continue };
            let function = (!unresolved.contains(&index)).then_some(offset);
            for pattern in self.patterns.matching(&candidate) {
                selection.functions.extend(function);
                matches.push(Match { pattern, function });
            }
        }
        (selection, matches)
    }
}
