//! CTF 1.8, in the shape of an LTTng-UST function trace. docs/export.md describes the folder.

pub mod dialect;
mod links;
mod names;
mod state;
mod stream;
mod values;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::timeline;
use crate::export::ctf::dialect::{
    Event, LOST_KEY, METADATA_FILE, RUN_KEY, SKIPPED_KEY, START_KEY, note_label,
};
use crate::select::Query;
use crate::text::printable;
use crate::trace::{Ending, Frame, FunctionId, Names, Note, Origin, Sink, Status};
use stream::{Fields, Position, StreamWriter};

pub const NAMES_FILE: &str = "symbols/names.elf";
const STATE_FILE: &str = "state";
const CALLS_FILE_PREFIX: &str = "calls_";
/// Each entry repeats this much of its function's name, for those who read the events as text.
const ENTRY_NAME_BYTES: usize = 200;

#[derive(Default)]
pub struct Summary {
    pub depth: usize,
    /// Calls that took no time by the clock, and were given a nanosecond.
    pub lengthened: u64,
    pub stream_files: usize,
}

/// Gives each function a synthetic address when it is first entered.
struct Addresses<'a> {
    names: &'a Names<'a>,
    /// The functions in the order of their addresses.
    seen: Vec<FunctionId>,
    /// The fields of an entry, by function.
    entries: Vec<Fields>,
}

impl Addresses<'_> {
    #[inline(always)]
    fn entry(&mut self, function: FunctionId) -> &[u8] {
        let fields = &mut self.entries[function as usize];
        if fields.0.is_empty() {
            let name = self.names.get(function);
            let start = &name[..name.floor_char_boundary(ENTRY_NAME_BYTES)];
            let shown = format!("{start}{}", if start.len() < name.len() { "..." } else { "" });
            *fields = Fields::default().u64(names::address(self.seen.len())).short_text(&shown);
            self.seen.push(function);
        }
        &fields.0
    }
}

/// Writes one thread's calls as events.
struct CallWriter<'a, 'b> {
    stream: StreamWriter,
    addresses: &'a mut Addresses<'b>,
    summary: &'a mut Summary,
    /// The clock's value when the run began.
    zero: u64,
    /// When each open frame was entered, as written.
    stack: Vec<u64>,
}

impl Sink for CallWriter<'_, '_> {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        let time = self.zero + frame.start;
        if frame.origin != Origin::Called || frame.context {
            let fields = Fields::default().keyword(frame.origin.label()).u64(frame.earlier);
            self.stream.write(Event::Origin, time, &fields.flag(frame.older).flag(frame.context).0);
        }
        self.stream.write(Event::Entry, time, self.addresses.entry(frame.function));
        self.stack.push(self.stream.position.time);
        self.summary.depth = self.summary.depth.max(self.stack.len());
    }

    #[inline(always)]
    fn exit(&mut self, time: u64, ending: Ending) {
        let Some(start) = self.stack.pop() else { return };
        // Trace Compass would drop a call of no length.
        self.summary.lengthened += u64::from(self.stream.position.time.max(self.zero + time) == start);
        let time = (self.zero + time).max(start + 1);
        if ending != Ending::Returned {
            self.stream.write(Event::Ending, time, &Fields::default().keyword(ending.label()).0);
        }
        self.stream.write(Event::Exit, time, &[]);
    }

    fn note(&mut self, time: u64, note: Note) {
        for fields in values::fields(&note) {
            self.stream.write(Event::Value, self.zero + time, &fields.0);
        }
        if let Note::Lost { events } = note {
            self.stream.discard(events, self.zero + time);
        }
        let (label, value) = note_label(&note);
        let (event, fields) = match note {
            Note::Mark { .. } => (Event::Mark, Fields::default().text(label)),
            _ => (Event::Note, Fields::default().keyword(label)),
        };
        self.stream.write(event, self.zero + time, &fields.u64(value).0);
    }
}

/// A string literal of TSDL, in ASCII.
fn literal(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.into(),
        _ => format!("\\{}", character.escape_unicode()),
    };
    format!("\"{}\"", printable(text).chars().map(escape).collect::<String>())
}

