//! `replay --json`: every call as it ends, with nothing folded and nothing held.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use crate::commands::output::json::{List, mark, with_caveats};
use crate::select::{Call, Query, Visitor};
use crate::trace::{Argument, Frame, Names, NamesAhead, Note, Probed, Thread};

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    depth: usize,
    start_ns: u64,
    duration_ns: u64,
    self_ns: u64,
    origin: &'static str,
    ending: &'static str,
    blocked_ns: Option<u64>,
    preempted_ns: Option<u64>,
    arguments: Value,
    result: Value,
    values: Value,
}

struct Calls<'a, 'n> {
    list: List<'a>,
    names: &'a mut NamesAhead<'n>,
    has_waiting: bool,
    /// For each open call.
    probed: Vec<Probed>,
    has_marks: bool,
}

impl Visitor for Calls<'_, '_> {
    fn enter(&mut self, _: &Frame) {
        self.probed.push(Probed::default());
    }

    fn exit(&mut self, call: &Call) {
        let probed = self.probed.pop().unwrap_or_default();
        let waiting = self.has_waiting.then_some(call.waiting);
        self.list.add(&Row {
            name: &self.names.get(call.frame.function),
            depth: call.depth,
            start_ns: call.frame.start,
            duration_ns: call.total_ns,
            self_ns: call.self_ns,
            origin: call.frame.origin.label(),
            ending: call.ending.label(),
            blocked_ns: waiting.map(|it| it.blocked_ns),
            preempted_ns: waiting.map(|it| it.preempted_ns),
            arguments: json!(probed.arguments.as_deref().map(Argument::list)),
            result: json!(probed.outcome()),
            values: json!(probed.to_json()),
        });
    }

    fn note(&mut self, _: u64, note: Note) {
        self.has_marks |= matches!(note, Note::Mark { .. });
        if let Some(probed) = self.probed.last_mut() {
            probed.take(note);
        }
    }
}

struct Marks<'a>(List<'a>);

impl Visitor for Marks<'_> {
    fn exit(&mut self, _: &Call) {}

    fn note(&mut self, time: u64, note: Note) {
        if let Note::Mark { name, value } = note {
            self.0.add(&mark(&name, value, time));
        }
    }
}

fn write_thread(
    query: &Query,
    names: &mut NamesAhead,
    thread: &Thread,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (info, has_waiting) = (&thread.info, query.trace.has_waiting());
    write!(out, r#"{{"pid":{},"tid":{},"name":{},"calls":"#, info.pid, info.tid, json!(info.name))?;
    let mut calls = Calls { list: List::new(out), names, has_waiting, probed: Vec::new(), has_marks: false };
    query.walk(thread, &mut calls);
    calls.list.finish()?;
    let has_marks = calls.has_marks;
    write!(out, r#","marks":"#)?;
    let mut marks = Marks(List::new(out));
    if has_marks {
        query.walk(thread, &mut marks);
    }
    marks.0.finish()?;
    write!(out, "}}")
}

pub fn write(query: &Query, names: &Names, out: &mut dyn Write) -> io::Result<()> {
    write!(out, r#"{{"threads":["#)?;
    let mut ahead = NamesAhead::new(names, query.is_unfiltered());
    for (index, thread) in query.threads.iter().enumerate() {
        write!(out, "{}", if index == 0 { "\n" } else { ",\n" })?;
        write_thread(query, &mut ahead, thread, out)?;
    }
    write!(out, "]")?;
    for (key, value) in with_caveats(json!({}), query, names).as_object().into_iter().flatten() {
        write!(out, ",\n\"{key}\":{value}")?;
    }
    writeln!(out, "}}")
}
