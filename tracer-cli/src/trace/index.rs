//! A trace in memory: everything but the calls, which stay in their blocks until they are walked.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::block::{Cursor, Decoder};
use super::calls::{Ending, Frame, FunctionId, Origin, Sink, UNKNOWN_FUNCTION};
use super::file::Extent;
use super::records::{
    BlockHead, Counts, Crash, Function, Module, Place, Progress, Record, Run, Selection, StackMaps, Status,
    ThreadInfo, Throttled,
};

/// How far past the last id a function or module may be. Damage can lose records, but not this many.
const MAX_ID_LEAP: usize = 1 << 16;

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
    /// By time, process and address.
    pub stack_maps: BTreeMap<(u64, u32, u64), StackMaps>,
    pub selection: Selection,
    pub throttled: Vec<Throttled>,
    pub progress: FxHashMap<u64, Progress>,
    /// Whether a program is still writing to it.
    pub live: bool,
    /// The file that bodies on disk are in.
    pub file: Option<File>,
    /// Records and blocks that could not be read. Walks add to it.
    pub damaged: AtomicU64,
    canonical: OnceLock<Vec<FunctionId>>,
}

#[derive(Default)]
pub struct Thread {
    pub id: u32,
    pub info: ThreadInfo,
    pub blocks: VecDeque<Block>,
}

pub struct Block {
    pub sequence: u64,
    pub start: u64,
    pub end: u64,
    pub counts: Counts,
    stack: Option<Arc<Frames>>,
    pub body: Body,
}

pub enum Body {
    Disk(Extent),
    Memory(Vec<u8>),
}

/// The stack at a block's start: the first `base` frames of `outer`, then `inner`.
struct Frames {
    outer: Option<Arc<Frames>>,
    base: usize,
    inner: Vec<Frame>,
}

impl Frames {
    fn depth(frames: Option<&Arc<Frames>>) -> usize {
        frames.map_or(0, |frames| frames.base + frames.inner.len())
    }
}

impl Drop for Frames {
    /// A chain can be too long to drop by recursion.
    fn drop(&mut self) {
        while let Some(mut outer) = self.outer.take().and_then(Arc::into_inner) {
            self.outer = outer.outer.take();
        }
    }
}

impl Block {
    fn open_frames(&self) -> Vec<Frame> {
        let (mut parts, mut depth) = (Vec::new(), usize::MAX);
        for frames in std::iter::successors(self.stack.as_deref(), |frames| frames.outer.as_deref()) {
            parts.push(&frames.inner[..frames.inner.len().min(depth - frames.base)]);
            depth = frames.base;
        }
        parts.into_iter().rev().flatten().copied().collect()
    }
}

impl Thread {
    pub fn start(&self) -> u64 {
        self.blocks.front().map_or(0, |block| block.start)
    }

    pub fn end(&self) -> u64 {
        self.blocks.back().map_or(0, |block| block.end)
    }

    pub fn counts(&self) -> Counts {
        self.blocks.iter().map(|block| block.counts).sum()
    }

    /// The number for a block that does not go on from the last.
    pub fn fresh_sequence(&self) -> u64 {
        self.blocks.back().map_or(0, |block| block.sequence.saturating_add(2))
    }

    fn add(&mut self, head: BlockHead, body: Body) -> Option<()> {
        let last = self.blocks.back();
        if head.start > head.end || head.start < self.end() || head.end > i64::MAX as u64 {
            return None;
        }
        let (mut base, mut inner) = (head.shared as usize, head.frames);
        let follows = last.filter(|last| last.sequence.checked_add(1) == Some(head.sequence));
        let mut outer = follows.filter(|_| base > 0).and_then(|last| last.stack.clone());
        if Frames::depth(outer.as_ref()) < base {
            // The block that had the outer frames is lost. The calls in this one may return through them.
            let unknown = Frame::called(UNKNOWN_FUNCTION, head.start).from(head.start, Origin::Restored);
            inner.splice(0..0, std::iter::repeat_n(unknown, Some(base).filter(|&base| base <= 1 << 20)?));
            (outer, base) = (None, 0);
        }
        while let Some(frames) = outer.clone().filter(|frames| frames.base >= base) {
            outer = frames.outer.clone();
        }
        let stack = (base + inner.len() > 0).then(|| Arc::new(Frames { outer, base, inner }));
        let BlockHead { sequence, start, end, counts, .. } = head;
        self.blocks.push_back(Block { sequence, start, end, counts, stack, body });
        Some(())
    }
}

fn store<T: Default>(table: &mut Vec<T>, id: u32, value: T) -> Option<()> {
    let id = Some(id as usize).filter(|&id| id <= table.len() + MAX_ID_LEAP)?;
    table.resize_with(table.len().max(id + 1), T::default);
    table[id] = value;
    Some(())
}

