//! Turns a piece of one thread into spans.

use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::spans::{self, Merger, Span};
use crate::analysis::tree::DEFAULT_DEPTH;
use crate::select::{Call, Visitor};
use crate::trace::{Ending, Frame, Note, Origin, Wait};

/// The `what` of waits and gaps. The page has the same numbers.
const BLOCKED: u32 = 0;
const PREEMPTED: u32 = 1;
const FOR_COLLECTOR: u32 = 2;
const SAMPLED: u32 = 3;
const LOST: u32 = 0;
const NOT_RECORDED: u32 = 1;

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
    pub merger: Merger,
    /// The calls that reach into a neighbouring piece. They are joined later, and so are kept from the merger.
    pub crossings: Vec<Crossing>,
    marks: &'a MarkNames,
    start: u64,
    end: u64,
    /// When the thread was last seen outside any call, or `None` while it is in one.
    idle_since: Option<u64>,
    /// The time of the last sample, if samples are drawn.
    sampled_until: Option<u64>,
}

impl<'a> SpanBuilder<'a> {
    pub fn new(
        start: u64,
        end: u64,
        resolution: u64,
        marks: &'a MarkNames,
        draws_samples: bool,
    ) -> SpanBuilder<'a> {
        SpanBuilder {
            merger: Merger::new(resolution),
            crossings: Vec::new(),
            marks,
            start,
            end,
            idle_since: Some(start),
            sampled_until: draws_samples.then_some(start),
        }
    }

    fn push_note(&mut self, row: u16, what: u32, start: u64, end: u64, amount: u64) {
        self.merger.push(Span { start: start.min(end), end, count: 1, amount, what, row, flags: 0 });
    }

    fn is_boundary(&self, frame: &Frame) -> bool {
        frame.origin == Origin::Continued && frame.start <= self.start + 1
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
        if enters || leaves {
            self.crossings.push(Crossing { span, enters, leaves })
        } else {
            self.merger.push(span)
        }
    }
}

impl Visitor for SpanBuilder<'_> {
    #[inline(always)]
    fn enter(&mut self, frame: &Frame) {
        if let Some(since) = self.idle_since {
            self.idle_since = None;
            let after_break =
                matches!(frame.origin, Origin::Restored | Origin::Continued) && !self.is_boundary(frame);
            if after_break && frame.start > since {
                self.push_note(spans::GAPS, NOT_RECORDED, since, frame.start, 0);
            }
        }
    }

    #[inline(always)]
    fn exit(&mut self, call: &Call) {
        // One comparison finds both rare cases: an outermost call, and one that is too deep to draw.
        if call.depth.wrapping_sub(1) >= DEFAULT_DEPTH - 1 {
            if call.depth > 0 {
                return;
            }
            self.idle_since = Some(call.end);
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
            Note::Paused => self.push_note(spans::GAPS, NOT_RECORDED, time, time, 0),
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
