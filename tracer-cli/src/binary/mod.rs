//! One reading of a binary for all that need it: finding its files, its functions and their names, and its code.
//!
//! [`Search`] finds the files. An [`Image`] holds their tables, and can be shared between threads. A [`Binary`] adds
//! debug information, whose caches belong to one thread at a time.

// Much of this only serves probes, which Windows does not have.
#![cfg_attr(windows, allow(dead_code))]

mod aliases;
mod debuginfod;
mod dwarf;
mod file;
pub mod image;
pub mod inspection;
pub mod linkage;
pub mod loading;
mod locate;
mod pdb;
mod pe;
mod process_files;
mod prologue;
mod reader;
pub mod resolvers;
pub mod sites;
pub mod stackmaps;
pub mod symbol_store;
mod tail_calls;
pub mod types;
pub mod unwinder;
mod windows;
pub mod x86_64;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use file::{ObjectFile, module_at};
pub use image::Image;
pub use locate::Search;
pub use prologue::Prologue;
pub use reader::Binary;

use crate::trace::{Function, Module, Place, Trace};
use windows::Windows;

/// Opens each module's files at most once.
#[derive(Default)]
pub struct Binaries {
    search: Search,
    opened: FxHashMap<u32, Result<Binary, String>>,
    /// For the modules whose own files are missing.
    lone_pdbs: FxHashMap<u32, Option<Windows>>,
}

const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<Binaries>();
    is_send::<&Image>();
};

impl Binaries {
    pub fn new(search: Search) -> Binaries {
        Binaries { search, ..Binaries::default() }
    }

    pub fn get(&mut self, id: u32, module: &Module) -> Result<&Binary, &String> {
        self.opened.entry(id).or_insert_with(|| Binary::open(module, &self.search)).as_ref()
    }

    fn lone_pdb(&mut self, id: u32, module: &Module) -> Option<&Windows> {
        self.lone_pdbs.entry(id).or_insert_with(|| Windows::of_pdb_alone(module, &self.search)).as_ref()
    }

    fn has_files(&mut self, id: u32, module: &Module) -> bool {
        self.get(id, module).is_ok() || self.lone_pdb(id, module).is_some()
    }

    /// See [`Binary::with_inlined`].
    pub fn with_inlined(
        &mut self,
        id: u32,
        module: &Module,
        offset: u64,
        function: Function,
    ) -> Vec<Function> {
        if let Ok(binary) = self.get(id, module) {
            return binary.with_inlined(offset, function);
        }
        match self.lone_pdb(id, module).and_then(|pdb| pdb.frames(offset)) {
            Some(frames) => reader::with_inlined(function, frames),
            None => vec![function],
        }
    }

    /// Takes the image that another thread has opened, unless it has the module already.
    pub fn share(&mut self, id: u32, module: &Module, image: Arc<Image>) {
        self.opened.entry(id).or_insert_with(|| Ok(Binary::new(image, module, &self.search)));
    }

    /// The address at which a module defines a function for others to call.
    pub fn export(&self, module: &Module, name: &str) -> Option<u64> {
        self.search.binary(module).ok()?.export(name)
    }

    /// Describes the function that starts at `offset` or, if not `at_start`, the instruction there. Notes in
    /// `module` why it has no name.
    pub fn describe(&mut self, id: u32, module: &mut Module, offset: u64, at_start: bool) -> Function {
        let place = Place::Module { module: id, offset };
        let (function, problem) = match self.get(id, module).map_err(String::clone) {
            Ok(binary) => {
                let function = Function { place, ..binary.describe(offset, at_start) };
                let mut problem = binary.problem(function.symbol.is_none() && at_start);
                if at_start && problem.is_none() {
                    problem = binary.folding_problem(offset);
                }
                (function, problem)
            }
            Err(problem) => match self.lone_pdb(id, module) {
                Some(pdb) => {
                    let function =
                        Function { place, ..pdb.describe(&[], offset, at_start, |_| Function::default()) };
                    let problem = pdb.problem(function.symbol.is_none() && at_start);
                    (function, problem)
                }
                None => (Function { place, ..Function::default() }, Some(problem)),
            },
        };
        module.problem = module.problem.take().or(problem);
        function
    }
}

/// Looks again for the names and lines that a trace lacks, as debug files may have been found since.
pub fn complete(trace: &mut Trace, search: &Search) {
    let search = &search.with_debuginfod();
    let mut binaries = Binaries::new(search.clone());
    let mut revised: FxHashMap<u32, Module> = FxHashMap::default();
    // Gives one function for a function's start, and for an instruction also those that were inlined there.
    let mut look_again = |function: &Function, at_start: bool| {
        let Place::Module { module: id, offset } = function.place else { return None };
        let module = trace.modules.get(id as usize)?;
        // A probe's instant is named after its place, which is no function's start.
        let is_instant = function.symbol.as_ref().is_some_and(|name| name.contains("+0x"));
        let wanted =
            function.symbol.is_none() || (function.line.is_none() && !search.is_default() && !is_instant);
        // A binary that is gone is no news to a trace that has its names.
        if wanted && (binaries.has_files(id, module) || (function.symbol.is_none() && !search.is_default())) {
            let module = revised.entry(id).or_insert_with(|| Module { problem: None, ..module.clone() });
            let found = binaries.describe(id, module, offset, at_start);
            if found.symbol.is_some() && at_start {
                return Some(vec![found]);
            } else if found.symbol.is_some() {
                return Some(binaries.with_inlined(id, module, offset, found));
            }
        }
        None
    };
    for function in &mut trace.functions {
        if let Some(found) = look_again(function, true).and_then(|mut found| found.pop()) {
            *function = found;
        }
    }
    for crash in &mut trace.crashes {
        let stored = crash.clone();
        crash.expand_frames(|index, at| {
            let is_expanded = stored.is_inlined(index) || stored.is_inlined(index.saturating_sub(1));
            let found = if is_expanded { None } else { look_again(&at, false) };
            found.unwrap_or_else(|| vec![at])
        });
    }
    revised.into_iter().for_each(|(id, module)| trace.modules[id as usize] = module);
}