impl Trace {
    pub fn new() -> Trace {
        Trace { functions: vec![Function::default()], ..Trace::default() }
    }

    /// Takes in a record. A block's body is in `extent` if that is given, and else in the record.
    pub fn add(&mut self, record: Record, extent: Option<Extent>) {
        let mut added = Some(());
        match record {
            Record::Run(run) => self.run = run,
            Record::Module(id, module) => added = store(&mut self.modules, id, module),
            Record::Function(id, function) => {
                self.canonical.take();
                added = store(&mut self.functions, id, function);
            }
            Record::Thread(id, info) => self.thread(id).info = info,
            Record::Block(head, body) => {
                let body = extent.map_or(Body::Memory(body), Body::Disk);
                added = self.thread(head.thread).add(head, body);
            }
            Record::Commit(progress) => self.progress.extend(progress.into_iter().map(|it| (it.stream, it))),
            Record::Status(status) => self.status = status,
            Record::Crash(crash) if self.crashes.contains(&crash) => {}
            Record::Crash(crash) => self.crashes.push(crash),
            Record::StackMaps(maps) => {
                _ = self.stack_maps.entry((maps.ticks, maps.pid, maps.address)).or_insert(maps)
            }
            Record::Selection(selection) => self.selection = selection,
            Record::Throttled(throttled) => self.throttled.push(throttled),
        }
        *self.damaged.get_mut() += u64::from(added.is_none());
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

    /// For each function, the first that is the same source code: an inline function has a copy in each file
    /// or library that uses it. Walks give only these ids.
    pub fn canonical(&self) -> &[FunctionId] {
        self.canonical.get_or_init(|| {
            let (mut first, mut generated) = (FxHashMap::default(), FxHashMap::default());
            let ids = (0..).zip(&self.functions).map(|(id, function)| match function {
                Function { place: Place::Unknown, .. } => UNKNOWN_FUNCTION,
                Function { place: place @ (Place::Generated | Place::Reused(_)), symbol, .. }
                | Function { place: place @ Place::Address(_), symbol: symbol @ None, .. } => {
                    *generated.entry((place, symbol)).or_insert(id)
                }
                Function { symbol: Some(symbol), file, line, place }
                    if line.is_some() || *place == Place::Span =>
                {
                    *first.entry((symbol, file, line)).or_insert(id)
                }
                _ => id,
            });
            ids.collect()
        })
    }

    /// Feeds `sink` some blocks of a thread. Calls that are open at either end are cut there, so the result is
    /// balanced whatever the blocks hold.
    pub fn walk(&self, thread: &Thread, blocks: Range<usize>, progress: &dyn Fn(u64), sink: &mut impl Sink) {
        let (functions, mut decoder, mut buffer) = (self.canonical(), Decoder::default(), Vec::new());
        let mut cursor = Cursor { time: 0, depth: 0 };
        let mut next_sequence = None;
        let cut = |cursor: &mut Cursor, ending, sink: &mut dyn Sink| {
            (0..std::mem::take(&mut cursor.depth)).for_each(|_| sink.exit(cursor.time, ending));
        };
        for block in thread.blocks.range(blocks.clone()) {
            if next_sequence != Some(block.sequence) || cursor.depth != Frames::depth(block.stack.as_ref()) {
                cut(&mut cursor, Ending::Cut, sink);
                for frame in block.open_frames() {
                    let function =
                        functions.get(frame.function as usize).copied().unwrap_or(UNKNOWN_FUNCTION);
                    (sink as &mut dyn Sink)
                        .enter(Frame { function, ..frame.from(block.start, Origin::Continued) });
                    cursor.depth += 1;
                }
            }
            cursor.time = block.start;
            let loaded = self.read(&block.body, &mut buffer).and_then(|body| decoder.load(body));
            let replayed = loaded.and_then(|()| decoder.replay(&mut cursor, block.end, functions, sink));
            next_sequence = replayed.and(block.sequence.checked_add(1));
            self.damaged.fetch_add(u64::from(replayed.is_none()), Relaxed);
            progress(block.counts.events());
        }
        if blocks.end < thread.blocks.len() {
            return cut(&mut cursor, Ending::Cut, sink);
        }
        if next_sequence.is_some() {
            cursor.time = cursor.time.max(self.status.complete_until);
        }
        cut(&mut cursor, Ending::Unfinished, sink);
    }

    fn read<'a>(&self, body: &'a Body, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        match body {
            Body::Memory(bytes) => Some(bytes),
            Body::Disk(extent) => {
                buffer.resize(extent.len as usize, 0);
                crate::os::read_at(self.file.as_ref()?, extent.offset, buffer).ok()?;
                (crc32fast::hash(buffer) == extent.crc).then_some(buffer)
            }
        }
    }
}
