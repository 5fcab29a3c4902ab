//! A trace that `export --format ctf` has written. It has names, and says how each call began and ended.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::blocks::Blocks;
use super::events::{self, Event};
use super::fields::{ExportEvent, Field, Kind};
use super::packets::Index;
use crate::export::ctf::dialect::{
    LOST_KEY, RUN_KEY, SKIPPED_KEY, START_KEY, note_from_label, outcome_from_label, place_from_label,
    value_from_label,
};
use crate::text::quoted;
use crate::trace::*;

/// No probe reads more values than this at once.
const MAX_VALUES: usize = 256;
/// No recorded crash has more frames than this.
const MAX_CRASH_FRAMES: usize = 1 << 16;

/// The thread that a stream is at.
#[derive(Default)]
struct ThreadState {
    index: usize,
    depth: usize,
    time: u64,
    /// How the next entry and the next exit differ from a plain one.
    origin: Option<Frame>,
    ending: Option<Ending>,
    /// The values that the next note will carry.
    values: Vec<Argument>,
}

struct Reader<'a, 'b> {
    blocks: &'a mut Blocks<'b>,
    run: Run,
    status: Status,
    /// The functions by their synthetic addresses.
    functions: FxHashMap<u64, FunctionId>,
    last_function: FunctionId,
    catalog: Vec<Record>,
    /// The last crash, while its frames are being read.
    crash: Option<Crash>,
    /// The thread that each stream is at.
    threads: Vec<Option<ThreadState>>,
}

pub fn write(index: &Index, blocks: &mut Blocks) -> Result<()> {
    let source = index.source;
    let number = |key| source.setting(key).parse().unwrap_or(0);
    let run = Run {
        id: u64::from_str_radix(source.setting(RUN_KEY), 16).unwrap_or(0),
        start_ns: number(START_KEY),
        start_wall_ns: source.clock.date(number(START_KEY)),
        host: source.setting("hostname").into(),
        ..Run::default()
    };
    let status =
        Status { finished: true, lost: number(LOST_KEY), skipped: number(SKIPPED_KEY), ..Status::default() };
    let threads = index.streams.iter().map(|_| None).collect();
    let mut reader = Reader {
        blocks,
        run,
        status,
        functions: FxHashMap::default(),
        last_function: UNKNOWN_FUNCTION,
        catalog: Vec::new(),
        crash: None,
        threads,
    };
    let mut damaged = index.damaged_files.clone();
    events::merge(index, |event| {
        damaged.extend(event.gap.damaged_file.filter(|_| event.kind == Kind::Gap));
        reader.take(event);
        let depth = reader.threads[event.stream_index].as_ref().map_or(0, |thread| thread.depth);
        ensure!(
            depth <= MAX_STORED_DEPTH,
            "it has a stack of over {MAX_STORED_DEPTH} frames, which no export has"
        );
        reader.blocks.count_event(&mut reader.catalog)
    })?;
    (0..index.streams.len()).for_each(|stream| reader.end_thread(stream));
    if let Some(&file) = damaged.first() {
        let file = quoted(&source.files[file]);
        reader.status.warn(format!("{file} is damaged, cut short or not CTF; the events there are left out"));
    }
    reader.catalog.extend(reader.crash.map(Record::Crash));
    reader.blocks.end_threads(&mut reader.catalog)?;
    reader.blocks.store(vec![Record::Run(reader.run), Record::Status(reader.status.into())])
}

impl Reader<'_, '_> {
    /// Calls are only open here if the file is damaged.
    fn end_thread(&mut self, stream: usize) {
        if let Some(ThreadState { index, depth, time, .. }) = self.threads[stream].take() {
            (0..depth).for_each(|_| self.blocks.threads[index].1.exit(time, Ending::Cut));
        }
    }

    #[inline(always)]
    fn take(&mut self, event: &Event) {
        match event.kind {
            Kind::Exported(ExportEvent::Function) => self.add_function(event),
            Kind::Exported(ExportEvent::Module) => {
                let (path, build_id) =
                    (event.text(Field::Path).into_bytes(), event.bytes(Field::BuildId).into());
                let module =
                    Module { path, build_id, problem: text(event, Field::Problem), ..Module::default() };
                self.catalog.push(Record::Module(event.get(Field::Module) as u32, module));
            }
            Kind::Exported(ExportEvent::Run) => match event.bytes(Field::Kind) {
                b"argument" => self.run.command.push(event.text(Field::Name)),
                _ => self.status.warnings.push(event.text(Field::Name)),
            },
            Kind::Exported(ExportEvent::Thread) => {
                self.end_thread(event.stream_index);
                let (pid, tid) = (event.get(Field::Pid) as u32, event.get(Field::Value) as u32);
                let index =
                    self.blocks.add_thread(ThreadInfo { pid, tid, name: event.text(Field::ThreadName) });
                self.threads[event.stream_index] = Some(ThreadState { index, ..ThreadState::default() });
            }
            Kind::Exported(ExportEvent::Crash) => self.begin_crash(event),
            Kind::Exported(ExportEvent::CrashFrame) => self.add_crash_frame(event),
            Kind::Exported(ExportEvent::Outcome) => {
                self.status.pid = Some(event.get(Field::Pid) as u32).filter(|&pid| pid != 0);
                self.status.outcome =
                    outcome_from_label(&event.text(Field::Kind), event.get(Field::Value) as u32);
            }
            // What follows, up to the next thread, would have the wrong callers.
            Kind::Gap => self.end_thread(event.stream_index),
            _ => self.add_to_thread(event),
        }
    }

