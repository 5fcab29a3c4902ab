//! A worker's own memory of what the registry has said, so that it seldom needs the registry's lock.

use rustc_hash::FxHashMap;

use super::registry::Registry;
use super::signatures::Signatures;
use crate::stacks::{Code, EventOrigin, FunctionCode, ValueBytes};
use crate::trace::{ArgumentRow, FunctionId, Note};

const ENTRIES: usize = 1 << 13;

type Variable = (Box<str>, u64);

#[derive(Clone, Copy, Default)]
struct Entry {
    address: u64,
    layout: u32,
    known: FunctionCode,
}

pub struct CodeCache {
    entries: Box<[Entry; ENTRIES]>,
    /// Whether the registry has learned of all generated code that ran before the present chunk was taken.
    has_jit_names: bool,
    signatures: Signatures,
    /// What is at the addresses of locks, by layout and address.
    variables: FxHashMap<(u32, u64), Option<Variable>>,
}

impl Default for CodeCache {
    fn default() -> CodeCache {
        let entries = vec![Entry::default(); ENTRIES].try_into().ok().expect("the length is the array's");
        CodeCache {
            entries,
            has_jit_names: false,
            signatures: Signatures::default(),
            variables: FxHashMap::default(),
        }
    }
}

impl CodeCache {
    pub fn expire_jit_names(&mut self) {
        self.has_jit_names = false;
    }
}

/// The traced program's code, as a rebuilder asks about it.
pub struct Lookup<'a, 'rings> {
    cache: &'a mut CodeCache,
    pub registry: &'a Registry<'rings>,
    layout: u32,
}

impl<'a, 'rings> Lookup<'a, 'rings> {
    pub fn new(cache: &'a mut CodeCache, registry: &'a Registry<'rings>) -> Self {
        Lookup { cache, registry, layout: 0 }
    }
}

impl Code for Lookup<'_, '_> {
    fn set_layout(&mut self, layout: u32) {
        self.layout = layout;
    }

    #[inline(always)]
    fn function(&mut self, address: u64) -> FunctionCode {
        let index = tracer_rt::table_index(address, ENTRIES);
        let (entry, layout) = (&mut self.cache.entries[index], self.layout);
        if entry.address != address || entry.layout != layout {
            *entry = Entry { address, layout, known: self.registry.with(|it| it.function(layout, address)) };
        }
        entry.known
    }

    fn generated(&mut self, address: u64, at: EventOrigin) -> (FunctionCode, u64) {
        let is_current = std::mem::replace(&mut self.cache.has_jit_names, true);
        let (id, until) = self.registry.with(|functions| {
            if !is_current {
                functions.jit_names.catch_up();
            }
            functions.generated(self.layout, address, at)
        });
        (FunctionCode { id, ..FunctionCode::default() }, until)
    }

    fn generated_until(&mut self, function: FunctionId, ns: u64) {
        self.registry.with(|functions| functions.jit_names.was_called(function, ns));
    }

    fn skips_exits(&mut self, function: u64) -> bool {
        self.registry.with(|functions| functions.skips_exits(self.layout, function))
    }

    fn inline_chain(&mut self, address: u64) -> Vec<String> {
        self.registry.with(|functions| functions.inline_chain(self.layout, address))
    }

    fn mark_name(&mut self, id: u32) -> String {
        self.registry.logged_name(id)
    }

    fn variable(&mut self, address: u64) -> Option<Variable> {
        if self.cache.variables.len() >= ENTRIES {
            self.cache.variables.clear();
        }
        let look_up = || self.registry.with(|functions| functions.variable(self.layout, address));
        self.cache.variables.entry((self.layout, address)).or_insert_with(look_up).clone()
    }

    fn records_locks(&self) -> bool {
        self.registry.records_locks()
    }

    fn arguments(&mut self, signature: u32, values: &ValueBytes) -> Option<ArgumentRow> {
        self.cache.signatures.arguments(signature, values, self.layout, self.registry)
    }

    fn return_notes(&mut self, signature: u32, values: &ValueBytes) -> [Option<Note>; 2] {
        self.cache.signatures.return_notes(signature, values, self.layout, self.registry)
    }
}
