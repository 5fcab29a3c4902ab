//! From one call on the timeline to another.

use std::cmp::Reverse;

use serde::Deserialize;

use super::spans::{self, Span};
use super::summary::Summary;
use super::track::Track;
use crate::trace::FunctionId;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Parent,
    Child,
    NextSibling,
    PreviousSibling,
    /// To a call of a function.
    Next,
    Previous,
    Slowest,
}

/// One call, or a stretch of one.
#[derive(Clone, Copy)]
pub struct Drawn {
    pub thread: usize,
    pub span: Span,
}

/// Puts the calls of all threads in one order.
type Position = (u64, usize, u16, u64);

impl Drawn {
    fn position(&self) -> Position {
        (self.span.start, self.thread, self.span.row, self.span.end)
    }

    fn contains(&self, inner: &Drawn) -> bool {
        self.span.start <= inner.span.start && inner.span.end <= self.span.end
    }
}

fn has_row(track: &Track, leaf: usize, row: u16) -> bool {
    track.levels[0][leaf].spans.iter().any(|span| span.row == row)
}

impl Summary<'_> {
    fn calls_at(&self, thread: usize, time: u64) -> impl Iterator<Item = Drawn> {
        let spans = self.spans(&[thread], time, time, 0, false).into_iter().flatten();
        spans.filter(|span| span.row >= spans::CALLS).map(move |span| Drawn { thread, span })
    }

    /// The call in a row that is open at `end`. Of neighbours that share that moment, it is the best fit.
    pub fn call_at(&self, thread: usize, row: u16, start: u64, end: u64) -> Option<Drawn> {
        let calls = self.calls_at(thread, end).filter(|call| call.span.row == row);
        calls.min_by_key(|call| (call.span.end.abs_diff(end), call.span.start.abs_diff(start)))
    }

    /// The innermost call at a time or, if that is after the thread's last, then.
    pub fn innermost_call(&self, thread: usize, time: u64) -> Option<Drawn> {
        let last = self.tracks[thread].levels[0].last()?.end;
        let calls = self.calls_at(thread, time.min(last));
        calls.max_by_key(|call| (call.span.flags & spans::UNFINISHED, call.span.row))
    }

    pub fn parent(&self, call: Drawn) -> Option<Drawn> {
        let outer = self.calls_at(call.thread, call.span.end).filter(|it| it.span.row + 1 == call.span.row);
        outer.filter(|it| it.contains(&call)).max_by_key(|it| it.span.amount)
    }

    pub fn first_child(&self, call: Drawn) -> Option<Drawn> {
        let (row, times) = (call.span.row + 1, (call.span.start, call.span.end));
        let is_child = |it: &Drawn| it.span.row == row && call.contains(it);
        self.nearest(&[call.thread], times, true, |track, leaf| has_row(track, leaf, row), is_child)
    }

    pub fn sibling(&self, call: Drawn, forward: bool) -> Option<Drawn> {
        let (parent, row) = (self.parent(call), call.span.row);
        let (first, last) = parent.map_or((0, u64::MAX), |parent| (parent.span.start, parent.span.end));
        let times = if forward { (call.span.start, last) } else { (first, call.span.start) };
        let is_sibling = |it: &Drawn| {
            it.span.row == row
                && is_beyond(it, call, forward)
                && parent.is_none_or(|parent| parent.contains(it))
        };
        self.nearest(&[call.thread], times, forward, |track, leaf| has_row(track, leaf, row), is_sibling)
    }

    /// The call of a function that begins next after `current` or, without one, after `time`. Or else before.
    pub fn call_of(
        &self,
        function: FunctionId,
        current: Option<Drawn>,
        time: u64,
        forward: bool,
    ) -> Option<Drawn> {
        let time = current.map_or(time, |call| call.span.start);
        let (threads, times) =
            (Vec::from_iter(0..self.tracks.len()), if forward { (time, u64::MAX) } else { (0, time) });
        let may_have = |track: &Track, leaf| track.group_of(leaf).is_some_and(|group| group.calls(function));
        let is_wanted = |it: &Drawn| {
            it.span.what == function
                && it.span.flags & spans::EARLIER == 0
                && current.is_none_or(|call| is_beyond(it, call, forward))
        };
        self.nearest(&threads, times, forward, may_have, is_wanted)
    }

    /// The first or the last wanted call that begins within some times. Only leaves that may have one wholly
    /// inside them are read.
    fn nearest(
        &self,
        threads: &[usize],
        (from, to): (u64, u64),
        forward: bool,
        may_have: impl Fn(&Track, usize) -> bool,
        is_wanted: impl Fn(&Drawn) -> bool,
    ) -> Option<Drawn> {
        let mut leaves = Vec::new();
        for &thread in threads {
            let tiles = self.tracks[thread].levels[0].iter().enumerate();
            leaves.extend(
                tiles.filter(|(_, it)| it.end >= from && it.start <= to).map(|(leaf, it)| (it, thread, leaf)),
            );
        }
        if forward {
            leaves.sort_by_key(|(tile, ..)| tile.start);
        } else {
            leaves.sort_by_key(|(tile, ..)| Reverse(tile.end));
        }
        let mut best: Option<Drawn> = None;
        for (tile, thread, leaf) in leaves {
            if best
                .is_some_and(|it| if forward { tile.start > it.span.start } else { tile.end < it.span.start })
            {
                break;
            }
            let track = &self.tracks[thread];
            let inside =
                if may_have(track, leaf) { self.read_leaf(thread, leaf, from, to, 0) } else { Vec::new() };
            let crossing = track.leaves[leaf].arriving.iter().chain(&track.leaves[leaf].open_after).copied();
            for span in inside.into_iter().chain(crossing) {
                let call = Drawn { thread, span };
                let is_nearer = best.is_none_or(|best| is_beyond(&best, call, forward));
                if span.row >= spans::CALLS
                    && (from..=to).contains(&span.start)
                    && is_nearer
                    && is_wanted(&call)
                {
                    best = Some(call);
                }
            }
        }
        best
    }
}

fn is_beyond(call: &Drawn, other: Drawn, forward: bool) -> bool {
    if forward { call.position() > other.position() } else { call.position() < other.position() }
}
