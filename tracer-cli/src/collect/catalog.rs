//! Gives each function that a ring names an id, and a record with its name.

mod observed;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use tracer_rt::entries::{self, Mapping};
use tracer_rt::log::{Entry, Kind, Log};
use tracer_rt::record::{ADDRESS_MASK, span_name};
use tracer_rt::region::Region;

use super::jit::{FunctionTable, JitNames};
use crate::binary::{Binaries, Binary, Search};
use crate::stacks::{Code, Known, Moment, Shape};
use crate::text;
use crate::trace::{Crash, CrashFrame, Function, FunctionId, Module, Place, Record, Trace};

const CACHE_ENTRIES: usize = 1 << 13;
/// Past this many, layouts and inline chains are forgotten and worked out again when needed.
const REMEMBERED: usize = 1 << 14;
/// The same for the modules of all layouts, as each new library makes a layout with all the others.
const REMEMBERED_MODULES: usize = 1 << 20;

/// A module in a process's address space.
struct Loaded {
    addresses: std::ops::Range<u64>,
    bias: u64,
    /// The file's id in the log.
    file: u32,
}

#[derive(Clone, Copy, Default)]
struct Cached {
    address: u64,
    layout: u32,
    known: Known,
}

/// The records that nobody has taken yet. The sieve shares them: which function an address in generated code stands
/// for only shows as its call is rebuilt, and the function must be judged before that call passes.
pub type News = Rc<RefCell<Vec<Record>>>;

pub struct Catalog<'a> {
    region: &'a Region,
    layout: u32,
    cache: Box<[Cached; CACHE_ENTRIES]>,
    /// Sorted by address.
    layouts: FxHashMap<u32, Rc<[Loaded]>>,
    modules_in_layouts: usize,
    modules: Vec<Module>,
    module_of_file: FxHashMap<u32, u32>,
    binaries: Binaries,
    /// Once the code has been read, with the site counted from the start of the function.
    functions: FxHashMap<Place, (FunctionId, Option<Known>)>,
    spans: FxHashMap<String, FunctionId>,
    observed: observed::Ids,
    next_function: FunctionId,
    chains: FxHashMap<Place, Vec<String>>,
    pub records: News,
    pub jit_names: JitNames<'a>,
    pub busy: Arc<AtomicBool>,
}

/// A file in the log, and the range of its own addresses.
pub fn logged_module(log: Log, file: u32) -> Option<(Module, std::ops::Range<u64>)> {
    let entry = log.get(Kind::File, file)?;
    let (fields, bytes) =
        (entries::File::decode(&entry), entry.bytes().skip(entries::File::WORDS * 8).collect::<Vec<_>>());
    let (build_id, path) = bytes.split_at_checked(fields.build_id_len as usize)?;
    let module = Module {
        path: path.into(),
        build_id: build_id.into(),
        size: fields.size,
        modified_ns: fields.modified,
        problem: None,
    };
    Some((module, fields.start..fields.end))
}

