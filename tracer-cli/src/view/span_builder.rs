//! Turns a piece of one thread into spans.

use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::spans::{self, Merger, Span};
use crate::analysis::tree::DEFAULT_DEPTH;
use crate::select::{Call, Query, Visitor};
use crate::trace::{Ending, Frame, Note, Origin, Wait};

/// The `what` of waits and gaps. The page has the same numbers.
const BLOCKED: u32 = 0;
const PREEMPTED: u32 = 1;
const FOR_COLLECTOR: u32 = 2;
const SAMPLED: u32 = 3;
const LOST: u32 = 0;
pub const NOT_RECORDED: u32 = 1;
pub const NOT_READ: u32 = 2;

/// A stretch that begins this long after another has ended follows it at once. `--trigger` stores such stretches.
pub const SEAM_NS: u64 = 1;

/// What the spans of all threads have in common.
#[derive(Clone, Copy)]
pub struct Style {
    pub has_samples: bool,
    /// Without calls or waits, the samples are all that shows when a thread was busy.
    draws_samples: bool,
    /// A time without calls may then be one whose calls the selectors have dropped.
    is_filtered: bool,
}

impl Style {
    pub fn of(query: &Query) -> Style {
        Style {
            has_samples: query.trace.has_samples(),
            draws_samples: query.trace.has_only_samples() && !query.trace.has_waiting(),
            is_filtered: !query.rules.keeps_all(),
        }
    }
}

pub fn is_sample(span: &Span) -> bool {
    (span.row, span.what) == (spans::WAITS, SAMPLED)
}

/// Gives each mark's name an id, which is what a span has room for.
#[derive(Default)]
pub struct MarkNames(Mutex<(FxHashMap<String, u32>, Vec<String>)>);

impl MarkNames {
    fn id(&self, name: String) -> u32 {
        let (ids, names) = &mut *self.0.lock().expect("nothing panics with the lock");
        *ids.entry(name).or_insert_with_key(|name| {
            names.push(name.clone());
            names.len() as u32 - 1
        })
    }

    pub fn name(&self, id: u32) -> String {
        self.0.lock().expect("nothing panics with the lock").1[id as usize].clone()
    }
}

/// A stretch of a call that was open when the piece began, or still is when it ends.
#[derive(Clone, Copy)]
pub struct Crossing {
    pub span: Span,
    pub enters: bool,
    pub leaves: bool,
}

pub struct SpanBuilder<'a> {
    merger: Merger,
    /// The calls that reach into a neighbouring piece. They are joined later, and so are kept from the merger.
    crossings: Vec<Crossing>,
    /// The calls that have just been cut, and those that went on right after their cut. Innermost first.
    cut: Vec<Crossing>,
    continued: Vec<Crossing>,
    is_filtered: bool,
    is_paused: bool,
    /// Whether recording has stopped at `idle_since`, for all that is known.
    has_stopped: bool,
    marks: &'a MarkNames,
    start: u64,
    end: u64,
    /// When the thread was last seen outside any call, or `None` while it is in one.
    idle_since: Option<u64>,
    /// The time of the last sample, if samples are drawn.
    sampled_until: Option<u64>,
}

impl<'a> SpanBuilder<'a> {
    pub fn new(start: u64, end: u64, resolution: u64, marks: &'a MarkNames, style: Style) -> SpanBuilder<'a> {
        SpanBuilder {
            merger: Merger::new(resolution),
            crossings: Vec::new(),
            cut: Vec::new(),
            continued: Vec::new(),
            is_filtered: style.is_filtered,
            is_paused: false,
            has_stopped: false,
            marks,
            start,
            end,
            idle_since: Some(start),
            sampled_until: style.draws_samples.then_some(start),
        }
    }

    /// The spans, and apart from those the calls that reach into a neighbouring piece.
    pub fn finish(mut self) -> (Vec<Span>, Vec<Crossing>) {
        self.place_stretches();
        if let Some(since) = self.idle_since.filter(|_| self.is_paused) {
            self.push_gap(since, if self.is_filtered { since } else { self.end });
        }
        (self.merger.finish(), self.crossings)
    }

    fn push_gap(&mut self, start: u64, end: u64) {
        self.push_note(spans::GAPS, NOT_RECORDED, start, end, 0);
    }

    fn push_note(&mut self, row: u16, what: u32, start: u64, end: u64, amount: u64) {
        self.merger.push(Span { start: start.min(end), end, count: 1, amount, what, row, flags: 0 });
    }

    fn is_boundary(&self, frame: &Frame) -> bool {
        frame.origin == Origin::Continued && frame.start <= self.start + SEAM_NS
    }

    #[cold]
    fn push_partial_call(&mut self, call: &Call, span: Span) {
        let (enters, leaves) =
            (self.is_boundary(&call.frame), call.ending == Ending::Cut && call.end >= self.end);
        let ending = match call.ending {
            Ending::Returned => 0,
            Ending::Unwound | Ending::Guessed => spans::UNWOUND,
            Ending::Suspended | Ending::Cut => spans::LATER,
            Ending::Unfinished => spans::UNFINISHED,
        };
        let span = Span { flags: ending | if call.counts() { 0 } else { spans::EARLIER }, ..span };
        let mut stretch = Crossing { span, enters, leaves };
        let is_same_call =
            |it: &Crossing| !call.counts() && (it.span.row, it.span.what) == (span.row, span.what);
        if let Some(index) = self.continued.iter().position(is_same_call) {
            let earlier = self.continued.remove(index);
            stretch = Crossing { span: earlier.span.joined_with(span), enters: earlier.enters, leaves };
        }
        if call.ending == Ending::Cut && !leaves && !self.is_filtered {
            self.cut.push(stretch);
        } else {
            self.place(stretch);
        }
    }

    fn place(&mut self, stretch: Crossing) {
        if stretch.enters || stretch.leaves {
            self.crossings.push(stretch)
        } else {
            self.merger.push(stretch.span)
        }
    }

    /// Gives up waiting for the stretches that have been cut to go on.
    fn place_stretches(&mut self) {
        for stretch in [std::mem::take(&mut self.continued), std::mem::take(&mut self.cut)].concat() {
            self.place(stretch);
        }
    }

    /// Takes the first frame after a time without any.
    fn end_idle_time(&mut self, since: u64, frame: &Frame) {
        let is_restated =
            matches!(frame.origin, Origin::Restored | Origin::Continued) && !self.is_boundary(frame);
        let has_gap = frame.start > since + SEAM_NS;
        if !self.cut.is_empty() {
            let is_seam = frame.origin == Origin::Continued && !has_gap;
            let cut = if is_seam { std::mem::take(&mut self.cut) } else { Vec::new() };
            self.place_stretches();
            self.continued = cut;
        }
        let is_unrecorded = match self.is_filtered {
            true => is_restated && self.has_stopped,
            false => is_restated || self.is_paused,
        };
        if is_unrecorded && has_gap {
            self.push_gap(since, frame.start);
        } else if self.is_paused {
            self.push_gap(since, since);
        }
        (self.idle_since, self.is_paused) = (None, false);
    }
}

impl Visitor for SpanBuilder<'_> {
    #[inline(always)]
    fn enter(&mut self, frame: &Frame) {
        if let Some(since) = self.idle_since {
            self.end_idle_time(since, frame);
        }
    }

