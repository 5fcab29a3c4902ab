//! The slowest calls of a function, and what each did that a typical call does not.
//!
//! One walk finds the slowest calls and a sample of all. Only those, and a few from the middle of the sample, are
//! then read again. A recursive call counts as part of its outermost one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;

use super::compare::{Comparison, change};
use super::departure::{self, Departure};
use super::histogram::Histogram;
use super::tree::{self, DEFAULT_DEPTH, Tree};
use crate::select::{Call, Query, Visitor};
use crate::trace::{Ending, Frame, FunctionId, Note, Origin, Probed, Waiting, omissions};

const SAMPLE_SIZE: usize = 1001;
/// A typical call is the mean of the sample's median and up to this many on either side of it.
const NEIGHBOURS: usize = 7;
/// A path is a cause if it has one part in this many of the extra time.
const CAUSE_SHARE: i64 = 10;
const MAX_NOTES: usize = 20;
/// Fewer samples than this say little of where a call spent its time.
const MIN_SAMPLES: u64 = 3;

/// A call that has ended. The order is by duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndedCall {
    pub duration_ns: u64,
    pub end: u64,
    /// Where to start reading it again: the start of the stretch in which it ended, or earlier if the walk was
    /// divided there.
    from: u64,
    /// The index of its thread among the query's.
    pub thread: usize,
    pub function: FunctionId,
    /// The number of its callers.
    pub depth: usize,
}

#[derive(Default)]
pub struct Slowest {
    pub durations: Histogram,
    /// Slowest first.
    pub calls: Vec<Explained>,
    pub typical: Typical,
    /// Calls inside another call of these functions.
    pub nested: u64,
    /// How many calls were still open when their threads were last seen, and the age of the oldest.
    pub unfinished: (u64, u64),
}

#[derive(Clone, Copy, Default)]
pub struct Typical {
    pub duration_ns: u64,
    pub waiting: Waiting,
}

pub struct Explained {
    pub call: EndedCall,
    /// Later than `end - duration_ns` if the call was suspended, or its beginning is not in the trace.
    pub start: u64,
    pub waiting: Waiting,
    pub collector_wait_ns: u64,
    pub probed: Probed,
    /// Its marks: the first few, and how many more there are.
    pub notes: Vec<(u64, Note)>,
    pub more_notes: u64,
    /// Most extra time first.
    pub causes: Vec<Cause>,
    /// How many samples were taken during it.
    pub samples: u64,
    /// The same by the CPU time of those. These paths go on into functions that were only sampled, and so explain
    /// what the others know only as self time.
    pub sampled_causes: Vec<Cause>,
}

/// A path that took longer than it typically does.
pub struct Cause {
    /// The functions from the slow call's own down to the cause.
    pub path: Vec<FunctionId>,
    /// The extra time of the path and its callees, except callees that are causes themselves.
    pub extra_ns: u64,
    pub calls: u64,
    pub typical_calls: f64,
    pub departure: Option<Departure>,
}

/// The greatest few of what it is given.
struct Top<T>(BinaryHeap<Reverse<T>>, usize);

impl<T: Ord> Top<T> {
    #[inline(always)]
    fn offer(&mut self, item: T) {
        if self.0.len() < self.1 {
            self.0.push(Reverse(item));
        } else if let Some(mut least) = self.0.peek_mut().filter(|least| least.0 < item) {
            least.0 = item;
        }
    }

    fn into_items(self) -> impl Iterator<Item = T> {
        self.0.into_sorted_vec().into_iter().map(|item| item.0)
    }
}

struct Search<'a> {
    wanted: &'a [bool],
    thread: usize,
    open: usize,
    result: Slowest,
    slowest: Top<EndedCall>,
    /// The calls with the greatest hashes, so that the sample does not depend on how the walk was divided.
    sample: Top<(u64, EndedCall)>,
}

