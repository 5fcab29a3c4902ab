//! Which part of a trace to look at, and the walks over it.
//!
//! Calls flow from the blocks through the [`filter`] stages and the time window to a [`Visitor`].

mod compensate;
mod condition;
mod copy;
mod filter;
mod inlining;
mod matching;
#[cfg(test)]
mod note_tests;
mod pattern;
mod patterns;
mod pieces;
mod rules;
mod shown_names;
mod visitor;
mod whole_paths;
mod workers;

use std::ops::Range;

use crossbeam::queue::SegQueue;

pub use condition::{Condition, ValueName, for_each_value};
pub use filter::Filter;
pub use matching::{MatchedCalls, SeenNames};
pub use pattern::{Candidate, Pattern, glob_matches, nearest_names, suggestions};
pub use patterns::{PatternArgument, Patterns, unmatched};
pub use rules::Rules;
pub use visitor::{Call, CallTimer, Visitor};
pub use workers::on_each_core;

use crate::trace::{Sink, Thread, Trace};
use compensate::Compensation;
use filter::{Through, Window};
use inlining::Inlining;
use whole_paths::WholePaths;

/// Work is handed out in pieces of about this many events.
const SLICE_EVENTS: u64 = 1 << 20;

/// A range of time, with its first and its last nanosecond.
type Times = (u64, u64);

/// A piece of a parallel walk. Which worker gets it differs from run to run, and no result may depend on that.
pub struct Slice {
    /// Its place in a walk on one core.
    pub number: usize,
    /// An index into [`Query::threads`].
    pub thread: usize,
    blocks: Range<usize>,
}

#[derive(Clone)]
pub struct Query<'a> {
    pub trace: &'a Trace,
    /// The selected threads, in the order of their first events.
    pub threads: Vec<&'a Thread>,
    /// The selected time is from `from` up to and including `to`.
    pub from: u64,
    pub to: u64,
    /// The last time in the whole trace.
    pub end: u64,
    pub rules: Rules,
    /// The cost of a hook, if it is to be subtracted.
    pub compensation_ps: Option<u32>,
    /// Whether walks give samples too. They bring paths and callers in focus that have no wall-clock time.
    pub samples: bool,
    /// Whether samples have their untraced callers. That cuts calls into stretches, so it is only for adding up.
    pub whole_paths: bool,
    /// Told how many events each piece of a walk had.
    pub progress: &'a (dyn Fn(u64) + Sync),
}

impl<'a> Query<'a> {
    pub fn all(trace: &'a Trace) -> Query<'a> {
        let mut threads: Vec<_> = trace.threads.values().filter(|thread| !thread.blocks.is_empty()).collect();
        threads.sort_by_key(|thread| thread.start());
        Query {
            trace,
            threads,
            from: 0,
            to: u64::MAX,
            end: trace.span().end,
            rules: Rules::default(),
            compensation_ps: None,
            samples: false,
            whole_paths: false,
            progress: &|_| {},
        }
    }

    pub fn with_samples(&self) -> Query<'a> {
        Query { samples: true, ..self.clone() }
    }

