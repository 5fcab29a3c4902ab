//! A trace in memory: everything but the calls, which stay in their blocks until they are walked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::FunctionId;
use super::file::{Extent, FRAME_BYTES};
use super::records::{
    Counts, Crash, Function, Module, Place, Progress, Record, Run, Selection, StackMaps, Status, Throttled,
};
use super::samples::SampledFrame;
use super::thread::{Body, Thread};
use crate::text;

/// A recording stops at 4,194,304 frames, and an import may find more callers outside those.
pub const MAX_STORED_DEPTH: usize = (4 << 20) + (1 << 17);
/// Over a whole run. Their ids count from 0.
pub const MAX_THREADS: u32 = 1 << 26;
pub(super) const MAX_TIME: u64 = i64::MAX as u64;
/// Ids and depths stand for earlier records, which took room in the file. Up to this many may be gone without that.
pub(super) const MAX_VANISHED: u64 = 1 << 10;

/// What a trace had too much of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Depth,
    Threads,
}

#[derive(Default)]
pub struct Trace {
    pub run: Run,
    pub status: Status,
    pub modules: Vec<Module>,
    /// By id. The first is the unknown function, whether or not there is a record of it.
    pub functions: Vec<Function>,
    /// By id, which is the order in which they were first drained.
    pub threads: BTreeMap<u32, Thread>,
    pub crashes: Vec<Crash>,
    /// By process id. Each is of that process's last crash.
    pub minidumps: BTreeMap<u32, PathBuf>,
    /// By time, process and address.
    pub stack_maps: BTreeMap<(u64, u32, u64), StackMaps>,
    pub selection: Selection,
    pub throttled: Vec<Throttled>,
    pub progress: FxHashMap<u64, Progress>,
    /// The functions that were inlined at sampled instructions, outermost first. It is only filled in for
    /// `--inlines`, and queries then add them to the samples.
    pub inlined: FxHashMap<SampledFrame, Vec<FunctionId>>,
    /// Whether a program is still writing to it.
    pub live: bool,
    /// The file that bodies on disk are in.
    pub file: Option<File>,
    /// Records and blocks that could not be read. Walks add to it.
    pub damaged: AtomicU64,
    /// Records past these limits were left out.
    pub exceeded: BTreeSet<Limit>,
    /// The process, thread and time of each of `crashes`.
    crash_keys: FxHashSet<(u32, u32, u64)>,
    /// Whether a block's stack shows that the one before it is missing.
    lacks_blocks: bool,
    pub(super) canonical: OnceLock<Vec<FunctionId>>,
    /// The source files of `functions`, so that each path is in memory once.
    source_files: FxHashSet<Arc<str>>,
}

/// Ids count up, so one that leaps says that records are lost. They cannot be more than the file has room for.
fn store<T: Default>(table: &mut Vec<T>, id: u32, value: T, extent: Option<Extent>) -> Option<()> {
    let most = extent.map_or(0, |extent| extent.offset) / FRAME_BYTES as u64 + MAX_VANISHED;
    let id = Some(id as usize).filter(|&id| id <= table.len() || id as u64 <= most)?;
    table.resize_with(table.len().max(id + 1), T::default);
    table[id] = value;
    Some(())
}

fn limit_names(function: &mut Function) {
    function.symbol.iter_mut().chain(&mut function.file).for_each(text::limit);
}

/// Replaces `text` by its equal among those that are `known`, or adds it to those.
fn intern(text: &mut Arc<str>, known: &mut FxHashSet<Arc<str>>) {
    match known.get(text) {
        Some(equal) => *text = equal.clone(),
        None => _ = known.insert(text.clone()),
    }
}

impl Trace {
    /// Frees the symbols that are `known` from other traces, and adds the others to those.
    pub fn share_symbols(&mut self, known: &mut FxHashSet<Arc<str>>) {
        known.reserve(self.functions.len().saturating_sub(known.len()));
        self.functions.iter_mut().flat_map(|it| &mut it.symbol).for_each(|symbol| intern(symbol, known));
    }

