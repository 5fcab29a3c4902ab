//! A trace that `export --format ctf` has written. It has names, and says how each call began and ended.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::blocks::Blocks;
use super::events::{self, Event};
use super::fields::{Field, Kind, Own};
use super::packets::Index;
use crate::export::ctf::dialect::{LOST_KEY, RUN_KEY, SKIPPED_KEY, START_KEY, note_labelled, value_labelled};
use crate::text::quoted;
use crate::trace::*;

/// No probe reads more.
const MAX_VALUES: usize = 256;

/// The thread that a stream is at.
#[derive(Default)]
struct Current {
    index: usize,
    depth: usize,
    time: u64,
    /// How the next entry and the next exit differ from a plain one.
    origin: Option<Frame>,
    ending: Option<Ending>,
    /// For the next note.
    values: Vec<Argument>,
}

struct Reader<'a, 'b> {
    blocks: &'a mut Blocks<'b>,
    run: Run,
    status: Status,
    /// By made-up address.
    functions: FxHashMap<u64, FunctionId>,
    last_function: FunctionId,
    catalog: Vec<Record>,
    /// By stream.
    threads: Vec<Option<Current>>,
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
        threads,
    };
    let mut damaged = index.flawed_files.clone();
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
    reader.blocks.end_threads(&mut reader.catalog)?;
    reader.blocks.store(vec![Record::Run(reader.run), Record::Status(reader.status)])
}

impl Reader<'_, '_> {
    /// Calls are only open here if the file is damaged.
    fn end_thread(&mut self, stream: usize) {
        if let Some(Current { index, depth, time, .. }) = self.threads[stream].take() {
            (0..depth).for_each(|_| self.blocks.threads[index].1.exit(time, Ending::Cut));
        }
    }

    #[inline(always)]
    fn take(&mut self, event: &Event) {
        match event.kind {
            Kind::Own(Own::Function) => self.add_function(event),
            Kind::Own(Own::Module) => {
                let (path, build_id) = (event.bytes(Field::Path).into(), event.bytes(Field::BuildId).into());
                let module =
                    Module { path, build_id, problem: text(event, Field::Problem), ..Module::default() };
                self.catalog.push(Record::Module(event.get(Field::Module) as u32, module));
            }
            Kind::Own(Own::Run) => match event.bytes(Field::Kind) {
                b"argument" => self.run.command.push(event.text(Field::Name)),
                _ => self.status.warnings.push(event.text(Field::Name)),
            },
            Kind::Own(Own::Thread) => {
                self.end_thread(event.stream_index);
                let (pid, tid) = (event.get(Field::Pid) as u32, event.get(Field::Value) as u32);
                let index =
                    self.blocks.add_thread(ThreadInfo { pid, tid, name: event.text(Field::ThreadName) });
                self.threads[event.stream_index] = Some(Current { index, ..Current::default() });
            }
            // What follows, up to the next thread, would have the wrong callers.
            Kind::Gap => self.end_thread(event.stream_index),
            _ => self.add_to_thread(event),
        }
    }

    fn add_function(&mut self, event: &Event) {
        let (module, value) = (event.get(Field::Module) as u32, event.get(Field::Value));
        let place = match event.bytes(Field::Kind) {
            b"unknown" => return,
            b"span" => Place::Span,
            b"generated" => Place::Generated,
            b"reused" => Place::Reused(value),
            b"module" => Place::Module { module, offset: value },
            _ => Place::Address(value),
        };
        self.last_function += 1;
        let (id, line) = (self.last_function, event.get(Field::Line) as u32);
        let (symbol, file) = (text(event, Field::Name), text(event, Field::Path));
        self.functions.insert(event.get(Field::Address), id);
        let function = Function { symbol, file, line: (line > 0).then_some(line), place };
        self.catalog.push(Record::Function(id, function));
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
            Kind::Own(Own::Origin) => {
                let [older, context] = [Field::IsOlder, Field::IsContext].map(|flag| event.get(flag) != 0);
                let origin = Origin::labelled(&kind()).unwrap_or(Origin::Restored);
                thread.origin = Some(Frame { origin, older, context, earlier: value, ..Frame::called(0, 0) });
            }
            Kind::Own(Own::Ending) => thread.ending = Ending::labelled(&kind()).or(Some(Ending::Cut)),
            Kind::Own(Own::Mark) => out.note(time, Note::Mark { name: event.text(Field::Name), value }),
            Kind::Own(Own::Note) => {
                let note = note_labelled(&kind(), value, std::mem::take(&mut thread.values));
                note.into_iter().for_each(|note| out.note(time, note))
            }
            Kind::Own(Own::Value) if thread.values.len() < MAX_VALUES => {
                let value = value_labelled(&kind(), value, event.text(Field::Path));
                thread.values.push(Argument { name: event.text(Field::Name), value });
            }
            _ => {}
        }
    }
}

fn text(event: &Event, field: Field) -> Option<String> {
    Some(event.text(field)).filter(|text| !text.is_empty())
}