    /// A least duration and a condition are judged by whole calls, so they rule them out.
    pub fn with_whole_paths(self) -> Query<'a> {
        Query {
            whole_paths: self.samples
                && self.trace.has_samples()
                && self.rules.min_duration == 0
                && self.rules.matched.is_none(),
            ..self
        }
    }

    /// Whether it takes every call of its threads.
    pub fn is_unfiltered(&self) -> bool {
        (self.from, self.to) == (0, u64::MAX) && self.rules.keeps_all() && self.compensation_ps.is_none()
    }

    /// The times that it covers.
    pub fn span(&self) -> Range<u64> {
        let start = self.from.max(self.threads.iter().map(|thread| thread.start()).min().unwrap_or(0));
        start..self.to.min(self.end).max(start)
    }

    fn times(&self) -> Times {
        (self.from, self.to)
    }

    /// The blocks that a walk needs. Whether a call is long enough may only show after the window.
    fn blocks(&self, thread: &Thread, (from, to): Times) -> Range<usize> {
        // The block before may end with calls that are still open.
        let first = thread
            .blocks
            .partition_point(|block| block.end < from)
            .min(thread.blocks.len().saturating_sub(1));
        let until = to.saturating_add(self.rules.min_duration);
        first..thread.blocks.partition_point(|block| block.start <= until).max(first)
    }

    fn events(thread: &Thread, blocks: Range<usize>) -> u64 {
        thread.blocks.range(blocks).fold(0, |sum, block| sum.saturating_add(block.counts.events()))
    }

    /// How many events a walk of all threads reads.
    pub fn work(&self) -> u64 {
        self.threads.iter().fold(0, |sum, thread| {
            sum.saturating_add(Self::events(thread, self.blocks(thread, self.times())))
        })
    }

    /// The first and the last time in some blocks of a thread. Calls that never end last as long as the trace.
    pub fn times_of(&self, thread: &Thread, blocks: &Range<usize>) -> Times {
        let until = if blocks.end == thread.blocks.len() { self.trace.status.complete_until } else { 0 };
        (thread.blocks[blocks.start].start, thread.blocks[blocks.end - 1].end.max(until))
    }

    fn feed_blocks(&self, thread: &Thread, blocks: Range<usize>, times: Times, sink: &mut impl Sink) {
        self.feed_blocks_with(self.samples, thread, blocks, times, sink);
    }

    fn feed_blocks_with(
        &self,
        samples: bool,
        thread: &Thread,
        blocks: Range<usize>,
        (from, to): Times,
        sink: &mut impl Sink,
    ) {
        let times = (!blocks.is_empty()).then(|| self.times_of(thread, &blocks));
        let is_inside = times.is_some_and(|(start, end)| from <= start && end <= to);
        if self.rules.keeps_all() && self.compensation_ps.is_none() && is_inside {
            return self.read(samples, thread, blocks, sink);
        }
        let mut window = Window::new(from, to);
        if let Some(hook_ps) = self.compensation_ps {
            // The window is in true time, and the hooks of calls that the rules drop took time too.
            let (mut filter, mut clock) = (Filter::default(), Compensation::new(hook_ps));
            let compensated = Through(&mut clock, filter.through(&self.rules, sink as &mut dyn Sink));
            return self.read(samples, thread, blocks, &mut Through(&mut window, compensated));
        }
        let mut windowed = Through(&mut window, sink as &mut dyn Sink);
        self.read(samples, thread, blocks, &mut Filter::default().through(&self.rules, &mut windowed));
    }

    /// Gives `sink` all that is in the blocks.
    fn read(&self, samples: bool, thread: &Thread, blocks: Range<usize>, sink: &mut impl Sink) {
        if samples && !self.trace.inlined.is_empty() {
            let mut inlining = Through(Inlining::new(self.trace), sink as &mut dyn Sink);
            return self.read_on_paths(true, thread, blocks, &mut inlining);
        }
        self.read_on_paths(samples, thread, blocks, sink);
    }

    fn read_on_paths(&self, samples: bool, thread: &Thread, blocks: Range<usize>, sink: &mut impl Sink) {
        if samples && self.whole_paths {
            let mut paths = Through(WholePaths::default(), sink as &mut dyn Sink);
            return self.trace.walk(thread, blocks, self.progress, &mut paths);
        }
        if let Some(matched) = &self.rules.matched {
            let mut matching = Through(matched.stage(thread), sink as &mut dyn Sink);
            return self.trace.walk_with(samples, thread, blocks, self.progress, &mut matching);
        }
        self.trace.walk_with(samples, thread, blocks, self.progress, sink);
    }

    /// Gives `sink` the selected calls of one thread.
    pub fn feed(&self, thread: &Thread, sink: &mut impl Sink) {
        self.feed_blocks(thread, self.blocks(thread, self.times()), self.times(), sink);
    }

    /// Shows `visitor` one thread, in order and in one piece.
    pub fn walk(&self, thread: &Thread, visitor: &mut impl Visitor) {
        self.feed(thread, &mut CallTimer::new(visitor));
    }

    /// The same, for as much of the query's time as is within `from..=to`.
    pub fn walk_between(&self, thread: &Thread, from: u64, to: u64, visitor: &mut impl Visitor) {
        let times = (from.max(self.from), to.min(self.to));
        if times.0 <= times.1 {
            self.feed_blocks(thread, self.blocks(thread, times), times, &mut CallTimer::new(visitor));
        }
    }

    /// Shows all threads to as many visitors as there are cores, and returns those.
    ///
    /// A thread may come in pieces, between which its open calls are cut and continued. Each piece begins with
    /// [`Visitor::begin`].
    pub fn fold<V: Visitor + Send>(&self, make: impl Fn() -> V + Sync) -> Vec<V> {
        self.fold_slices(make, |visitor, Slice { thread, blocks, .. }| {
            visitor.begin(thread);
            self.feed_blocks(self.threads[thread], blocks, self.times(), &mut CallTimer::new(visitor));
        })
    }

    /// As [`Query::fold`], for sinks that need no times of whole calls.
    pub fn fold_sinks<S: Sink + Send>(
        &self,
        make: impl Fn() -> S + Sync,
        begin: impl Fn(&mut S, &Slice) + Sync,
    ) -> Vec<S> {
        self.fold_slices(make, |sink, slice| {
            begin(sink, &slice);
            self.feed_blocks(self.threads[slice.thread], slice.blocks, self.times(), sink);
        })
    }

    /// Has a worker on each core take slices from one queue.
    fn fold_slices<S: Send>(
        &self,
        make: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, Slice) + Sync,
    ) -> Vec<S> {
        let queue = SegQueue::new();
        self.slices().into_iter().for_each(|slice| queue.push(slice));
        let work = || {
            let mut state = make();
            while let Some(slice) = queue.pop() {
                add(&mut state, slice);
            }
            state
        };
        on_each_core(queue.len(), work)
    }

    fn slices(&self) -> Vec<Slice> {
        let may_slice = !self.rules.looks_ahead() && self.compensation_ps.is_none();
        let (mut slices, events) = (Vec::new(), if may_slice { SLICE_EVENTS } else { u64::MAX });
        for (index, thread) in self.threads.iter().enumerate() {
            for blocks in self.pieces(thread, events) {
                slices.push(Slice { number: slices.len(), thread: index, blocks });
            }
        }
        slices
    }
}
