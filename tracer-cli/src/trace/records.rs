//! What a trace is made of. The order of variants and fields is the format: a new variant goes at the end of its
//! enum, and a new field is [tagged](super::tagged).

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tracer_rt::entries::File;
use tracer_rt::log::{Kind, Log};

use super::budget::BudgetOutcome;
use super::calls::{Ending, Frame, FunctionId, Note, Origin, Waiting};
use super::links::Link;
use super::samples::SampleCounts;
pub use crate::os::Outcome;
use crate::text::demangle;

/// The large kinds are boxed, as a trace can have a million records of functions, and each is moved several times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Run(Run),
    /// A later record with the same id replaces an earlier one, here and below.
    Module(u32, Module),
    Function(FunctionId, Function),
    Thread(u32, ThreadInfo),
    /// The head, and the compressed calls.
    Block(Box<BlockHead>, #[serde(skip)] Vec<u8>),
    /// All before this is complete, and these streams have been drained so far.
    Commit(Vec<Progress>),
    Status(Box<Status>),
    Crash(Crash),
    StackMaps(StackMaps),
    Selection(Selection),
    Throttled(Throttled),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: u64,
    /// Time 0, by `CLOCK_MONOTONIC` and by `CLOCK_REALTIME`.
    pub start_ns: u64,
    pub start_wall_ns: u64,
    pub command: Vec<String>,
    pub host: String,
    /// Set by `record --sync`. After the machine has restarted, only the blocks can be trusted.
    pub synced_in_boot: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: Vec<u8>,
    pub build_id: Vec<u8>,
    /// The file's size and time of change, where it has no build id. On Windows, the size in memory and the time
    /// stamp of its header.
    pub size: u64,
    pub modified_ns: u64,
    /// Why some of its functions have no name or source line.
    pub problem: Option<String>,
}

impl Module {
    /// Distributions strip these.
    pub fn is_system_library(&self) -> bool {
        self.file_name().contains(".so")
            && (self.path.starts_with(b"/usr/lib") || self.path.starts_with(b"/lib"))
    }

    /// A file in a ring file's log, and the range of its own addresses.
    pub fn from_log(log: Log, file: u32) -> Option<(Module, Range<u64>)> {
        let entry = log.get(Kind::File, file)?;
        let (fields, bytes) = (File::decode(&entry), Vec::from_iter(entry.bytes().skip(File::WORDS * 8)));
        let (build_id, path) = bytes.split_at_checked(fields.build_id_len as usize)?;
        let (size, modified_ns) = (fields.size, fields.modified);
        let module =
            Module { path: path.into(), build_id: build_id.into(), size, modified_ns, problem: None };
        Some((module, fields.start..fields.end))
    }

    pub fn is_from_windows(&self) -> bool {
        matches!(self.path[..], [_, b':', b'\\', ..] | [b'\\', b'\\', ..])
    }

    pub fn display_path(&self) -> String {
        crate::text::decode(&self.path)
    }

    pub fn file_name(&self) -> String {
        crate::text::file_name(&self.display_path()).to_owned()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// As in the symbol table. Code that stands for several functions has all their symbols, joined by ` or `.
    pub symbol: Option<Arc<str>>,
    /// A trace keeps each path once, and traces that are compared share their symbols.
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub place: Place,
    /// The name in the source, where the symbol does not have it: that of a Fortran main program.
    #[serde(skip)]
    pub source_name: Option<Arc<str>>,
    /// It stands for its module's calls of a library's function, as `--library-calls` traces them.
    #[serde(skip)]
    pub is_import: bool,
}

impl Function {
    /// Its symbol, or the first of its alternatives. Empty if it has none.
    pub fn first_symbol(&self) -> &str {
        let first = self.alternatives().and_then(|mut symbols| symbols.next());
        first.or(self.symbol.as_deref()).unwrap_or_default()
    }