    fn add_function(&mut self, event: &Event) {
        let function = function(event);
        if function.place != Place::Unknown {
            self.last_function += 1;
            self.functions.insert(event.get(Field::Address), self.last_function);
            self.catalog.push(Record::Function(self.last_function, function));
        }
    }

    fn begin_crash(&mut self, event: &Event) {
        let crash = Crash {
            pid: event.get(Field::Pid) as u32,
            tid: event.get(Field::Tid) as u32,
            signal: event.get(Field::Signal) as u32,
            time: event.time.saturating_sub(self.run.start_wall_ns),
            address: (event.get(Field::HasAddress) != 0).then_some(event.get(Field::Address)),
            frames: Vec::new(),
            guessed_from: None,
        };
        self.catalog.extend(self.crash.replace(crash).map(Record::Crash));
    }

    fn add_crash_frame(&mut self, event: &Event) {
        let Some(crash) = &mut self.crash else { return };
        if crash.frames.len() < MAX_CRASH_FRAMES {
            if event.get(Field::IsGuessed) != 0 {
                crash.guessed_from.get_or_insert(crash.frames.len() as u32);
            }
            crash.frames.push(CrashFrame { at: function(event), repeats: event.get(Field::Repeats) as u32 });
        }
    }

    #[inline(always)]
    fn add_to_thread(&mut self, event: &Event) {
        let Some(thread) = &mut self.threads[event.stream_index] else { return };
        let (out, time) =
            (&mut self.blocks.threads[thread.index].1, event.time.saturating_sub(self.run.start_wall_ns));
        let (kind, value) = (|| event.text(Field::Kind), event.get(Field::Value));
        thread.time = time;
        match event.kind {
            Kind::FastEntry => {
                let function =
                    self.functions.get(&event.get(Field::Address)).copied().unwrap_or(UNKNOWN_FUNCTION);
                let called = Frame::called(function, time);
                out.enter(Frame { function, start: time, ..thread.origin.take().unwrap_or(called) });
                thread.depth += 1;
            }
            Kind::FastExit if thread.depth > 0 => {
                out.exit(time, thread.ending.take().unwrap_or(Ending::Returned));
                thread.depth -= 1;
            }
            Kind::Exported(ExportEvent::Origin) => {
                let [older, context] = [Field::IsOlder, Field::IsContext].map(|flag| event.get(flag) != 0);
                let origin = Origin::labelled(&kind()).unwrap_or(Origin::Restored);
                thread.origin = Some(Frame { origin, older, context, earlier: value, ..Frame::called(0, 0) });
            }
            Kind::Exported(ExportEvent::Ending) => {
                thread.ending = Ending::labelled(&kind()).or(Some(Ending::Cut))
            }
            Kind::Exported(ExportEvent::Mark) => {
                out.note(time, Note::Mark { name: event.text(Field::Name), value })
            }
            Kind::Exported(ExportEvent::Note) => {
                let note = note_from_label(&kind(), value, std::mem::take(&mut thread.values));
                note.into_iter().for_each(|note| out.note(time, note))
            }
            Kind::Exported(ExportEvent::Value) if thread.values.len() < MAX_VALUES => {
                let value = value_from_label(&kind(), value, event.text(Field::Path));
                thread.values.push(Argument { name: event.text(Field::Name).into(), value });
            }
            _ => {}
        }
    }
}

/// Reads the fields that `tracer:function` and `tracer:crash_frame` share.
fn function(event: &Event) -> Function {
    let line = event.get(Field::Line) as u32;
    Function {
        symbol: text(event, Field::Name).map(Into::into),
        file: text(event, Field::Path).map(Into::into),
        line: (line > 0).then_some(line),
        place: place_from_label(
            &event.text(Field::Kind),
            event.get(Field::Module) as u32,
            event.get(Field::Value),
        ),
        ..Function::default()
    }
}

/// An export writes an empty text where there is none.
fn text(event: &Event, field: Field) -> Option<String> {
    Some(event.text(field)).filter(|text| !text.is_empty())
}
