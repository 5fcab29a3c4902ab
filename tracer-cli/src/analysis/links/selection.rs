//! Applies a query's selectors to the side of a wait or a flow that the user looks from.

use rustc_hash::FxHashSet;

use super::{Flow, Links, LockWait, Point};
use crate::select::{Call, Query, Visitor};
use crate::trace::{Link, Note};

/// The threads and times of the links that a walk shows.
struct Shown<'a> {
    query: &'a Query<'a>,
    thread: u32,
    points: Vec<(u32, u64)>,
}

impl Visitor for Shown<'_> {
    fn begin(&mut self, thread: usize) {
        self.thread = self.query.threads[thread].id;
    }

    fn exit(&mut self, _: &Call) {}

    fn note(&mut self, time: u64, note: Note) {
        if matches!(note, Note::Link(ref link) if !matches!(link, Link::Release { .. })) {
            self.points.push((self.thread, time));
        }
    }
}

struct Selector {
    threads: FxHashSet<u32>,
    /// `None` unless the query chooses among calls with `--focus` or `--where`.
    points: Option<FxHashSet<(u32, u64)>>,
}

impl Selector {
    fn new(query: &Query) -> Selector {
        let points = (!query.rules.focus.is_empty() || query.rules.matched.is_some()).then(|| {
            let whole = Query { from: 0, to: u64::MAX, ..query.clone() };
            let parts = whole.fold(|| Shown { query: &whole, thread: 0, points: Vec::new() });
            parts.into_iter().flat_map(|part| part.points).collect()
        });
        Selector { threads: query.threads.iter().map(|thread| thread.id).collect(), points }
    }

    fn has(&self, thread: u32, time: u64) -> bool {
        self.threads.contains(&thread) && self.points.as_ref().is_none_or(|it| it.contains(&(thread, time)))
    }
}

impl Links<'_> {
    /// The waits of the selected threads and calls that reach into the selected time, and that last `--min-duration`.
    pub fn selected_waits(&self, query: &Query) -> Vec<&LockWait> {
        let selector = Selector::new(query);
        let is_selected = |wait: &&LockWait| {
            let Point { thread, time, .. } = wait.waiter;
            (time <= query.to && wait.end >= query.from && wait.ns() >= query.rules.min_duration)
                && (selector.has(thread, time) || selector.has(thread, wait.end))
        };
        self.waits.iter().filter(is_selected).collect()
    }

    /// The flows that have a side in the selected threads, calls and time.
    pub fn selected_flows(&self, query: &Query) -> Vec<&Flow> {
        let selector = Selector::new(query);
        let is_selected = |side: Point| {
            (query.from..=query.to).contains(&side.time) && selector.has(side.thread, side.time)
        };
        self.flows.iter().filter(|flow| flow.from.into_iter().chain(flow.to).any(is_selected)).collect()
    }
}
