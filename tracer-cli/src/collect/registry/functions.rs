//! What is behind an address in a ring: its module, its function's id, and what the code there does.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_rt::entries::{self, Mapping};
use tracer_rt::log::{Entry, Kind};
use tracer_rt::record::{ADDRESS_MASK, span_name};
use tracer_rt::region::Region;

use super::namer::{self, Namer, Request};
use super::observed::ObservedIds;
use super::{Verdicts, logged_name};
use crate::binary::{Binaries, Binary, Search};
use crate::collect::jit::{FunctionTable, JitNames};
use crate::stacks::{CodeKind, EventOrigin, FunctionCode};
use crate::text::demangle::Spellings;
use crate::trace::{Crash, CrashFrame, Function, FunctionId, Module, Place, Record, Trace};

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

pub struct Functions<'a> {
    region: &'a Region,
    /// The modules of each layout, sorted by address.
    layouts: FxHashMap<u32, Vec<Loaded>>,
    modules_in_layouts: usize,
    pub(super) modules: Vec<Module>,
    module_of_file: FxHashMap<u32, u32>,
    pub binaries: Binaries,
    is_reading_a_binary: Arc<AtomicBool>,
    /// With what the code says, once it has been read. The site there counts from the start of the function.
    pub(super) ids: FxHashMap<Place, (FunctionId, Option<FunctionCode>)>,
    spans: FxHashMap<String, FunctionId>,
    pub(super) observed: ObservedIds,
    pub(super) next_function: FunctionId,
    inline_chains: FxHashMap<Place, Vec<String>>,
    /// The log ids of the signatures of probed functions, by their files' ids and their offsets; and the header's count of
    /// additions when they were last looked for.
    signatures: FxHashMap<(u32, u64), u32>,
    signature_additions: u32,
    /// The log's ids of the crashes that have their records.
    crashes: FxHashSet<u32>,
    pub jit_names: JitNames<'a>,
    pub verdicts: Option<Verdicts>,
    pub(super) namer: Option<Namer>,
    unnamed: Vec<Request>,
    /// Those that have not been published yet.
    pub records: Vec<Record>,
}

impl<'a> Functions<'a> {
    pub(super) fn new(
        region: &'a Region,
        trace: &Trace,
        search: Search,
        is_reading: Arc<AtomicBool>,
    ) -> Self {
        let functions = || (0..).zip(&trace.functions);
        let spans = functions().filter(|(_, function)| function.place == Place::Span);
        Functions {
            region,
            layouts: FxHashMap::default(),
            modules_in_layouts: 0,
            modules: trace.modules.clone(),
            module_of_file: FxHashMap::default(),
            binaries: Binaries::new(search),
            is_reading_a_binary: is_reading,
            ids: functions().map(|(id, function)| (function.place, (id, None))).collect(),
            spans: spans
                .filter_map(|(id, function)| Some((function.symbol.as_deref()?.into(), id)))
                .collect(),
            observed: ObservedIds::default(),
            next_function: trace.functions.len() as FunctionId,
            inline_chains: FxHashMap::default(),
            signatures: FxHashMap::default(),
            signature_additions: 0,
            crashes: FxHashSet::default(),
            jit_names: JitNames::new(region, &trace.functions),
            verdicts: None,
            namer: None,
            unnamed: Vec::new(),
            records: Vec::new(),
        }
    }

    pub(super) fn request_names(&mut self) {
        if let Some(namer) = &self.namer {
            self.unnamed.drain(..).for_each(|request| namer.request(request));
        }
    }

    /// Returns the ticket up to which it has been read.
    pub(super) fn follow_jit_journal(&mut self) -> u64 {
        self.jit_names.catch_up();
        self.records.extend(self.jit_names.take_stack_maps());
        self.jit_names.collected()
    }

    fn loaded(&mut self, layout: u32) -> &[Loaded] {
        if self.layouts.len() > REMEMBERED || self.modules_in_layouts > REMEMBERED_MODULES {
            self.layouts.retain(|&other, _| other == layout);
            self.modules_in_layouts = 0;
        }
        let log = self.region.log();
        self.layouts.entry(layout).or_insert_with(|| {
            let loaded = Mapping::of_layout(log, layout).filter_map(|Mapping { file, bias, .. }| {
                let entries::File { start, end, .. } = entries::File::decode(&log.get(Kind::File, file)?);
                Some(Loaded { addresses: start.wrapping_add(bias)..end.wrapping_add(bias), bias, file })
            });
            let mut loaded: Vec<_> = loaded.collect();
            loaded.sort_by_key(|module| module.addresses.start);
            self.modules_in_layouts += loaded.len();
            loaded
        })
    }

    fn loaded_at(&mut self, layout: u32, address: u64) -> Option<&Loaded> {
        let loaded = self.loaded(layout);
        let before = loaded[..loaded.partition_point(|module| module.addresses.start <= address)].last();
        before.filter(|module| module.addresses.contains(&address))
    }