    /// The symbols of the functions that it stands for, if there are several.
    pub fn alternatives(&self) -> Option<impl Iterator<Item = &str>> {
        let symbol = self.symbol.as_deref()?;
        // A name that the program has chosen can have any word in it.
        let is_list = symbol.contains(demangle::OR) && !matches!(self.place, Place::Span | Place::Generated);
        is_list.then(|| symbol.split(demangle::OR))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Place {
    #[default]
    Unknown,
    /// `offset` is the address as `nm` prints it.
    Module { module: u32, offset: u64 },
    /// In no known module.
    Address(u64),
    /// It is a span from `tracer.h`.
    Span,
    /// Code that the program generated, and named. It may have been at many addresses.
    Generated,
    /// Generated code at an address that had several names, at times that are not known. The symbol lists them.
    Reused(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadInfo {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
}

impl ThreadInfo {
    /// Such as `thread 12 (worker) of process 10`, safe to print.
    pub fn describe(&self) -> String {
        format!("thread {} ({}) of process {}", self.tid, crate::text::printable(&self.name), self.pid)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockHead {
    pub thread: u32,
    /// A block goes on from the thread's last if its number is the next. If not, all open calls were cut.
    pub sequence: u64,
    pub start: u64,
    pub end: u64,
    pub counts: Counts,
    /// The stack at `start` is this many frames of the last block's, then `frames`.
    pub shared: u32,
    pub frames: Vec<Frame>,
    /// It shows a wait that has not ended yet. The thread's next block replaces it, if that has the same number.
    #[serde(skip)]
    pub provisional: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub calls: u64,
    pub returns: u64,
    pub unwound: u64,
    pub guessed: u64,
    pub unfinished: u64,
    pub stray_exits: u64,
    pub lost: u64,
    pub pauses: u64,
    pub waited_ns: u64,
    /// Times that callers which were never seen had to stand on the stack.
    pub unknown_callers: u64,
    /// The calls, and the returns, that stand for instants.
    pub hits: u64,
    pub waiting: Waiting,
    #[serde(skip)]
    pub sampled: SampleCounts,
    /// Its [`Link`] notes, and those among them that begin a wait.
    #[serde(skip)]
    pub links: u64,
    #[serde(skip)]
    pub lock_waits: u64,
}

impl Counts {
    /// Calls of the hooks, and hits of probes, that were kept.
    pub fn events(&self) -> u64 {
        self.calls.saturating_add(self.returns).saturating_add(self.stray_exits).saturating_sub(self.hits)
    }

    #[inline(always)]
    pub fn entered(&mut self, frame: &Frame) {
        self.calls += u64::from(frame.origin == Origin::Called);
        if frame.origin != Origin::Called && frame.origin != Origin::Continued {
            self.unknown_callers += u64::from(frame.function == super::UNKNOWN_FUNCTION);
        }
    }

    #[inline(always)]
    pub fn exited(&mut self, ending: Ending) {
        match ending {
            Ending::Returned => self.returns += 1,
            Ending::Unwound => self.unwound += 1,
            Ending::Guessed => self.guessed += 1,
            Ending::Unfinished => self.unfinished += 1,
            Ending::Suspended | Ending::Cut => {}
        }
    }

    pub fn noted(&mut self, note: &Note) {
        match *note {
            Note::Mark { .. } | Note::Arguments(_) | Note::Outputs(_) | Note::Result(_) => {}
            Note::Hit(_) => self.hits += 1,
            Note::Sample(ref sample) => self.sampled = self.sampled.plus(SampleCounts::of(sample)),
            Note::OffCpu { ns, why } => self.waiting = self.waiting.plus(Waiting::of(why, ns)),
            Note::Waited { ns } => self.waited_ns = self.waited_ns.saturating_add(ns),
            Note::Lost { events } => self.lost = self.lost.saturating_add(events),
            Note::Paused => self.pauses += 1,
            Note::StrayExit => self.stray_exits += 1,
            Note::Link(ref link) => {
                self.links += 1;
                self.lock_waits += u64::from(matches!(link, Link::WaitBegin { .. }));
            }
        }
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Counts>>(all: I) -> Counts {
        all.fold(Counts::default(), |a, b| Counts {
            calls: a.calls.saturating_add(b.calls),
            returns: a.returns.saturating_add(b.returns),
            unwound: a.unwound.saturating_add(b.unwound),
            guessed: a.guessed.saturating_add(b.guessed),
            unfinished: a.unfinished.saturating_add(b.unfinished),
            stray_exits: a.stray_exits.saturating_add(b.stray_exits),
            lost: a.lost.saturating_add(b.lost),
            pauses: a.pauses.saturating_add(b.pauses),
            waited_ns: a.waited_ns.saturating_add(b.waited_ns),
            unknown_callers: a.unknown_callers.saturating_add(b.unknown_callers),
            hits: a.hits.saturating_add(b.hits),
            waiting: a.waiting.plus(b.waiting),
            sampled: a.sampled.plus(b.sampled),
            links: a.links.saturating_add(b.links),
            lock_waits: a.lock_waits.saturating_add(b.lock_waits),
        })
    }
}

/// How far a ring has been turned into blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub stream: u64,
    /// The chunk and slot to go on from.
    pub chunk: u64,
    pub slot: u32,
    /// Events before that place, lost ones included.
    pub events: u64,
    /// The thread that was running there, and the time.
    pub thread: Option<u32>,
    pub time: u64,
}

impl Progress {
    /// The chunk of a stream that is over.
    pub const OVER: u64 = u64::MAX;
}

/// What is known of the run as a whole. The last one holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// Nothing more will be added, and rings are of no use.
    pub finished: bool,
    /// Every thread's events up to this time are in the blocks.
    pub complete_until: u64,
    /// The first process, and how it ended.
    pub pid: Option<u32>,
    pub outcome: Option<Outcome>,
    /// Lost events that no block accounts for.
    pub lost: u64,
    /// Events that `--trigger` left out.
    pub skipped: u64,
    pub programs: u32,
    pub programs_with_hooks: u32,
    pub programs_untraced: u32,
    pub paused: bool,
    /// Whether `--probe` was given.
    pub probed: bool,
    /// Hits of probes and context switches that there was no room for.
    pub lost_kernel_records: u64,
    /// Why the first program did not join the run, if it did not.
    pub not_joined: Option<String>,
    /// What went wrong or was left out, in words for the user.
    pub warnings: Vec<String>,
    /// What one hook cost, as measured at the start of the run.
    pub hook_cost_ps: Option<u32>,
    /// Events that ran their hook, and that `record`'s selectors or its throttle left out.
    pub ignored: u64,
    /// Hook calls that were switched off, over all processes.
    pub patched_sites: u64,
    #[serde(skip)]
    pub budget: BudgetOutcome,
    /// Whether `--trigger` was given, so that what the recorder has read and not stored was skipped, and not lost.
    #[serde(skip)]
    pub triggered: bool,
    /// The functions that were installed to handle faults, each as its module's path and its offset there.
    #[serde(skip)]
    pub fault_handlers: Vec<(Vec<u8>, u64)>,
    /// What `--patch` and `--library-calls` had to leave out, in words for the user.
    #[serde(skip)]
    pub unpatched: Vec<String>,
    /// The library functions of which some calls have no duration, each as the caller's path and the offset of its
    /// entry in the offset table.
    #[serde(skip)]
    pub untimed_imports: Vec<(String, u64)>,
    /// How often `--sample` took a sample, in each second that a thread was on a CPU.
    #[serde(skip)]
    pub sample_hz: Option<u32>,
    /// Samples that there was no room for.
    #[serde(skip)]
    pub lost_samples: u64,
    /// Whether context switches were recorded, so that a thread without waits was on a CPU throughout.
    #[serde(skip)]
    pub has_switches: bool,
    /// What was patched, for `plan` to store.
    #[serde(skip)]
    pub choices: Vec<Choices>,
    /// Events of hooks that are in no block, since the stub of a probe has reported the same entry or exit.
    #[serde(skip)]
    pub joined_events: u64,
    /// Whether any probes were patches, whose events cost more than those of hooks.
    #[serde(skip)]
    pub has_patched_probes: bool,
    /// Whether waits for locks were recorded.
    #[serde(skip)]
    pub has_locks: bool,
}

impl Status {
    pub fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Crash {
    pub pid: u32,
    pub tid: u32,
    pub signal: u32,
    pub time: u64,
    pub address: Option<u64>,
    /// Innermost first.
    pub frames: Vec<CrashFrame>,
    /// The first of the frames that rest on a guess, since the one before it has no unwind table.
    pub guessed_from: Option<u32>,
}

impl Crash {
    /// Whether a frame's function was inlined into that of the next. Two frames of the machine never follow each
    /// other at one place, unless the first has more repeats than it can count or the second starts the guesses.
    pub fn is_inlined(&self, index: usize) -> bool {
        let Some([frame, next]) = self.frames.get(index..index + 2) else { return false };
        matches!(frame.at.place, Place::Module { .. })
            && frame.at.place == next.at.place
            && frame.repeats == 0
            && self.guessed_from != Some(index as u32 + 1)
    }

    /// Replaces each frame by the functions that `expand` gives for it and its index, innermost first.
    pub fn expand_frames(&mut self, mut expand: impl FnMut(usize, Function) -> Vec<Function>) {
        let guessed_from = self.guessed_from.take();
        for (index, CrashFrame { at, repeats }) in std::mem::take(&mut self.frames).into_iter().enumerate() {
            if guessed_from == Some(index as u32) {
                self.guessed_from = Some(self.frames.len() as u32);
            }
            self.frames.extend(expand(index, at).into_iter().map(|at| CrashFrame { at, repeats: 0 }));
            if let Some(outermost) = self.frames.last_mut() {
                outermost.repeats = repeats;
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CrashFrame {
    /// The function, with the line and place of the instruction in it.
    pub at: Function,
    /// How many more frames like it follow, each with the same frames inlined into it.
    pub repeats: u32,
}

/// A `.llvm_stackmaps` section of generated code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackMaps {
    /// When it was registered, by the event clock.
    pub ticks: u64,
    pub pid: u32,
    pub address: u64,
    /// Such as `x86_64`.
    pub cpu: String,
    /// As relocated.
    pub bytes: Vec<u8>,
    /// Those of its functions, by address.
    pub names: Vec<(u64, String)>,
}

/// The selectors that `record` was given. They also hold for what is still in the rings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub hide: Vec<String>,
    pub prune: Vec<String>,
    pub focus: Vec<String>,
    pub depth: Option<u64>,
    pub min_duration: u64,
}

/// Each worker leaves this function's calls out from its next chunk on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throttled {
    pub function: FunctionId,
    /// Of the calls that it was judged by. A copy of the rings alone does not have it.
    pub mean_ns: Option<u64>,
}

/// What to trace in one module. Functions are given by address, with the name that finds them in another build.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Choices {
    pub module: Module,
    pub all_functions: bool,
    pub library_calls: bool,
    /// Those that patterns have matched.
    pub functions: BTreeMap<u64, String>,
    /// Those that were throttled or hidden.
    pub muted: BTreeMap<u64, String>,
}

impl Choices {
    pub fn is_for(&self, module: &Module) -> bool {
        self.module.build_id == module.build_id
            && (!module.build_id.is_empty() || self.module.path == module.path)
    }
}
