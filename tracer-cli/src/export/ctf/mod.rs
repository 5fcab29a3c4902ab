//! CTF 1.8, in the shape of an LTTng-UST function trace. docs/export.md describes the folder.

pub mod dialect;
mod names;
mod stream;
mod values;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::timeline;
use crate::export::ctf::dialect::{LOST_KEY, METADATA_FILE, RUN_KEY, SKIPPED_KEY, START_KEY, note_label};
use crate::select::Query;
use crate::text::{decode, printable};
use crate::trace::{Ending, Frame, FunctionId, Names, Note, Origin, Place, Sink, Status, omissions};
use stream::{Event, Fields, Stream};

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

/// Gives out addresses to functions as they are seen.
struct Addresses<'a> {
    names: &'a Names,
    seen: Vec<FunctionId>,
    /// The fields of an entry, by function.
    entries: Vec<Fields>,
}

impl Addresses<'_> {
    #[inline(always)]
    fn entry(&mut self, function: FunctionId) -> &[u8] {
        let fields = &mut self.entries[function as usize];
        if fields.0.is_empty() {
            let name = &self.names[function];
            let start = &name[..name.floor_char_boundary(ENTRY_NAME_BYTES)];
            let shown = format!("{start}{}", if start.len() < name.len() { "..." } else { "" });
            *fields = Fields::default().number(names::address(self.seen.len())).text(&shown);
            self.seen.push(function);
        }
        &fields.0
    }
}

struct Calls<'a, 'b> {
    stream: Stream,
    addresses: &'a mut Addresses<'b>,
    summary: &'a mut Summary,
    /// The clock's value when the run began.
    zero: u64,
    /// When each open frame was entered, as written.
    stack: Vec<u64>,
}

