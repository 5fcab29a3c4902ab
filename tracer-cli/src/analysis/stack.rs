//! What a thread was doing at one moment.

use std::collections::{BTreeMap, VecDeque};

use crate::select::{Call, Query, Visitor};
use crate::trace::{Ending, Frame, Note, Origin, Place, Probed, Thread, Trace};

/// The longest cycle of functions that is folded.
const MAX_CYCLE: usize = 16;

#[derive(Default)]
pub struct Moment {
    /// The time that was asked for, or the thread's last if that is earlier.
    pub time: u64,
    /// Outermost first.
    pub open: Vec<Frame>,
    /// The arguments of those that have any, by their indices.
    pub arguments: BTreeMap<usize, Probed>,
    /// The latest entries and marks, oldest first.
    pub recent: VecDeque<Recent>,
    /// When it last entered or left a function.
    pub last_active: u64,
    pub paused: bool,
    /// The open calls of a fault's handler, outermost first, if the rest is from just before that was entered.
    pub handler: Vec<Frame>,
}

impl Moment {
    /// What a probe has read of the open call with this index, which may be nothing.
    pub fn probed(&self, index: usize) -> &Probed {
        static NOTHING: Probed = Probed { arguments: None, result: None, outputs: Vec::new(), is_hit: false };
        self.arguments.get(&index).unwrap_or(&NOTHING)
    }
}

pub struct Recent {
    pub time: u64,
    pub depth: usize,
    pub what: RecentEvent,
    /// Of a call.
    pub probed: Probed,
}

pub enum RecentEvent {
    /// A call, with its duration and ending once it has ended.
    Call(Frame, Option<(u64, Ending)>),
    Note(Note),
}

struct MomentBuilder {
    moment: Moment,
    wanted: usize,
    /// How many entries `recent` has ever had, and which of them each open frame is.
    listed: usize,
    stack: Vec<Option<usize>>,
}

impl MomentBuilder {
    fn list(&mut self, time: u64, what: RecentEvent) -> usize {
        self.moment.recent.push_back(Recent {
            time,
            depth: self.stack.len(),
            what,
            probed: Probed::default(),
        });
        if self.moment.recent.len() > self.wanted {
            self.moment.recent.pop_front();
        }
        self.listed += 1;
        self.listed
    }

    /// The entry of `recent` that has this number, unless it has been dropped.
    fn recent(&mut self, number: Option<usize>) -> Option<&mut Recent> {
        let index = (number? + self.moment.recent.len()).checked_sub(self.listed + 1)?;
        self.moment.recent.get_mut(index)
    }
}

impl Visitor for MomentBuilder {
    fn enter(&mut self, frame: &Frame) {
        self.moment.open.clear();
        self.moment.paused = false;
        while self.moment.arguments.last_key_value().is_some_and(|(&index, _)| index >= self.stack.len()) {
            self.moment.arguments.pop_last();
        }
        let number = (frame.origin == Origin::Called).then(|| {
            self.moment.last_active = frame.start;
            self.list(frame.start, RecentEvent::Call(*frame, None))
        });
        self.stack.push(number);
    }

    fn exit(&mut self, call: &Call) {
        let number = self.stack.pop().flatten();
        self.moment.time = call.end;
        // The walk ends by cutting the frames that are open, innermost first.
        if matches!(call.ending, Ending::Cut | Ending::Unfinished) {
            return self.moment.open.push(call.frame);
        }
        self.moment.last_active = call.end;
        if let Some(Recent { what: RecentEvent::Call(_, end), .. }) = self.recent(number) {
            *end = Some((call.frame.age(call.end), call.ending));
        }
    }

    fn note(&mut self, time: u64, note: Note) {
        if let Some(&number) = self.stack.last().filter(|_| note.is_of_call()) {
            if matches!(note, Note::Arguments(_)) {
                self.moment.arguments.entry(self.stack.len() - 1).or_default().take(note.clone());
            }
            return self.recent(number).into_iter().for_each(|recent| _ = recent.probed.take(note.clone()));
        }
        if note.is_unlisted() {
            return;
        }
        if note == Note::Paused {
            self.moment.paused = true;
            self.moment.open.clear();
        }
        self.list(time, RecentEvent::Note(note));
    }
}

