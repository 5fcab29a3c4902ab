//! Chrome's trace event format, which is JSON.
//!
//! Calls are pairs of `B` and `E` events: readers nest those by their order, where complete events would leave
//! it to rounded times. speedscope and the Firefox Profiler both need the name on the `E` too.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::timeline::{self, OutputBuffer, SliceArguments};
use crate::select::Query;
use crate::trace::{Ending, Frame, FunctionId, Names, NamesAhead, Note, Origin, Sink};

struct EventWriter<'a> {
    out: OutputBuffer<'a>,
    names: &'a Names<'a>,
    ahead: NamesAhead<'a>,
    /// The names of the functions that have been seen and that `names` keeps, encoded as JSON strings.
    quoted_names: Vec<String>,
    /// The part that all events of the thread share.
    thread: String,
    stack: Vec<FunctionId>,
    deepest: usize,
    details: SliceArguments,
    /// The time of the thread's last event.
    time: u64,
}

impl EventWriter<'_> {
    /// Writes an event up to its name.
    #[inline(always)]
    fn begin(&mut self, phase: u8, time: u64) {
        self.time = time;
        let (bytes, mut digits) = (&mut self.out.bytes, itoa::Buffer::new());
        bytes.extend_from_slice(b",\n{\"ph\":\"");
        bytes.push(phase);
        bytes.extend_from_slice(self.thread.as_bytes());
        bytes.extend_from_slice(digits.format(time / 1000).as_bytes());
        bytes.push(b'.');
        bytes.extend([100, 10, 1].map(|scale| b'0' + (time / scale % 10) as u8));
        bytes.extend_from_slice(b",\"name\":");
    }

    #[inline(always)]
    fn call(&mut self, phase: u8, time: u64, function: FunctionId, argument: Option<(&str, &str)>) {
        self.begin(phase, time);
        match &self.quoted_names[function as usize] {
            name if name.is_empty() => self.quote_name(function),
            name => self.out.bytes.extend_from_slice(name.as_bytes()),
        }
        if let Some((key, label)) = argument {
            self.out.bytes.extend(format!(",\"args\":{}", json!({ key: label })).bytes());
        }
        self.out.bytes.push(b'}');
        self.out.write_if_full();
    }

    #[inline(never)]
    fn quote_name(&mut self, function: FunctionId) {
        let quoted = Value::from(self.ahead.get(function)).to_string();
        self.out.bytes.extend_from_slice(quoted.as_bytes());
        if self.names.is_kept(function) {
            self.quoted_names[function as usize] = quoted;
        }
    }

    #[inline(never)]
    fn end_with_details(&mut self, time: u64, function: FunctionId, ending: Option<(&str, &str)>) {
        let details = self.details.take_labelled(self.stack.len() + 1).into_iter();
        let ending = ending.map(|(key, label)| (key.to_owned(), Value::from(label)));
        let arguments = Value::from_iter(details.map(|(name, value)| (name, value.to_json())).chain(ending));
        self.begin(b'E', time);
        self.out
            .bytes
            .extend(format!("{},\"args\":{arguments}}}", Value::from(self.names.get(function))).bytes());
        self.out.write_if_full();
    }
}

impl Sink for EventWriter<'_> {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        self.stack.push(frame.function);
        self.deepest = self.deepest.max(self.stack.len());
        let origin = (frame.origin != Origin::Called).then(|| ("origin", frame.origin.label()));
        self.call(b'B', frame.start, frame.function, origin);
    }

    #[inline(always)]
    fn exit(&mut self, time: u64, ending: Ending) {
        let Some(function) = self.stack.pop() else { return };
        let ending = (ending != Ending::Returned).then(|| ("ending", ending.label()));
        if self.details.has(self.stack.len() + 1) {
            return self.end_with_details(time, function, ending);
        }
        self.call(b'E', time, function, ending);
    }

    fn note(&mut self, time: u64, note: Note) {
        if let Note::OffCpu { ns, why } = note {
            for (phase, time) in [(b'B', time.saturating_sub(ns).max(self.time).min(time)), (b'E', time)] {
                self.begin(phase, time);
                self.out.bytes.extend(format!("\"{}\"}}", timeline::wait_label(why)).bytes());
            }
            self.out.write_if_full();
        }
        let Some((name, argument)) = timeline::instant(&note) else {
            return self.details.add(self.stack.len(), note);
        };
        let arguments = Value::from_iter(argument);
        self.begin(b'i', time);
        self.out.bytes.extend(format!("{},\"s\":\"t\",\"args\":{arguments}}}", Value::from(name)).bytes());
        self.out.write_if_full();
    }
}

/// Times are microseconds since the run began, as a double could not hold the date to the nanosecond.
/// Returns the depth of the deepest stack.
pub fn write(query: &Query, names: &Names, out: &mut dyn Write) -> io::Result<usize> {
    let (run, rows) = (&query.trace.run, timeline::rows(query));
    let about = json!({ "host": run.host, "command": run.command, "run_start_unix_ns": run.start_wall_ns.to_string() });
    write!(out, "{{\"displayTimeUnit\":\"ns\",\"otherData\":{about},\"traceEvents\":[")?;
    let processes =
        timeline::process_names(query).into_iter().map(|(pid, name)| ("process_name", pid, pid, name));
    let threads = rows.iter().map(|row| ("thread_name", row.pid, row.tid, row.thread.info.name.as_str()));
    for (index, (kind, pid, tid, name)) in processes.chain(threads).enumerate() {
        let event = json!({ "ph": "M", "pid": pid, "tid": tid, "name": kind, "args": { "name": name } });
        write!(out, "{}\n{event}", if index == 0 { "" } else { "," })?;
    }
    let quoted_names = vec![String::new(); query.trace.functions.len()];
    let mut events = EventWriter {
        out: OutputBuffer::new(out),
        names,
        ahead: NamesAhead::new(names, query.is_unfiltered()),
        quoted_names,
        thread: String::new(),
        stack: Vec::new(),
        deepest: 0,
        details: SliceArguments::default(),
        time: 0,
    };
    for row in rows {
        events.thread = format!("\",\"pid\":{},\"tid\":{},\"ts\":", row.pid, row.tid);
        events.time = 0;
        query.feed(row.thread, &mut events);
        events.out.flush()?;
    }
    let deepest = events.deepest;
    writeln!(out, "\n]}}").map(|()| deepest)
}