impl Visitor for Search<'_> {
    fn begin(&mut self, thread: usize) {
        self.thread = thread;
    }

    #[inline(always)]
    fn enter(&mut self, frame: &Frame) {
        self.open += usize::from(self.wanted[frame.function as usize]);
    }

    #[inline(always)]
    fn exit(&mut self, call: &Call) {
        if !self.wanted[call.frame.function as usize] {
            return;
        }
        self.open -= 1;
        match call.duration() {
            _ if self.open > 0 => self.result.nested += u64::from(call.counts()),
            Some(duration_ns) => {
                let (end, function, depth) = (call.end, call.frame.function, call.depth);
                let is_divided = call.frame.origin == Origin::Continued;
                let from = if is_divided { end.saturating_sub(duration_ns) } else { call.frame.start };
                let found = EndedCall { duration_ns, end, from, thread: self.thread, function, depth };
                self.result.durations.add(duration_ns);
                self.slowest.offer(found);
                self.sample.offer((rustc_hash::FxBuildHasher.hash_one(end).swap_bytes(), found));
            }
            None if call.ending == Ending::Unfinished => {
                self.result.add_unfinished((1, call.frame.age(call.end)))
            }
            None => {}
        }
    }
}

impl Slowest {
    /// Looks at the calls of the functions that are `wanted`, and explains the `count` slowest.
    pub fn find(query: &Query, wanted: &[bool], count: usize) -> Slowest {
        let new = || Search {
            wanted,
            thread: 0,
            open: 0,
            result: Slowest::default(),
            slowest: Top(BinaryHeap::new(), count),
            sample: Top(BinaryHeap::new(), SAMPLE_SIZE),
        };
        let Search { mut result, mut slowest, mut sample, .. } = new();
        for part in query.fold(new) {
            result.durations.merge(part.result.durations);
            result.nested += part.result.nested;
            result.add_unfinished(part.result.unfinished);
            part.slowest.into_items().for_each(|found| slowest.offer(found));
            part.sample.into_items().for_each(|found| sample.offer(found));
        }
        let mut sample: Vec<_> = sample.into_items().map(|(_, found)| found).collect();
        sample.sort();
        let (middle, reach) = (sample.len().saturating_sub(1) / 2, NEIGHBOURS.min(sample.len() / 8));
        // A lone call has nothing to be compared with, so all of its time is explained.
        let ordinary = if sample.len() > 1 { &sample[middle - reach..=middle + reach] } else { &[] };

        let (mut usual, divisor) = (Tree::default(), ordinary.len().max(1) as u64);
        for call in ordinary {
            let (tree, explained) = read_again(query, *call);
            usual.add_nodes(&tree.nodes);
            result.typical.duration_ns += call.duration_ns / divisor;
            let Waiting { blocked_ns, preempted_ns } = explained.waiting;
            let share = Waiting { blocked_ns: blocked_ns / divisor, preempted_ns: preempted_ns / divisor };
            result.typical.waiting = result.typical.waiting.plus(share);
        }
        let throttled: Vec<_> = omissions::throttled(query.trace).into_iter().map(|(id, _)| id).collect();
        for call in slowest.into_items() {
            let (tree, explained) = read_again(query, call);
            let mut sampled_causes = Vec::new();
            if explained.samples >= MIN_SAMPLES {
                let extra_ns = call.duration_ns.saturating_sub(result.typical.duration_ns);
                sampled_causes = causes(&cpu_as_time(&usual), divisor, &cpu_as_time(&tree), &throttled);
                // A call that was slow because it waited has still used some CPU, which is no cause.
                sampled_causes.retain(|cause| cause.extra_ns >= extra_ns / (2 * CAUSE_SHARE as u64));
            }
            let causes = causes(&usual, divisor, &tree, &throttled);
            result.calls.push(Explained { causes, sampled_causes, ..explained });
        }
        result
    }

    fn add_unfinished(&mut self, (count, age): (u64, u64)) {
        self.unfinished = (self.unfinished.0 + count, self.unfinished.1.max(age));
    }
}

/// Passes on what happens inside one call, of all that a walk of its time shows.
struct WithinCall {
    tree: tree::Builder,
    explained: Explained,
    /// The notes with the call's own values.
    values: Vec<(u64, Note)>,
    depth: usize,
    inside: bool,
}

impl Visitor for WithinCall {
    #[inline(always)]
    fn enter(&mut self, frame: &Frame) {
        if !self.inside
            && (self.depth, frame.function) == (self.explained.call.depth, self.explained.call.function)
        {
            // A neighbour can share the call's first or last nanosecond.
            let call = self.explained.call;
            self.inside = frame.age(call.end) >= call.duration_ns || frame.origin != Origin::Called;
            self.explained.start = self.explained.start.min(if self.inside { frame.start } else { u64::MAX });
        }
        self.depth += 1;
        if self.inside {
            self.tree.enter(frame);
        }
    }