    pub fn minidump_of(&self, crash: &Crash) -> Option<&Path> {
        let is_last = || self.crashes.iter().all(|other| other.pid != crash.pid || other.time <= crash.time);
        self.minidumps.get(&crash.pid).filter(|_| is_last()).map(PathBuf::as_path)
    }

    pub fn new() -> Trace {
        Trace { functions: vec![Function::default()], ..Trace::default() }
    }

    /// Takes in a record. A block's body is in `extent` if that is given, and else in the record.
    pub fn add(&mut self, record: Record, extent: Option<Extent>) {
        let mut added = Some(());
        match record {
            Record::Run(run) => self.run = run,
            Record::Module(id, module) => added = store(&mut self.modules, id, module, extent),
            Record::Function(id, mut function) => {
                self.canonical.take();
                limit_names(&mut function);
                function.file.iter_mut().for_each(|file| intern(file, &mut self.source_files));
                added = store(&mut self.functions, id, function, extent);
            }
            Record::Thread(MAX_THREADS.., _) => _ = self.exceeded.insert(Limit::Threads),
            Record::Block(head, _) if head.thread >= MAX_THREADS => _ = self.exceeded.insert(Limit::Threads),
            Record::Thread(id, mut info) => {
                text::limit(&mut info.name);
                let thread = self.thread(id);
                (thread.info, thread.is_described) = (info, true);
            }
            Record::Block(head, _)
                if head.frames.len().saturating_add(head.shared as usize) > MAX_STORED_DEPTH =>
            {
                self.exceeded.insert(Limit::Depth);
            }
            Record::Block(head, body) => {
                let blocks = &mut self.thread(head.thread).blocks;
                blocks.pop_back_if(|last| last.provisional && last.sequence == head.sequence);
                let has_open_calls = head.shared > 0 || !head.frames.is_empty();
                self.lacks_blocks |= has_open_calls && self.thread(head.thread).before(&head).is_none();
                let body = extent.map_or(Body::Memory(body), Body::Disk);
                added = self.thread(head.thread).add(*head, body);
            }
            Record::Commit(progress) => self.progress.extend(progress.into_iter().map(|it| (it.stream, it))),
            Record::Status(status) => {
                self.status = Status { complete_until: status.complete_until.min(MAX_TIME), ..*status }
            }
            Record::Crash(mut crash) => {
                if self.crash_keys.insert((crash.pid, crash.tid, crash.time)) {
                    crash.frames.iter_mut().for_each(|frame| limit_names(&mut frame.at));
                    self.crashes.push(crash);
                }
            }
            Record::StackMaps(maps) => {
                _ = self.stack_maps.entry((maps.ticks, maps.pid, maps.address)).or_insert(maps)
            }
            Record::Selection(selection) => self.selection = selection,
            Record::Throttled(throttled) => self.throttled.push(throttled),
        }
        *self.damaged.get_mut() += u64::from(added.is_none());
    }

    /// Whether the records of a whole file show that others are missing from it.
    pub fn lacks_records(&self) -> bool {
        let mut threads = self.threads.values().filter(|thread| !thread.blocks.is_empty()).peekable();
        let lacks_run = threads.peek().is_some() && self.run == Run::default();
        let lacks_thread = self.status.finished && threads.any(|thread| !thread.is_described);
        let lacks_function = self.functions[1..].iter().any(|function| *function == Function::default());
        let lacks_module = self.functions.iter().any(|function| match function.place {
            Place::Module { .. } => {
                self.module_of(function).is_none_or(|module| *module == Module::default())
            }
            _ => false,
        });
        self.lacks_blocks
            || self.lacks_events()
            || lacks_run
            || lacks_thread
            || lacks_function
            || lacks_module
    }

