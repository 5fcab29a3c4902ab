//! How long a function's calls took, and the slowest of those within some durations. Each call of a recursion counts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use rayon::prelude::*;

use super::parameters::Selection;
use super::spans;
use super::summary::{Summary, Touched};
use crate::select::{Call, Visitor};
use crate::trace::{FunctionId, Origin};

/// Where each bar of the histogram starts. These are round, and about as far apart on a logarithmic scale.
static EDGES: LazyLock<Vec<u64>> = LazyLock::new(|| {
    let steps = [10, 11, 12, 14, 16, 18, 20, 22, 25, 28, 32, 36, 40, 45, 50, 55, 60, 70, 80, 90];
    let edges = (0..17).flat_map(|power| steps.map(|step| step * 10u64.pow(power)));
    (0..10).chain(edges).collect()
});

/// The order is by duration.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    pub duration_ns: u64,
    pub start: u64,
    pub end: u64,
    pub thread: usize,
    pub depth: usize,
}

impl Listed {
    pub fn row(&self) -> u16 {
        u16::try_from(self.depth).unwrap_or(u16::MAX).saturating_add(spans::CALLS)
    }
}

#[derive(Clone)]
pub struct CallList {
    function: FunctionId,
    durations: RangeInclusive<u64>,
    limit: usize,
    thread: usize,
    bars: Vec<u64>,
    /// How many calls are within the durations.
    pub matching: u64,
    slowest: BinaryHeap<Reverse<Listed>>,
}

impl Visitor for CallList {
    #[inline(always)]
    fn exit(&mut self, call: &Call) {
        if call.frame.function == self.function
            && let Some(duration_ns) = call.duration()
        {
            self.bars[EDGES.partition_point(|&edge| edge <= duration_ns) - 1] += 1;
            if self.durations.contains(&duration_ns) {
                let is_divided = call.frame.origin == Origin::Continued;
                let start = if is_divided { call.end.saturating_sub(duration_ns) } else { call.frame.start };
                self.matching += 1;
                self.offer(Listed {
                    duration_ns,
                    start,
                    end: call.end,
                    thread: self.thread,
                    depth: call.depth,
                });
            }
        }
    }
}

impl CallList {
    /// Of the calls that end in the selection.
    pub fn of(
        summary: &Summary,
        selection: &Selection,
        function: FunctionId,
        durations: RangeInclusive<u64>,
        limit: usize,
    ) -> CallList {
        CallList::new(function, durations, limit).read(summary, selection, &summary.touched_by(selection))
    }

    /// Only the groups that can have it are read.
    pub fn slowest_call(summary: &Summary, selection: &Selection, function: FunctionId) -> Option<Listed> {
        let mut groups = summary.touched_by(selection);
        let longest = |it: &Touched| it.group.ended_of(function).map(|calls| calls.max_ns);
        let at_least = groups.iter().filter(|it| it.is_inside).filter_map(longest).max();
        groups.retain(|it| longest(it) >= at_least);
        CallList::new(function, 0..=u64::MAX, 1).read(summary, selection, &groups).calls().pop()
    }

    fn new(function: FunctionId, durations: RangeInclusive<u64>, limit: usize) -> CallList {
        let (bars, slowest) = (vec![0; EDGES.len()], BinaryHeap::new());
        CallList { function, durations, limit, thread: 0, bars, matching: 0, slowest }
    }

    fn read(self, summary: &Summary, selection: &Selection, groups: &[Touched]) -> CallList {
        /// Between batches, rayon's threads are free for a zoom.
        const BATCH: usize = 4;
        let (query, mut all) = (summary.query_within(selection), self.clone());
        let groups: Vec<_> = groups.iter().filter(|it| it.group.ended_of(self.function).is_some()).collect();
        let read = |touched: &&Touched| {
            let mut part = CallList { thread: touched.thread, ..self.clone() };
            touched.leaves.iter().for_each(|blocks| {
                query.walk_piece(query.threads[touched.thread], blocks.clone(), &mut part)
            });
            part
        };
        for batch in groups.chunks(BATCH * rayon::current_num_threads()) {
            for part in batch.par_iter().map(read).collect::<Vec<_>>() {
                all.bars.iter_mut().zip(part.bars).for_each(|(sum, calls)| *sum += calls);
                all.matching += part.matching;
                part.slowest.into_iter().for_each(|Reverse(call)| all.offer(call));
            }
        }
        all
    }

    fn offer(&mut self, call: Listed) {
        if self.slowest.len() < self.limit {
            self.slowest.push(Reverse(call));
        } else if let Some(mut least) = self.slowest.peek_mut().filter(|least| least.0 < call) {
            least.0 = call;
        }
    }

    /// Slowest first.
    pub fn calls(&self) -> Vec<Listed> {
        self.slowest.clone().into_sorted_vec().into_iter().map(|Reverse(call)| call).collect()
    }

    /// The durations and the number of calls of each bar, from the first that has any to the last.
    pub fn histogram(&self) -> Vec<(RangeInclusive<u64>, u64)> {
        let end = self.bars.iter().rposition(|&calls| calls > 0).map_or(0, |last| last + 1);
        let bar = |index: usize| {
            (EDGES[index]..=EDGES.get(index + 1).map_or(u64::MAX, |next| next - 1), self.bars[index])
        };
        (0..end).map(bar).skip_while(|(_, calls)| *calls == 0).collect()
    }
}
