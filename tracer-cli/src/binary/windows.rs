//! What a Windows module has besides the symbols and DWARF that MinGW leaves in it.

use std::cell::Cell;

use super::pdb::Pdb;
use super::pe::Pe;
use super::prologue::Prologue;
use super::{ObjectFile, Search};
use crate::text::{decode, printable};
use crate::trace::{Function, Module};

pub struct Windows {
    /// `Ok(None)` if it names none.
    pdb: Result<Option<Pdb>, String>,
    hook_imports: Vec<u64>,
    met_folded_function: Cell<bool>,
}

impl Windows {
    /// `None` for a module of another system.
    pub fn open(module: &Module, file: &ObjectFile, search: &Search) -> Option<Windows> {
        let pe = Pe::parse(&file.bytes)?;
        let pdb = pe.pdb_path().map(|path| {
            Pdb::find(&search.pdb_places(module, file, &path), &printable(&decode(&path)), &module.build_id)
        });
        Some(Windows {
            pdb: pdb.transpose(),
            hook_imports: pe.hook_imports(),
            met_folded_function: Cell::new(false),
        })
    }

    fn pdb(&self) -> Option<&Pdb> {
        self.pdb.as_ref().ok()?.as_ref()
    }

    /// `without_pdb` looks in the module's own symbols. The last resort is its exports.
    pub fn describe(
        &self,
        bytes: &[u8],
        offset: u64,
        at_start: bool,
        without_pdb: impl Fn(u64) -> Function,
    ) -> Function {
        let Some(pe) = Pe::parse(bytes) else { return Function::default() };
        let offset = if at_start { pe.past_thunk(offset) } else { offset };
        if let Some((function, folded)) = self.pdb().and_then(|pdb| pdb.describe(offset)) {
            self.met_folded_function.set(self.met_folded_function.get() || folded);
            return function;
        }
        let (function, start) = (without_pdb(offset), pe.function_start(offset));
        let symbol = function.symbol.or_else(|| without_pdb(start).symbol).or_else(|| pe.export_at(start));
        Function { symbol, ..function }
    }

    pub fn function_offsets(&self) -> Vec<u64> {
        self.pdb().map(Pdb::function_offsets).unwrap_or_default()
    }

    pub fn frames(&self, offset: u64) -> Option<Vec<Function>> {
        self.pdb().map(|pdb| pdb.frames(offset))
    }

    pub fn prologue(&self, bytes: &[u8], offset: u64) -> Option<Prologue> {
        Pe::parse(bytes)?.prologue(offset, &self.hook_imports)
    }

    /// What to tell the user after a lookup.
    pub fn problem(&self, name_is_missing: bool) -> Option<String> {
        match &self.pdb {
            _ if self.met_folded_function.get() => {
                Some("the linker has folded identical functions, which show as \"a or b\"; link with /OPT:NOICF".into())
            }
            // A module with no hooks is only in a crash trace, and is most likely the system's.
            Err(cause) if !self.hook_imports.is_empty() || name_is_missing => {
                Some(format!("{cause}; give the folder of the traced build's PDB with --debug-dir"))
            }
            Ok(Some(_)) if name_is_missing => Some("its PDB does not have them; compile with /Zi, and link with /DEBUG:FULL".into()),
            _ if name_is_missing => Some(
                "it names no PDB and has no symbols; build it with /Zi and /DEBUG or, with MinGW, do not strip it".into(),
            ),
            _ => None,
        }
    }
}