    #[inline(always)]
    fn exit(&mut self, call: &Call) {
        self.depth -= 1;
        if self.inside {
            self.tree.exit(call);
            if self.depth == self.explained.call.depth {
                (self.inside, self.explained.waiting) = (false, self.explained.waiting.plus(call.waiting));
            }
        }
    }

    fn note(&mut self, time: u64, note: Note) {
        let own = self.depth == self.explained.call.depth + 1 && note.is_of_call();
        match note {
            _ if !self.inside => {}
            Note::Sample(ref sample) if !sample.is_overhead => {
                self.explained.samples += 1;
                self.tree.note(time, note);
            }
            Note::Waited { ns } => {
                self.explained.collector_wait_ns = self.explained.collector_wait_ns.saturating_add(ns)
            }
            _ if own => self.values.push((time, note)),
            _ if !matches!(note, Note::Mark { .. }) => {}
            _ if self.explained.notes.len() < MAX_NOTES => self.explained.notes.push((time, note)),
            _ => self.explained.more_notes += 1,
        }
    }
}

fn read_again(query: &Query, call: EndedCall) -> (Tree, Explained) {
    let (threads, from) = (vec![query.threads[call.thread]], call.from);
    let window = Query {
        threads,
        from,
        to: call.end,
        rules: query.rules.clone(),
        progress: &|_| {},
        samples: true,
        ..*query
    };
    let empty = || Explained {
        call,
        start: call.end,
        waiting: Waiting::default(),
        collector_wait_ns: 0,
        probed: Probed::default(),
        notes: Vec::new(),
        more_notes: 0,
        causes: Vec::new(),
        samples: 0,
        sampled_causes: Vec::new(),
    };
    let parts = window.fold(|| WithinCall {
        tree: tree::Builder::new(DEFAULT_DEPTH),
        explained: empty(),
        values: Vec::new(),
        depth: 0,
        inside: false,
    });
    let (mut tree, mut whole, mut all_values) = (Tree::default(), empty(), Vec::new());
    for WithinCall { tree: part, explained, values, .. } in parts {
        all_values.extend(values);
        tree.add_nodes(&part.tree.nodes);
        whole.start = whole.start.min(explained.start);
        whole.waiting = whole.waiting.plus(explained.waiting);
        whole.collector_wait_ns = whole.collector_wait_ns.saturating_add(explained.collector_wait_ns);
        whole.samples += explained.samples;
        whole.notes.extend(explained.notes);
        whole.more_notes += explained.more_notes;
    }
    all_values.sort_by_key(|(time, _)| *time);
    all_values.into_iter().for_each(|(_, note)| _ = whole.probed.take(note));
    whole.notes.sort_by_key(|(time, _)| *time);
    whole.more_notes += whole.notes.drain(MAX_NOTES.min(whole.notes.len())..).count() as u64;
    (tree, whole)
}

/// A copy whose self times are the CPU times.
fn cpu_as_time(tree: &Tree) -> Tree {
    let (mut nodes, mut copy) = (tree.nodes.clone(), Tree::default());
    nodes.iter_mut().for_each(|node| node.self_ns = node.cpu_ns);
    copy.add_nodes(&nodes);
    copy
}

/// `usual` is the sum of `divisor` typical calls.
fn causes(usual: &Tree, divisor: u64, slow: &Tree, throttled: &[FunctionId]) -> Vec<Cause> {
    let both = Comparison::new([usual, slow], |_, label| label);
    let extras: Vec<_> =
        both.figures.iter().map(|[usual, slow]| change(usual.total_ns / divisor, slow.total_ns)).collect();
    let (least, mut own) = ((extras[0] / CAUSE_SHARE).max(1), extras.clone());
    for (node, &extra) in both.paths.nodes.iter().zip(&extras).skip(1).filter(|(_, extra)| **extra >= least) {
        own[node.parent as usize] = own[node.parent as usize].saturating_sub(extra);
    }
    let cause = |node: usize| Cause {
        path: both.functions(node as u32),
        extra_ns: own[node] as u64,
        calls: both.figures[node][1].calls,
        typical_calls: both.figures[node][0].calls as f64 / divisor as f64,
        departure: departure::find(&both, divisor, node as u32, throttled),
    };
    let nodes = (1..own.len())
        .filter(|&node| extras[0] > 0 && extras[node] >= least && own[node] >= (least / 2).max(1));
    let mut causes: Vec<_> = nodes.map(cause).collect();
    causes.sort_by_key(|cause| Reverse(cause.extra_ns));
    causes
}