    fn place(&mut self, layout: u32, address: u64) -> Place {
        if let Some(&Loaded { bias, file, .. }) = self.loaded_at(layout, address)
            && let Some(module) = self.module(file)
        {
            return Place::Module { module, offset: address.wrapping_sub(bias) };
        }
        Place::Address(address)
    }

    fn module(&mut self, file: u32) -> Option<u32> {
        if let Some(&id) = self.module_of_file.get(&file) {
            return Some(id);
        }
        let (module, _) = Module::from_log(self.region.log(), file)?;
        let id = self.observed_build(&module).unwrap_or_else(|| self.module_id(&module));
        self.module_of_file.insert(file, id);
        Some(id)
    }

    pub(super) fn module_id(&mut self, module: &Module) -> u32 {
        let same = |known: &Module| Module { problem: None, ..known.clone() } == *module;
        let id = self.modules.iter().position(same).unwrap_or_else(|| {
            self.records.push(Record::Module(self.modules.len() as u32, module.clone()));
            self.modules.push(module.clone());
            self.modules.len() - 1
        });
        id as u32
    }

    fn with_binary<T>(&mut self, place: Place, action: impl FnOnce(&Binary, u64) -> T) -> Option<T> {
        let Place::Module { module, offset } = place else { return None };
        self.is_reading_a_binary.store(true, Relaxed);
        let result = self
            .binaries
            .get(module, &self.modules[module as usize])
            .ok()
            .map(|binary| action(binary, offset));
        self.is_reading_a_binary.store(false, Relaxed);
        result
    }

    fn describe(&mut self, place: Place, at_start: bool) -> Function {
        let Place::Module { module: id, offset } = place else {
            return Function { place, ..Function::default() };
        };
        let (module, send) = ((id, &mut self.modules[id as usize]), &mut |record| self.records.push(record));
        self.is_reading_a_binary.store(true, Relaxed);
        let function = namer::describe(&mut self.binaries, module, offset, at_start, send);
        self.is_reading_a_binary.store(false, Relaxed);
        function
    }

    pub(super) fn add(&mut self, function: Function) -> FunctionId {
        self.records.push(Record::Function(self.next_function, function));
        self.next_function += 1;
        self.next_function - 1
    }

    /// Adds the function that starts at `place`, whose name may follow later.
    pub(super) fn add_at(&mut self, place: Place) -> FunctionId {
        let image = self.with_binary(place, |binary, _| binary.image.clone());
        let (Place::Module { module: module_id, offset }, Some(image), Some(_)) = (place, image, &self.namer)
        else {
            let function = self.describe(place, true);
            return self.add(function);
        };
        let (function, module) =
            (self.add(Function { place, ..Function::default() }), &self.modules[module_id as usize]);
        self.unnamed.push(Request { function, module_id, module: module.clone(), image, offset });
        function
    }

    pub fn function(&mut self, layout: u32, address: u64) -> FunctionCode {
        if let Some(name) = span_name(address) {
            let name = logged_name(self.region, name);
            let span =
                || Function { symbol: Some(name.as_str().into()), place: Place::Span, ..Function::default() };
            let id = self.spans.get(&name).copied().unwrap_or_else(|| self.add(span()));
            self.spans.insert(name, id);
            return FunctionCode { id, kind: CodeKind::Span, ..FunctionCode::default() };
        }
        let address = self.past_plt(layout, address).unwrap_or(address);
        let place = self.place(layout, address);
        // Some engines put their code in a static array.
        if matches!(place, Place::Address(_)) || self.with_binary(place, Binary::is_data) == Some(true) {
            return FunctionCode { kind: CodeKind::Generated, ..FunctionCode::default() };
        }
        let known = self.at_place(place, address);
        let Some(signature) = self.signature_at(layout, address) else { return known };
        self.never_throttle(known.id);
        let may_have_hooks = self.with_binary(place, |binary, _| binary.image.has_hooks()).unwrap_or(true);
        FunctionCode { signature, may_have_hooks, ..known }
    }

    /// A process logs a function's signature before it patches that.
    fn signature_at(&mut self, layout: u32, address: u64) -> Option<u32> {
        // Pairs with the release in the shim's `probes::prepare`.
        let additions = self.region.header().signature_additions.load(Acquire);
        if std::mem::replace(&mut self.signature_additions, additions) != additions {
            let logged = self.region.log().all(Kind::Signature);
            self.signatures.extend(logged.map(|it| ((it.word(0) as u32, it.word(1)), it.id)));
        }
        let (file, bias) = self.loaded_at(layout, address).map(|module| (module.file, module.bias))?;
        self.signatures.get(&(file, address.wrapping_sub(bias))).copied()
    }

