//! The values of one call: its arguments, its result and its first marks.

use serde::Serialize;
use serde_json::{Value, json};

use crate::select::{Call, Query, Visitor};
use crate::text::printable;
use crate::trace::{Argument, Frame, Note, Probed, Thread};

const MAX_MARKS: usize = 3;

/// `slowest --json` has the same keys. A mark's value is a string, as it has more bits than JavaScript's numbers.
#[derive(Serialize)]
pub struct Values {
    arguments: Option<String>,
    result: Option<String>,
    marks: Vec<Value>,
}

/// Finds the call by its depth and its times, as its neighbours can share its first or last nanosecond.
struct Reader {
    depth: usize,
    start: u64,
    /// The walk's last time.
    until: u64,
    height: usize,
    /// Of the call that is open at that depth.
    open: Vec<Note>,
    found: Option<Vec<Note>>,
}

impl Visitor for Reader {
    fn enter(&mut self, _: &Frame) {
        self.height += 1;
    }

    fn exit(&mut self, call: &Call) {
        self.height -= 1;
        if call.depth == self.depth {
            let notes = std::mem::take(&mut self.open);
            if call.end == self.until && call.frame.start == self.start {
                self.found.get_or_insert(notes);
            }
        }
    }

    fn note(&mut self, _: u64, note: Note) {
        let is_wanted =
            note.is_of_call() || (matches!(note, Note::Mark { .. }) && self.open.len() <= MAX_MARKS);
        if is_wanted && self.height == self.depth + 1 {
            self.open.push(note);
        }
    }
}

/// Only the call's first block and its last moment are read, so a long call costs no more than a short one.
pub fn of(query: &Query, thread: &Thread, depth: usize, start: u64, end: u64) -> Values {
    let start = start.max(query.from);
    let first_block = thread.blocks.get(thread.blocks.partition_point(|block| block.end <= start));
    let until = first_block.map_or(end, |block| block.end.min(end));
    let read = |start, until| {
        let mut reader = Reader { depth, start, until, height: 0, open: Vec::new(), found: None };
        query.walk_between(thread, start, until, &mut reader);
        reader.found.unwrap_or_default()
    };
    let mut notes = read(start, until);
    if until < end {
        notes.extend(read(end, end));
    }
    let (mut probed, mut marks) = (Probed::default(), Vec::new());
    for note in notes {
        if let Some(Note::Mark { name, value }) = probed.take(note) {
            marks.push(json!({ "name": printable(&name), "value": value.to_string() }));
        }
    }
    marks.truncate(MAX_MARKS);
    Values { arguments: probed.arguments.as_deref().map(Argument::list), result: probed.outcome(), marks }
}