impl<'a> Catalog<'a> {
    pub fn new(region: &'a Region, trace: &Trace, search: Search) -> Catalog<'a> {
        let functions = || (0..).zip(&trace.functions);
        let spans = functions().filter(|(_, function)| function.place == Place::Span);
        Catalog {
            region,
            layout: 0,
            cache: vec![Cached::default(); CACHE_ENTRIES]
                .try_into()
                .unwrap_or_else(|_| unreachable!("the length is the array's")),
            layouts: FxHashMap::default(),
            modules_in_layouts: 0,
            modules: trace.modules.clone(),
            module_of_file: FxHashMap::default(),
            binaries: Binaries::new(search),
            functions: functions().map(|(id, function)| (function.place, (id, None))).collect(),
            spans: spans.filter_map(|(id, function)| Some((function.symbol.clone()?, id))).collect(),
            observed: observed::Ids::default(),
            next_function: trace.functions.len() as FunctionId,
            chains: FxHashMap::default(),
            records: News::default(),
            jit_names: JitNames::new(region, &trace.functions),
            busy: Arc::default(),
        }
    }

    pub fn take_records(&mut self) -> Vec<Record> {
        self.jit_names.catch_up();
        self.records.borrow_mut().extend(self.jit_names.take_stack_maps());
        self.records.take()
    }

    pub fn revise_generated(&mut self) {
        self.jit_names.revise(&mut self.records.borrow_mut());
    }

    fn loaded(&mut self) -> Rc<[Loaded]> {
        if self.layouts.len() > REMEMBERED || self.modules_in_layouts > REMEMBERED_MODULES {
            self.layouts.retain(|&layout, _| layout == self.layout);
            self.modules_in_layouts = 0;
        }
        let (log, layout) = (self.region.log(), self.layout);
        let read = || {
            let loaded = Mapping::of_layout(log, layout).filter_map(|Mapping { file, bias, .. }| {
                let entries::File { start, end, .. } = entries::File::decode(&log.get(Kind::File, file)?);
                Some(Loaded { addresses: start.wrapping_add(bias)..end.wrapping_add(bias), bias, file })
            });
            let mut loaded: Vec<_> = loaded.collect();
            loaded.sort_by_key(|module| module.addresses.start);
            self.modules_in_layouts += loaded.len();
            loaded.into()
        };
        self.layouts.entry(layout).or_insert_with(read).clone()
    }

    fn place(&mut self, address: u64) -> Place {
        let loaded = self.loaded();
        let before = loaded[..loaded.partition_point(|module| module.addresses.start <= address)].last();
        let found = before.filter(|module| module.addresses.contains(&address)).and_then(|loaded| {
            Some(Place::Module {
                module: self.module(loaded.file)?,
                offset: address.wrapping_sub(loaded.bias),
            })
        });
        found.unwrap_or(Place::Address(address))
    }

    fn module(&mut self, file: u32) -> Option<u32> {
        if let Some(&id) = self.module_of_file.get(&file) {
            return Some(id);
        }
        let (module, _) = logged_module(self.region.log(), file)?;
        let id = self.probed_build(&module).unwrap_or_else(|| self.module_id(&module));
        self.module_of_file.insert(file, id);
        Some(id)
    }

    fn module_id(&mut self, module: &Module) -> u32 {
        let same = |known: &Module| Module { problem: None, ..known.clone() } == *module;
        let id = self.modules.iter().position(same).unwrap_or_else(|| {
            self.records.borrow_mut().push(Record::Module(self.modules.len() as u32, module.clone()));
            self.modules.push(module.clone());
            self.modules.len() - 1
        });
        id as u32
    }

    fn with_binary<T>(&mut self, place: Place, action: impl FnOnce(&Binary, u64) -> T) -> Option<T> {
        let Place::Module { module, offset } = place else { return None };
        self.busy.store(true, Relaxed);
        let result = self
            .binaries
            .get(module, &self.modules[module as usize])
            .ok()
            .map(|binary| action(binary, offset));
        self.busy.store(false, Relaxed);
        result
    }

    fn describe(&mut self, place: Place, at_start: bool) -> Function {
        let Place::Module { module: id, offset } = place else {
            return Function { place, ..Function::default() };
        };
        let module = &mut self.modules[id as usize];
        let had_problem = module.problem.is_some();
        self.busy.store(true, Relaxed);
        let function = self.binaries.describe(id, module, offset, at_start);
        self.busy.store(false, Relaxed);
        if module.problem.is_some() && !had_problem {
            self.records.borrow_mut().push(Record::Module(id, module.clone()));
        }
        function
    }

    fn add(&mut self, function: Function) -> FunctionId {
        self.records.borrow_mut().push(Record::Function(self.next_function, function));
        self.next_function += 1;
        self.next_function - 1
    }

    #[inline(never)]
    fn look_up(&mut self, address: u64) -> Known {
        if let Some(name) = span_name(address) {
            let name = self.mark_name(name);
            let span = || Function { symbol: Some(name.clone()), place: Place::Span, ..Function::default() };
            let id = self.spans.get(&name).copied().unwrap_or_else(|| self.add(span()));
            self.spans.insert(name, id);
            return Known { id, shape: Shape::Span, ..Known::default() };
        }
        let place = self.place(address);
        // Some engines put their code in a static array.
        if matches!(place, Place::Address(_)) || self.with_binary(place, Binary::is_data) == Some(true) {
            return Known { shape: Shape::Generated, ..Known::default() };
        }
        self.at_place(place, address)
    }

    fn at_place(&mut self, place: Place, address: u64) -> Known {
        let known = match self.functions.get(&place).copied() {
            Some((_, Some(known))) => known,
            listed => {
                let id = listed.map(|(id, _)| id).unwrap_or_else(|| {
                    let function = self.describe(place, true);
                    self.add(function)
                });
                let read = |binary: &Binary, offset: u64| {
                    let prologue = binary.prologue(offset)?;
                    Some(Known {
                        id,
                        site: (prologue.site - offset) as u16,
                        shape: Shape::Prologue,
                        frame_bytes: prologue.frame_bytes,
                    })
                };
                let known =
                    self.with_binary(place, read).flatten().unwrap_or(Known { id, ..Known::default() });
                self.functions.insert(place, (id, Some(known)));
                known
            }
        };
        Known { site: known.site.wrapping_add(address as u16), ..known }
    }

    pub fn crash(&mut self, entry: &Entry) -> Crash {
        let entries::Crash { pid, tid, signal, layout, time, address, ticks, guessed_from } =
            entries::Crash::decode(entry);
        self.set_layout(layout);
        let frames = (entries::Crash::WORDS..entry.word_count()).map(|index| {
            let address = entry.word(index) & ADDRESS_MASK;
            let at = self.jit_names.holding(pid, address, ticks).unwrap_or_else(|| {
                let place = self.place(address);
                self.describe(place, false)
            });
            CrashFrame { at, repeats: (entry.word(index) >> 48) as u32 }
        });
        let frames = frames.collect();
        Crash {
            pid,
            tid,
            signal,
            time: time.saturating_sub(self.region.preface().start_ns),
            address,
            frames,
            guessed_from,
        }
    }
}

impl Code for Catalog<'_> {
    fn set_layout(&mut self, layout: u32) {
        self.layout = layout;
    }

