//! A thread's calls in order, with runs of identical calls folded into one.
//!
//! Two calls are identical if they are of one function and made identical calls. To compare them, small calls
//! are held until they end. A call with more lines than [`HELD_LINES`] is passed on as it comes.

use crate::select::{Call, Visitor};
use crate::trace::{Ending, Frame, Note, Probed, Waiting};

const HELD_LINES: usize = 1000;

pub enum Line<'a> {
    /// The only line of a call that made no calls.
    Leaf(&'a Folded),
    /// A call's first line. Its time and ending are known here if it was held.
    Open(&'a Frame, Option<&'a Probed>, Option<&'a Folded>),
    /// A call's last line, with the time and ending if its first line lacked them.
    Close(&'a Frame, Option<&'a Folded>),
    Note(u64, &'a Note),
}

/// A run of identical calls.
pub struct Folded {
    /// The frame of the first call in the run.
    pub frame: Frame,
    pub ending: Ending,
    /// How many calls there are in a row.
    pub repeats: u64,
    /// The time of all calls in the run, over all repeats of their callers.
    pub total_ns: u64,
    pub waiting: Waiting,
    pub probed: Option<Box<Probed>>,
    inner: Vec<Item>,
}

enum Item {
    Calls(Folded),
    Note(u64, Note),
}

impl Folded {
    fn is_like(&self, other: &Folded) -> bool {
        let same = |pair: (&Item, &Item)| matches!(pair, (Item::Calls(a), Item::Calls(b)) if a.repeats == b.repeats && a.is_like(b));
        (self.frame.function, self.frame.origin, self.ending)
            == (other.frame.function, other.frame.origin, other.ending)
            && self.probed == other.probed
            && self.inner.len() == other.inner.len()
            && self.inner.iter().zip(&other.inner).all(same)
    }

    fn add_times(&mut self, other: &Folded) {
        self.total_ns += other.total_ns;
        self.waiting = self.waiting.plus(other.waiting);
        for pair in self.inner.iter_mut().zip(&other.inner) {
            if let (Item::Calls(own), Item::Calls(other)) = pair {
                own.add_times(other);
            }
        }
    }
}

struct Level {
    frame: Option<Frame>,
    probed: Option<Box<Probed>>,
    items: Vec<Item>,
    lines: usize,
}

pub struct Replay<F> {
    /// The first stands for the thread, and has no frame.
    levels: Vec<Level>,
    /// This many levels have had their first line passed on. Only the last of them holds an item, its latest.
    opened: usize,
    /// The number of lines that are held in the levels past `opened`.
    held_lines: usize,
    each: F,
}

impl<F: FnMut(usize, Line)> Replay<F> {
    /// `each` gets a depth and a line.
    pub fn new(each: F) -> Self {
        Replay {
            levels: vec![Level { frame: None, probed: None, items: Vec::new(), lines: 0 }],
            opened: 1,
            held_lines: 0,
            each,
        }
    }

    pub fn finish(mut self) {
        self.flush(0, 0);
    }

    fn emit(&mut self, depth: usize, item: &Item) {
        match item {
            Item::Note(time, note) => (self.each)(depth, Line::Note(*time, note)),
            Item::Calls(calls) if calls.inner.is_empty() => (self.each)(depth, Line::Leaf(calls)),
            Item::Calls(calls) => {
                (self.each)(depth, Line::Open(&calls.frame, calls.probed.as_deref(), Some(calls)));
                calls.inner.iter().for_each(|item| self.emit(depth + 1, item));
                (self.each)(depth, Line::Close(&calls.frame, None));
            }
        }
    }

    /// Passes on all but the last `keep` items of an opened level.
    fn flush(&mut self, level: usize, keep: usize) {
        let mut items = std::mem::take(&mut self.levels[level].items);
        items.drain(..items.len().saturating_sub(keep)).for_each(|item| self.emit(level, &item));
        self.levels[level].items = items;
    }

    fn add(&mut self, item: Item, lines: usize) {
        let top = self.levels.len() - 1;
        let level = &mut self.levels[top];
        match (level.items.last_mut(), item) {
            (Some(Item::Calls(run)), Item::Calls(next)) if run.is_like(&next) => {
                run.repeats += 1;
                return run.add_times(&next);
            }
            (_, item) => level.items.push(item),
        }
        if top < self.opened {
            return self.flush(top, 1);
        }
        level.lines += lines;
        self.hold(lines);
    }

    fn hold(&mut self, lines: usize) {
        self.held_lines += lines;
        while self.held_lines > HELD_LINES {
            let level = self.opened;
            self.flush(level - 1, 0);
            if let Some(frame) = &self.levels[level].frame {
                (self.each)(level - 1, Line::Open(frame, self.levels[level].probed.as_deref(), None));
            }
            self.flush(level, 1);
            self.held_lines -= self.levels[level].lines;
            self.opened += 1;
        }
    }
}

impl<F: FnMut(usize, Line)> Visitor for Replay<F> {
    fn enter(&mut self, frame: &Frame) {
        self.levels.push(Level { frame: Some(*frame), probed: None, items: Vec::new(), lines: 1 });
        self.hold(1);
    }

    fn exit(&mut self, call: &Call) {
        let was_opened = self.levels.len() == self.opened;
        if was_opened {
            self.flush(self.opened - 1, 0);
            self.opened -= 1;
        }
        let Some(level) = self.levels.pop() else { return };
        let calls = Folded {
            frame: call.frame,
            ending: call.ending,
            repeats: 1,
            total_ns: call.total_ns,
            waiting: call.waiting,
            probed: level.probed,
            inner: level.items,
        };
        if was_opened {
            return (self.each)(call.depth, Line::Close(&call.frame, Some(&calls)));
        }
        self.held_lines -= level.lines;
        self.add(Item::Calls(calls), level.lines);
    }

    fn note(&mut self, time: u64, note: Note) {
        match self.levels.last_mut().filter(|level| level.frame.is_some()) {
            Some(level) if note.is_of_call() => _ = level.probed.get_or_insert_default().take(note),
            // The call's own line shows it. A separate line would keep runs of calls from being folded.
            Some(_) if matches!(note, Note::OffCpu { .. }) => {}
            _ if note.is_unlisted() => {}
            _ => self.add(Item::Note(time, note), 1),
        }
    }
}