/// The thread at `query.to`, with its `wanted` latest calls.
pub fn moment(query: &Query, thread: &Thread, wanted: usize) -> Moment {
    let upto = thread.blocks.partition_point(|block| block.start <= query.to);
    let mut blocks_back = 1;
    loop {
        let first = upto.saturating_sub(blocks_back);
        let from = thread.blocks.get(first).map_or(0, |block| block.start).max(query.from).min(query.to);
        let mut builder = MomentBuilder { moment: Moment::default(), wanted, listed: 0, stack: Vec::new() };
        query.walk_between(thread, from, query.to, &mut builder);
        if builder.listed >= wanted.max(1) || first == 0 || from == query.from {
            let mut moment = builder.moment;
            moment.open.reverse();
            // Cut before the moment, and not restored by then: the moment is in a gap, or after the thread's end.
            if query.to != u64::MAX && moment.time < query.to && query.to < query.end {
                moment.open.clear();
            }
            return moment;
        }
        blocks_back *= 4;
    }
}

fn handles_faults(trace: &Trace, frame: &Frame) -> bool {
    let function = &trace.functions[frame.function as usize];
    let (Place::Module { offset, .. }, Some(module)) = (function.place, trace.module_of(function)) else {
        return false;
    };
    trace.status.fault_handlers.iter().any(|(path, start)| *path == module.path && *start == offset)
}

/// As [`moment`], except that a thread which is last seen inside a fault's handler is shown as the fault found it.
pub fn moment_or_fault(query: &Query, thread: &Thread, wanted: usize) -> Moment {
    let mut last = moment(query, thread, wanted);
    let depth = last.open.iter().position(|frame| handles_faults(query.trace, frame));
    let Some(depth) = depth.filter(|_| query.to == u64::MAX) else { return last };
    let handler = last.open.split_off(depth);
    let to = last.time.saturating_sub(handler[0].age(last.time)).saturating_sub(1);
    if to >= thread.start().max(query.from) {
        let before = moment(&Query { to, ..query.clone() }, thread, wanted);
        if before.open.iter().map(|frame| frame.function).eq(last.open.iter().map(|frame| frame.function)) {
            return Moment { handler, ..before };
        }
    }
    // The calls before the fault have been overwritten, and only its callers are known.
    Moment { handler, recent: VecDeque::new(), ..last }
}

/// Finds each of `calls` among `frames`, in order, and returns their indices. `None` unless there is exactly one way,
/// which there is not if some calls of a recursive function are missing.
pub fn align<C, F>(calls: &[C], frames: &[F], is_same: impl Fn(&C, &F) -> bool) -> Option<Vec<usize>> {
    let (mut forwards, mut backwards) = (0..frames.len(), 0..frames.len());
    let earliest = calls.iter().map(|call| forwards.find(|&index| is_same(call, &frames[index])));
    let earliest: Vec<_> = earliest.collect::<Option<_>>()?;
    let latest = calls.iter().rev().map(|call| backwards.rfind(|&index| is_same(call, &frames[index])));
    latest.eq(earliest.iter().rev().copied().map(Some)).then_some(earliest)
}

/// Splits a stack into runs, each as the length of a cycle of functions and how often it repeats. A run that repeats
/// more than once is recursion.
pub fn fold_recursion(frames: &[Frame]) -> Vec<(usize, usize)> {
    fold_recursion_by(frames, |a, b| a.function == b.function)
}

/// As [`fold_recursion`], for frames of any kind.
pub fn fold_recursion_by<T>(frames: &[T], is_same: impl Fn(&T, &T) -> bool) -> Vec<(usize, usize)> {
    let (mut runs, mut rest) = (Vec::new(), frames);
    while !rest.is_empty() {
        let repeats = |cycle: usize| {
            1 + rest.iter().zip(rest.iter().skip(cycle)).take_while(|(a, b)| is_same(a, b)).count() / cycle
        };
        let folds = (1..=MAX_CYCLE).map(|cycle| (cycle, repeats(cycle))).filter(|&(_, repeats)| repeats >= 4);
        let (cycle, repeats) =
            folds.max_by_key(|&(cycle, repeats)| (cycle * repeats, MAX_CYCLE - cycle)).unwrap_or((1, 1));
        runs.push((cycle, repeats));
        rest = &rest[cycle * repeats..];
    }
    runs
}

#[cfg(test)]
#[test]
fn calls_are_only_aligned_where_that_is_unambiguous() {
    assert_eq!(align(b"wm", b"lwsm_", u8::eq), Some(vec![1, 3]));
    assert_eq!(align(b"rm", b"rrm", u8::eq), None);
    assert_eq!(align(b"mw", b"wm", u8::eq), None);
}
