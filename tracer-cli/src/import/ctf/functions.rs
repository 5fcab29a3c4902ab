//! Gives each address of an LTTng trace a function, and a record with its name.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::mappings::{Mapping, Mappings};
use crate::binary::{Binaries, Search};
use crate::os;
use crate::trace::{Function, FunctionId, Module, Place, Record};

const CACHE_ENTRIES: usize = 1 << 14;

#[derive(Clone, Default)]
struct CacheEntry {
    address: u64,
    image: usize,
    times: Range<u64>,
    id: FunctionId,
}

pub struct Functions {
    search: Search,
    binaries: Binaries,
    modules: Vec<Module>,
    /// By path and by the build id that the trace gives.
    module_ids: FxHashMap<(Vec<u8>, Vec<u8>), u32>,
    ids: FxHashMap<Place, FunctionId>,
    mains: Vec<FunctionId>,
    cache: Vec<CacheEntry>,
    /// Whether any address was in none of the binaries of a process that has some.
    pub has_unmapped: bool,
    pub records: Vec<Record>,
}

impl Functions {
    pub fn new(search: &Search) -> Functions {
        Functions {
            search: search.clone(),
            binaries: Binaries::new(search.clone()),
            modules: Vec::new(),
            module_ids: FxHashMap::default(),
            ids: FxHashMap::default(),
            mains: Vec::new(),
            cache: vec![CacheEntry::default(); CACHE_ENTRIES],
            has_unmapped: false,
            records: Vec::new(),
        }
    }

    pub fn is_main(&self, function: FunctionId) -> bool {
        self.mains.binary_search(&function).is_ok()
    }

    /// `image` is a number that goes with these `mappings` alone.
    #[inline(always)]
    pub fn at(&mut self, image: usize, mappings: &Mappings, address: u64, time: u64) -> FunctionId {
        let index = tracer_rt::table_index(address ^ (image as u64) << 40, CACHE_ENTRIES);
        let cached = &self.cache[index];
        if (cached.address, cached.image) != (address, image) || !cached.times.contains(&time) {
            let (id, times) = self.look_up(mappings, address, time);
            self.cache[index] = CacheEntry { address, image, times, id };
        }
        self.cache[index].id
    }

    /// Also returns the times for which the answer holds.
    #[inline(never)]
    fn look_up(&mut self, mappings: &Mappings, address: u64, time: u64) -> (FunctionId, Range<u64>) {
        let (place, times) = match mappings.find(address, time) {
            Some(mapping) => {
                let offset = address - if mapping.is_pic { mapping.addresses.start } else { 0 };
                (Place::Module { module: self.module(mapping), offset }, mapping.times.clone())
            }
            None => {
                self.has_unmapped |= !mappings.is_empty();
                (Place::Address(address), if mappings.has_had(address) { time..time } else { 0..u64::MAX })
            }
        };
        (self.ids.get(&place).copied().unwrap_or_else(|| self.add(place)), times)
    }

    fn add(&mut self, place: Place) -> FunctionId {
        let (id, mut function) =
            (self.ids.len() as FunctionId + 1, Function { place, ..Function::default() });
        if let Place::Module { module: index, offset } = place {
            let module = &mut self.modules[index as usize];
            let had_problem = module.problem.is_some();
            function = self.binaries.describe(index, module, offset, true);
            if module.problem.is_some() && !had_problem {
                self.records.push(Record::Module(index, module.clone()));
            }
        }
        self.mains.extend((function.symbol.as_deref() == Some("main")).then_some(id));
        self.ids.insert(place, id);
        self.records.push(Record::Function(id, function));
        id
    }

    fn module(&mut self, mapping: &Mapping) -> u32 {
        let key = (mapping.path.clone(), mapping.build_id.clone());
        *self.module_ids.entry(key.clone()).or_insert_with(|| {
            let mut module = Module { path: key.0, build_id: key.1, ..Module::default() };
            if module.build_id.is_empty() {
                let (path, size) =
                    (os::path_from_bytes(&module.path), mapping.addresses.end - mapping.addresses.start);
                self.search.identify(&path, size, mapping.seen, &mut module);
            }
            self.records.push(Record::Module(self.modules.len() as u32, module.clone()));
            self.modules.push(module);
            self.modules.len() as u32 - 1
        })
    }
}