    /// The short name of the function that a pointer in a traced process leads to.
    pub fn name_of_pointer(&mut self, layout: u32, address: u64) -> Option<String> {
        let address = self.past_plt(layout, address).unwrap_or(address);
        let place = self.place(layout, address);
        self.with_binary(place, |binary, offset| {
            binary.names(offset, true).first().map(|name| Spellings::short_of(name))
        })?
    }

    /// The symbol of the variable that holds an address of a traced process, and how far into it that is.
    pub fn variable(&mut self, layout: u32, address: u64) -> Option<(Box<str>, u64)> {
        let place = self.place(layout, address);
        let (symbol, offset) =
            self.with_binary(place, |binary, offset| binary.image.variable_around(offset))??;
        Some((symbol.into(), offset))
    }

    /// A program at a fixed address lends its own PLT entry to a library's function whose address it takes.
    fn past_plt(&mut self, layout: u32, address: u64) -> Option<u64> {
        let place = self.place(layout, address);
        let name = self.with_binary(place, Binary::import_at)??;
        let log = self.region.log();
        // A layout lists its modules from the last that was loaded to the first, and the first definition wins.
        let mappings: Vec<_> = Mapping::of_layout(log, layout).collect();
        mappings.iter().rev().find_map(|mapping| {
            let (module, _) = Module::from_log(log, mapping.file)?;
            Some(self.binaries.export(&module, &name)?.wrapping_add(mapping.bias))
        })
    }

    fn at_place(&mut self, place: Place, address: u64) -> FunctionCode {
        let known = match self.ids.get(&place).copied() {
            Some((_, Some(known))) => known,
            listed => {
                let id = listed.map_or_else(|| self.add_at(place), |(id, _)| id);
                let read = |binary: &Binary, offset: u64| {
                    let prologue = binary.prologue(offset)?;
                    Some(FunctionCode {
                        id,
                        site: (prologue.site - offset) as u16,
                        kind: CodeKind::Prologue,
                        frame_bytes: prologue.frame_bytes,
                        is_library_call: binary.is_import(offset),
                        ..FunctionCode::default()
                    })
                };
                let known = self
                    .with_binary(place, read)
                    .flatten()
                    .unwrap_or(FunctionCode { id, ..FunctionCode::default() });
                self.ids.insert(place, (id, Some(known)));
                known
            }
        };
        FunctionCode { site: known.site.wrapping_add(address as u16), ..known }
    }

    /// The generated function that was at `address` then, and the tick until which it stayed at least.
    pub fn generated(&mut self, layout: u32, address: u64, at: EventOrigin) -> (FunctionId, u64) {
        let table = FunctionTable { next: &mut self.next_function, records: &mut self.records };
        let (id, until) = self.jit_names.identify(address, at, table);
        let id = id.unwrap_or_else(|| {
            let place = self.place(layout, address);
            self.at_place(place, address).id
        });
        (id, until)
    }

    pub fn skips_exits(&mut self, layout: u32, function: u64) -> bool {
        let place = self.place(layout, function);
        span_name(function).is_none()
            && self.with_binary(place, |binary, _| binary.may_be_from_clang()).unwrap_or(true)
    }

    pub fn inline_chain(&mut self, layout: u32, address: u64) -> Vec<String> {
        let place = self.place(layout, address.wrapping_sub(1));
        if !self.inline_chains.contains_key(&place) {
            if self.inline_chains.len() > REMEMBERED {
                self.inline_chains.clear();
            }
            let chain = self.with_binary(place, Binary::inline_chain).unwrap_or_default();
            self.inline_chains.insert(place, chain);
        }
        self.inline_chains[&place].clone()
    }

    /// Adds the record of a crash in the log, unless it has one.
    pub(super) fn add_crash(&mut self, entry: &Entry) {
        if !self.crashes.insert(entry.id) {
            return;
        }
        let entries::Crash { pid, tid, signal, layout, time, address, ticks, guessed_from } =
            entries::Crash::decode(entry);
        let frames = (entries::Crash::WORDS..entry.word_count()).map(|index| {
            let address = entry.word(index) & ADDRESS_MASK;
            let at = self.jit_names.holding(pid, address, ticks).unwrap_or_else(|| {
                if address == entries::Crash::MISSING_CALLERS {
                    return Function::default();
                }
                let place = self.place(layout, address);
                self.describe(place, false)
            });
            CrashFrame { at, repeats: (entry.word(index) >> 48) as u32 }
        });
        let (frames, time) = (frames.collect(), time.saturating_sub(self.region.preface().start_ns));
        if entry.is_intact() {
            let mut crash = Crash { pid, tid, signal, time, address, frames, guessed_from };
            crash.expand_frames(|_, at| match at.place {
                Place::Module { module, offset } => {
                    self.binaries.with_inlined(module, &self.modules[module as usize], offset, at)
                }
                _ => vec![at],
            });
            self.records.push(Record::Crash(crash));
        }
    }
}
