//! The values of one call: its arguments, its result and its first marks.

use serde::Serialize;

use crate::select::{Call, Query, Visitor};
use crate::text::printable;
use crate::trace::{Frame, Note, Probed, Thread};

const MAX_MARKS: usize = 3;

#[derive(Serialize)]
pub struct Values {
    /// What follows the function's name, as `replay` prints it: `(fd=3) = 7`.
    text: String,
    marks: Vec<String>,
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
            marks.push(format!("{} = {value}", printable(&name)));
        }
    }
    marks.truncate(MAX_MARKS);
    Values { text: probed.arguments_text() + &probed.result_text(), marks }
}