    #[inline(always)]
    fn function(&mut self, address: u64) -> Known {
        let index = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_ENTRIES.ilog2())) as usize;
        let cached = &self.cache[index];
        if cached.address == address && cached.layout == self.layout {
            return cached.known;
        }
        let known = self.look_up(address);
        self.cache[index] = Cached { address, layout: self.layout, known };
        known
    }

    fn generated(&mut self, address: u64, at: Moment) -> (Known, u64) {
        let next = &mut self.next_function;
        let (id, until) = self.jit_names.identify(
            address,
            at,
            FunctionTable { next, records: &mut self.records.borrow_mut() },
        );
        let id = id.unwrap_or_else(|| {
            let place = self.place(address);
            self.at_place(place, address).id
        });
        (Known { id, ..Known::default() }, until)
    }

    fn generated_until(&mut self, function: FunctionId, ns: u64) {
        self.jit_names.was_called(function, ns);
    }

    fn skips_exits(&mut self, function: u64) -> bool {
        let place = self.place(function);
        span_name(function).is_none()
            && self.with_binary(place, |binary, _| binary.may_be_from_clang()).unwrap_or(true)
    }

    fn inline_chain(&mut self, address: u64) -> Vec<String> {
        let place = self.place(address.wrapping_sub(1));
        if !self.chains.contains_key(&place) {
            if self.chains.len() > REMEMBERED {
                self.chains.clear();
            }
            let chain = self.with_binary(place, Binary::inline_chain).unwrap_or_default();
            self.chains.insert(place, chain);
        }
        self.chains[&place].clone()
    }

    fn mark_name(&mut self, id: u32) -> String {
        let entry = self.region.log().get(Kind::Name, id);
        entry.map_or_else(
            || "[name lost]".into(),
            |entry| text::decode(&entry.bytes().take(4096).collect::<Vec<_>>()),
        )
    }
}