impl Sink for Calls<'_, '_> {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        let time = self.zero + frame.start;
        if frame.origin != Origin::Called || frame.context {
            let fields = Fields::default().text(frame.origin.label()).number(frame.earlier);
            self.stream.write(
                Event::Origin,
                time,
                &fields.bytes([frame.older.into(), frame.context.into()]).0,
            );
        }
        self.stream.write(Event::Entry, time, self.addresses.entry(frame.function));
        self.stack.push(self.stream.time);
        self.summary.depth = self.summary.depth.max(self.stack.len());
    }

    #[inline(always)]
    fn exit(&mut self, time: u64, ending: Ending) {
        let Some(start) = self.stack.pop() else { return };
        // Trace Compass would drop a call of no length.
        self.summary.lengthened += u64::from(self.stream.time.max(self.zero + time) == start);
        let time = (self.zero + time).max(start + 1);
        if ending != Ending::Returned {
            self.stream.write(Event::Ending, time, &Fields::default().text(ending.label()).0);
        }
        self.stream.write(Event::Exit, time, &[]);
    }

    fn note(&mut self, time: u64, note: Note) {
        for fields in values::fields(&note) {
            self.stream.write(Event::Value, self.zero + time, &fields.0);
        }
        let event = if matches!(note, Note::Mark { .. }) { Event::Mark } else { Event::Note };
        let (text, value) = note_label(&note);
        self.stream.write(event, self.zero + time, &Fields::default().text(text).number(value).0);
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

/// What a reader of the export should know. It is complete once the calls have been walked.
fn warnings(query: &Query) -> Vec<String> {
    let mut status = query.status_of_copy("export");
    omissions::of(query.trace).into_iter().for_each(|omission| status.warn(omission));
    if !query.trace.crashes.is_empty() {
        status.warn("the program crashed, and this export lacks the signal and its frames; `stack` on the trace has them");
    }
    if status.lost_kernel_records > 0 {
        status.warn(crate::trace::caveats::of_lost_kernel_records(status.lost_kernel_records));
    }
    status.warnings
}

/// Writes what comes before all calls: the functions, and for each process the file with their names.
fn write_state(query: &Query, addresses: &Addresses, folder: &Path, home: &Path, time: u64) -> Result<()> {
    let (trace, path) = (query.trace, folder.join(NAMES_FILE));
    let (file, end) = names::elf_file(addresses.seen.iter().map(|&function| &addresses.names[function]))?;
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    fs::write(path, file)?;

    let mut stream = Stream::append(&folder.join(STATE_FILE), time)?;
    let path = decode(home.join(NAMES_FILE).as_os_str().as_encoded_bytes());
    // The file is not position-independent, so its addresses are looked up as they are.
    let binary = Fields::default().number(names::FIRST_ADDRESS).number(end - names::FIRST_ADDRESS);
    let binary = binary.text(&path).bytes([0; 3]);
    stream.context = Fields::context(0, 0, "");
    for (pid, name) in timeline::process_names(query) {
        stream.context = Fields::context(pid, pid, name);
        stream.write(Event::Binary, time, &binary.0);
    }
    for (kind, texts) in [("argument", &trace.run.command), ("warning", &warnings(query))] {
        for text in texts {
            stream.write(Event::Run, time, &Fields::default().text(kind).text(text).0);
        }
    }
    for (id, module) in (0..).zip(&trace.modules) {
        let fields = Fields::default().small(id).text(&module.display_path());
        let fields = fields.small(module.build_id.len() as u32).bytes(module.build_id.iter().copied());
        stream.write(Event::Module, time, &fields.text(module.problem.as_deref().unwrap_or("")).0);
    }
    for (index, &id) in addresses.seen.iter().enumerate() {
        let function = &trace.functions[id as usize];
        let (kind, module, value) = match function.place {
            Place::Unknown => ("unknown", 0, 0),
            Place::Span => ("span", 0, 0),
            Place::Module { module, offset } => ("module", module, offset),
            Place::Address(address) => ("address", 0, address),
            Place::Generated => ("generated", 0, 0),
            Place::Reused(address) => ("reused", 0, address),
        };
        let fields = Fields::default().number(names::address(index)).text(kind).small(module).number(value);
        let fields = [&function.symbol, &function.file]
            .into_iter()
            .fold(fields, |fields, text| fields.text(text.as_deref().unwrap_or("")));
        stream.write(Event::Function, time, &fields.small(function.line.unwrap_or(0)).0);
    }
    stream.finish()?;
    Ok(())
}

/// Fills the empty `folder`, which will be moved to the absolute path `home`.
pub fn write(query: &Query, names: &Names, folder: &Path, home: &Path) -> Result<Summary> {
    // The state is a nanosecond before the first call, and no sum of times may overflow.
    let zero = query.trace.run.start_ns.clamp(1, 1 << 62);
    let entries = vec![Fields::default(); query.trace.functions.len()];
    let (mut addresses, mut summary) = (Addresses { names, seen: Vec::new(), entries }, Summary::default());
    // Readers keep every file open, so a thread goes on in the file of one that has ended, if there is one.
    let mut files: BinaryHeap<Reverse<(u64, usize)>> = BinaryHeap::new();
    let mut row_ends = FxHashMap::default();
    for row in timeline::rows(query) {
        let row_end = row_ends.entry((row.pid, row.tid)).or_insert(0);
        let start = (zero + row.thread.start().max(query.from)).max(*row_end);
        let is_free = files.peek().is_some_and(|&Reverse((end, _))| end <= start);
        let index = is_free.then(|| files.pop()).flatten().map_or(files.len(), |Reverse((_, index))| index);
        let mut stream = Stream::append(&folder.join(format!("{CALLS_FILE_PREFIX}{index}")), start)?;
        stream.context = Fields::context(row.pid, row.tid, &row.thread.info.name);
        stream.begin_with(Event::Thread, Fields::default().small(row.thread.info.tid));
        let mut calls =
            Calls { stream, addresses: &mut addresses, summary: &mut summary, zero, stack: Vec::new() };
        query.feed(row.thread, &mut calls);
        let end = calls.stream.finish()?;
        // Readers order equal times in different files as they like.
        *row_end = end + 1;
        files.push(Reverse((end, index)));
    }
    for Reverse((_, index)) in files {
        let path = folder.join(format!("{CALLS_FILE_PREFIX}{index}"));
        if path.metadata()?.len() == 0 { fs::remove_file(path)? } else { summary.stream_files += 1 }
    }
    write_state(query, &addresses, folder, home, zero + query.span().start - 1)?;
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