    /// Whether the commits count more events than the blocks, where nothing was left out on purpose.
    fn lacks_events(&self) -> bool {
        let Status { finished, probed, ignored, triggered, joined_events, .. } = self.status;
        let keeps_all = ignored == 0 && self.selection == Selection::default() && self.throttled.is_empty();
        let drained = self.progress.values().fold(0, |sum, stream| stream.events.saturating_add(sum));
        finished
            && keeps_all
            && !probed
            && !triggered
            && drained > self.counts().events().saturating_add(self.lost()).saturating_add(joined_events)
    }

    fn thread(&mut self, id: u32) -> &mut Thread {
        self.threads.entry(id).or_insert_with(|| Thread { id, ..Thread::default() })
    }

    /// The records that describe the run, its modules and its functions.
    pub fn catalog(&self) -> impl Iterator<Item = Record> {
        let modules = (0..).zip(&self.modules).map(|(id, module)| Record::Module(id, module.clone()));
        let functions =
            (0..).zip(&self.functions).map(|(id, function)| Record::Function(id, function.clone()));
        let crashes = self.crashes.iter().cloned().map(Record::Crash);
        let crashes = crashes.chain(self.stack_maps.values().cloned().map(Record::StackMaps));
        let throttled = self.throttled.iter().copied().map(Record::Throttled);
        let start = [Record::Run(self.run.clone()), Record::Selection(self.selection.clone())];
        start.into_iter().chain(modules).chain(functions.skip(1)).chain(throttled).chain(crashes)
    }

    pub fn counts(&self) -> Counts {
        self.threads.values().map(Thread::counts).sum()
    }

    /// Whether it tells when threads were off the CPU, as after `record --sched`.
    pub fn has_waiting(&self) -> bool {
        self.counts().waiting.ns() > 0
    }

    pub fn has_samples(&self) -> bool {
        self.threads.values().flat_map(|thread| &thread.blocks).any(|block| block.counts.sampled.samples > 0)
    }

    /// Whether it tells where the CPU's time went, by samples or else by context switches.
    pub fn has_cpu_time(&self) -> bool {
        self.status.has_switches || self.has_samples() || self.has_waiting()
    }

    /// Whether it has samples and no call at all, as after `record --sample` of a program without hooks.
    pub fn has_only_samples(&self) -> bool {
        let Counts { calls, returns, unwound, guessed, unfinished, sampled, .. } = self.counts();
        sampled.samples > 0 && [calls, returns, unwound, guessed, unfinished] == [0; 5]
    }

    /// Whether it has waits or flows and neither calls nor samples, as after `record --locks` of a program without hooks.
    pub fn has_only_links(&self) -> bool {
        let Counts { calls, returns, unwound, guessed, unfinished, sampled, links, .. } = self.counts();
        links > 0 && [calls, returns, unwound, guessed, unfinished, sampled.samples] == [0; 6]
    }

    /// All events that the program made and the trace does not have.
    pub fn lost(&self) -> u64 {
        self.counts().lost.saturating_add(self.status.lost)
    }

    /// The times of the first and the last event.
    pub fn span(&self) -> Range<u64> {
        let threads = || self.threads.values().filter(|thread| !thread.blocks.is_empty());
        let end = threads().map(Thread::end).max().unwrap_or(0);
        threads().map(Thread::start).min().unwrap_or(0)..end.max(self.status.complete_until)
    }

    pub fn module_of(&self, function: &Function) -> Option<&Module> {
        match function.place {
            Place::Module { module, .. } => self.modules.get(module as usize),
            _ => None,
        }
    }

    /// The module of a sampled frame's instruction, and its address as `nm` would print it.
    pub fn instruction_of(&self, frame: SampledFrame) -> Option<(u32, u64)> {
        match self.functions[frame.function as usize].place {
            Place::Module { module, offset } if frame.offset != SampledFrame::NO_OFFSET => {
                Some((module, offset.wrapping_add_signed(frame.offset.into())))
            }
            _ => None,
        }
    }
}