    #[inline(always)]
    fn exit(&mut self, call: &Call) {
        // One comparison finds both rare cases: an outermost call, and one that is too deep to draw.
        if call.depth.wrapping_sub(1) >= DEFAULT_DEPTH - 1 {
            if call.depth > 0 {
                return;
            }
            (self.idle_since, self.has_stopped) = (Some(call.end), call.ending == Ending::Cut);
        }
        let (start, end, row) = (call.frame.start, call.end, spans::CALLS + call.depth as u16);
        let span =
            Span { start, end, count: 1, amount: end - start, what: call.frame.function, row, flags: 0 };
        if call.counts() && call.ending == Ending::Returned {
            self.merger.push(span)
        } else {
            self.push_partial_call(call, span)
        }
    }

    fn note(&mut self, time: u64, note: Note) {
        let mut wait = |what, ns: u64| self.push_note(spans::WAITS, what, time.saturating_sub(ns), time, ns);
        match note {
            Note::OffCpu { ns, why } => wait(if why == Wait::Blocked { BLOCKED } else { PREEMPTED }, ns),
            Note::Waited { ns } => wait(FOR_COLLECTOR, ns),
            Note::Mark { name, value } => {
                self.push_note(spans::MARKS, self.marks.id(name), time, time, value)
            }
            Note::Lost { events } => {
                self.push_note(spans::GAPS, LOST, self.idle_since.unwrap_or(time), time, events);
                self.idle_since = self.idle_since.map(|_| time);
            }
            Note::Paused if !self.is_paused => {
                (self.idle_since, self.is_paused, self.has_stopped) = (Some(time), true, true)
            }
            Note::Sample(sample) => {
                let Some(until) = self.sampled_until else { return };
                self.push_note(
                    spans::WAITS,
                    SAMPLED,
                    time.saturating_sub(sample.ns).max(until),
                    time,
                    sample.ns,
                );
                self.sampled_until = Some(time);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::select::CallTimer;
    use crate::trace::Sink;

    /// The row, start, end and flags of each span of a function that is cut at 100, and goes on later.
    fn cut_until(time: u64, origin: Origin, is_paused: bool) -> Vec<(u16, u64, u64, u8)> {
        let (marks, style) =
            (MarkNames::default(), Style { has_samples: false, draws_samples: false, is_filtered: false });
        let mut builder = SpanBuilder::new(0, 1000, 0, &marks, style);
        let (mut calls, frame) = (CallTimer::new(&mut builder), Frame::called(1, 10));
        calls.enter(frame);
        calls.exit(100, Ending::Cut);
        if is_paused {
            calls.note(100, Note::Paused);
        }
        calls.enter(frame.from(time, origin));
        calls.exit(500, Ending::Returned);
        builder.finish().0.iter().map(|span| (span.row, span.start, span.end, span.flags)).collect()
    }

    #[test]
    fn a_call_is_whole_across_a_seam_and_a_gap_is_one_span() {
        assert_eq!(cut_until(101, Origin::Continued, false), [(spans::CALLS, 10, 500, 0)]);
        let apart = [
            (spans::CALLS, 10, 100, spans::LATER),
            (spans::GAPS, 100, 300, 0),
            (spans::CALLS, 300, 500, spans::EARLIER),
        ];
        assert_eq!(cut_until(300, Origin::Continued, false), apart);
        assert_eq!(cut_until(300, Origin::Restored, true), apart);
    }
}