fn metadata(query: &Query, zero: u64) -> String {
    let (run, Status { lost, skipped, .. }) = (&query.trace.run, &query.trace.status);
    let (host, offset) = (literal(&run.host), run.start_wall_ns.saturating_sub(zero));
    format!(
        r#"/* CTF 1.8 */

trace {{
    major = 1;
    minor = 8;
    byte_order = le;
    packet.header := struct {{ integer {{ size = 32; align = 8; signed = false; }} magic; }};
}};

/* Trace Compass chooses its analyses by the tracer's name and version. */
env {{
    {START_KEY} = {zero};
    {RUN_KEY} = "{:x}";
    {LOST_KEY} = {lost};
    {SKIPPED_KEY} = {skipped};
    domain = "ust";
    tracer_name = "lttng-ust";
    tracer_major = 2;
    tracer_minor = 13;
    hostname = {host};
}};

clock {{
    name = "monotonic";
    freq = 1000000000;
    offset = {offset};
}};

{}"#,
        run.id,
        include_str!("metadata.tsdl")
    )
}

/// Fills the empty `folder`, which will be moved to the absolute path `home`.
pub fn write(query: &Query, names: &Names, folder: &Path, home: &Path) -> Result<Summary> {
    // The state is a nanosecond before the first call, and no sum of times may overflow.
    let zero = query.trace.run.start_ns.clamp(1, 1 << 62);
    let entries = vec![Fields::default(); query.trace.functions.len()];
    let (mut addresses, mut summary) = (Addresses { names, seen: Vec::new(), entries }, Summary::default());
    // Readers keep every file open, so a thread goes on in the file of one that has ended, if there is one.
    let mut files: BinaryHeap<Reverse<(Position, usize)>> = BinaryHeap::new();
    let mut row_ends = FxHashMap::default();
    for row in timeline::rows(query) {
        let row_end = row_ends.entry((row.pid, row.tid)).or_insert(0);
        let start = (zero + row.thread.start().max(query.from)).max(*row_end);
        let (end, index) = match files.peek() {
            Some(&Reverse((end, index))) if end.time <= start => {
                files.pop();
                (end, index)
            }
            _ => (Position::default(), files.len()),
        };
        let path = folder.join(format!("{CALLS_FILE_PREFIX}{index}"));
        let mut stream = StreamWriter::append(&path, Position { time: start, ..end })?;
        stream.context = Fields::context(row.pid, row.tid, &row.thread.info.name);
        stream.begin_with(Event::Thread, Fields::default().u32(row.thread.info.tid));
        let mut calls =
            CallWriter { stream, addresses: &mut addresses, summary: &mut summary, zero, stack: Vec::new() };
        query.feed(row.thread, &mut calls);
        let end = calls.stream.finish()?;
        // Readers order equal times in different files as they like.
        *row_end = end.time + 1;
        files.push(Reverse((end, index)));
    }
    for Reverse((_, index)) in files {
        let path = folder.join(format!("{CALLS_FILE_PREFIX}{index}"));
        if path.metadata()?.len() == 0 { fs::remove_file(path)? } else { summary.stream_files += 1 }
    }
    let (seen, names_file) = (addresses.seen, folder.join(NAMES_FILE));
    fs::create_dir_all(names_file.parent().unwrap_or(folder))?;
    names::write_elf_file(query.trace, &seen, names, &fs::File::create(names_file)?)?;
    state::write(query, &seen, folder, home, zero)?;
    fs::write(folder.join(METADATA_FILE), metadata(query, zero))?;
    Ok(summary)
}

/// Whether a folder holds an export and nothing else, so that another may replace it.
pub fn is_export(folder: &Path) -> bool {
    let holds_only = |folder: &Path, is_ours: &dyn Fn(&fs::DirEntry) -> bool| {
        fs::read_dir(folder).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(|it| is_ours(&it))))
    };
    let names_file = folder.join(NAMES_FILE);
    let is_ours = |entry: &fs::DirEntry| match entry.file_name().to_str() {
        _ if entry.path().is_dir() => {
            names_file.starts_with(entry.path())
                && holds_only(&entry.path(), &|inner| inner.path() == names_file)
        }
        Some(METADATA_FILE | STATE_FILE) => true,
        name => name
            .and_then(|name| name.strip_prefix(CALLS_FILE_PREFIX))
            .is_some_and(|it| it.parse::<u32>().is_ok()),
    };
    holds_only(folder, &is_ours)
        && fs::read_to_string(folder.join(METADATA_FILE)).is_ok_and(|text| text.contains(START_KEY))
}
