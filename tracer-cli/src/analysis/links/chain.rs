//! Follows a stretch of a thread through its waits: to the threads that it waited for, and on through theirs.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::paths::{PathId, Paths};
use super::{Links, LockWait, Peer, WaitEnding};
use crate::select::{Call, Query, Rules, Visitor};
use crate::trace::{Frame, FunctionId, WaitKind};

/// Waits are shown if they have one part in this many of the stretch.
const LEAST_SHARE: u64 = 10;
const MAX_SHOWN: usize = 3;
const MAX_LENGTH: usize = 16;

/// A thread's waits for one lock, within some stretch of time.
pub struct Step<'a> {
    /// The one with the most time in the stretch, which is the one that is followed.
    pub longest: &'a LockWait,
    pub waits: u64,
    pub ns: u64,
    pub cause: Option<Cause<'a>>,
}

/// The thread that a wait was for.
pub struct Cause<'a> {
    pub peer: Peer,
    pub role: Role,
    /// The time for which it kept the waiter waiting, as far as that is known.
    pub times: Range<u64>,
    /// The deepest path that had more than half of that time. Empty if it was in no traced call.
    pub path: Vec<FunctionId>,
    /// It is a thread that the chain has passed through, and no wait from there on ever ended.
    pub closes_cycle: bool,
    /// What it waited for itself meanwhile.
    pub steps: Vec<Step<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Holder,
    /// It held the lock when the wait began, for a time that is not known.
    FirstHolder,
    Waker,
    Joined,
}

impl Role {
    pub fn label(self) -> &'static str {
        match self {
            Role::Holder => "holder",
            Role::FirstHolder => "first_holder",
            Role::Waker => "waker",
            Role::Joined => "joined",
        }
    }
}

/// The most time first.
pub fn follow<'a>(links: &'a Links, query: &Query, thread: u32, times: Range<u64>) -> Vec<Step<'a>> {
    Follower { links, query, passed: Vec::new() }.steps(thread, times)
}

/// As [`follow`], for one wait.
pub fn follow_wait<'a>(links: &'a Links, query: &Query, wait: &'a LockWait) -> Step<'a> {
    Follower { links, query, passed: Vec::new() }.step(wait, wait.ns(), &(wait.waiter.time..wait.end))
}

struct Follower<'a, 'b> {
    links: &'a Links<'a>,
    query: &'b Query<'b>,
    /// The waits that the chain has passed through.
    passed: Vec<&'a LockWait>,
}

impl<'a> Follower<'a, '_> {
    fn steps(&mut self, thread: u32, times: Range<u64>) -> Vec<Step<'a>> {
        let waits = self.links.waits_of(thread);
        let begun = &waits[..waits.partition_point(|wait| wait.waiter.time < times.end)];
        let mut by_lock = FxHashMap::default();
        for wait in begun.iter().filter(|wait| wait.ns_within(&times) > 0) {
            // The kernel's waits have no lock, and are told apart by their wakers.
            let waker = wait.ended_by.filter(|_| wait.lock.is_none()).map(|waker| waker.peer);
            let step = by_lock.entry((wait.lock, waker)).or_insert(Step {
                longest: wait,
                waits: 0,
                ns: 0,
                cause: None,
            });
            (step.waits, step.ns) = (step.waits + 1, step.ns.saturating_add(wait.ns_within(&times)));
            if wait.ns_within(&times) > step.longest.ns_within(&times) {
                step.longest = wait;
            }
        }
        let mut steps: Vec<_> =
            by_lock.into_values().filter(|step| step.ns >= (times.end - times.start) / LEAST_SHARE).collect();
        steps.sort_by_key(|step| (Reverse(step.ns), step.longest.waiter.time));
        // Further on, a chain does not branch.
        steps.truncate(if self.passed.is_empty() { MAX_SHOWN } else { 1 });
        steps.into_iter().map(|it| Step { waits: it.waits, ..self.step(it.longest, it.ns, &times) }).collect()
    }

    fn cause(&mut self, wait: &LockWait, within: &Range<u64>) -> Option<Cause<'a>> {
        let (peer, role, times) =
            culprit(self.links, wait, wait.waiter.time.max(within.start)..wait.end.min(within.end))?;
        let mut cause = Cause {
            peer,
            role,
            times: times.clone(),
            path: Vec::new(),
            closes_cycle: false,
            steps: Vec::new(),
        };
        let Some(thread) = peer.thread else { return Some(cause) };
        cause.path = busiest_path(self.query, thread, &times);
        let blocks_it = matches!(role, Role::Holder | Role::Joined);
        if let Some(first) = self.passed.iter().position(|it| it.waiter.thread == thread) {
            let are_stuck = self.passed[first..].iter().all(|it| it.ending == WaitEnding::Unfinished);
            cause.closes_cycle = blocks_it && are_stuck;
        } else if self.passed.len() < MAX_LENGTH {
            let blocks_for_good = blocks_it && wait.ending == WaitEnding::Unfinished && times.end == wait.end;
            cause.steps = match self.links.waits_of(thread).last() {
                // This may have begun with the last event of a process that was killed, and so seem to take no time.
                Some(last) if blocks_for_good && last.ending == WaitEnding::Unfinished => {
                    vec![self.step(last, last.ns_within(&times), &times)]
                }
                _ => self.steps(thread, times),
            };
        }
        Some(cause)
    }

    fn step(&mut self, wait: &'a LockWait, ns: u64, within: &Range<u64>) -> Step<'a> {
        self.passed.push(wait);
        let cause = self.cause(wait, within);
        self.passed.pop();
        Step { longest: wait, waits: 1, ns, cause }
    }
}

/// The thread that a wait was for during most of `times`, and for which part of them.
pub fn culprit(links: &Links, wait: &LockWait, times: Range<u64>) -> Option<(Peer, Role, Range<u64>)> {
    let clip = |start: u64, end: u64| start.max(times.start)..end.min(times.end).max(start.max(times.start));
    let kind = links.lock(wait).map(|lock| lock.kind);
    // A thread that unlocks and still has the lock, as with a recursive mutex, or has it again at once, is one holder.
    let holds = links.holds(wait);
    let is_never_released = holds.last().is_some_and(|hold| hold.path.is_none());
    let turns = holds.chunk_by(|earlier, later| earlier.holder == later.holder && earlier.end == later.start);
    let holds = turns.map(|turn| (turn[0].holder, clip(turn[0].start, turn[turn.len() - 1].end)));
    let holds = holds.filter(|(_, it)| is_never_released || !it.is_empty());
    if let Some((holder, times)) = holds.max_by_key(|(_, it)| it.end - it.start) {
        return Some((holder, Role::Holder, times));
    }
    match (kind, wait.owner, wait.ended_by) {
        (Some(WaitKind::Join), Some(joined), _) => Some((joined, Role::Joined, times)),
        (_, _, Some(waker)) => Some((waker.peer, Role::Waker, clip(wait.waiter.time, waker.time))),
        (_, Some(owner), None) => Some((owner, Role::FirstHolder, wait.waiter.time..wait.waiter.time)),
        (_, None, None) => None,
    }
}

#[derive(Default)]
struct TimeByPath {
    paths: Paths,
    stack: Vec<PathId>,
    /// The depth and the total time of each path.
    totals: FxHashMap<PathId, (usize, u64)>,
}

impl Visitor for TimeByPath {
    fn enter(&mut self, frame: &Frame) {
        let path = self.paths.extend(self.stack.last().copied().unwrap_or_default(), frame.function);
        self.stack.push(path);
    }

    fn exit(&mut self, call: &Call) {
        let Some(path) = self.stack.pop() else { return };
        let (_, ns) = self.totals.entry(path).or_insert((call.depth, 0));
        *ns = ns.saturating_add(call.total_ns);
    }
}

/// The deepest path that has more than half of `times`, or the open calls at one moment. Of the query's selectors, only
/// those that hide functions apply.
pub fn busiest_path(query: &Query, thread: u32, times: &Range<u64>) -> Vec<FunctionId> {
    let whole = Query {
        from: 0,
        to: u64::MAX,
        rules: Rules::default(),
        progress: &|_| {},
        samples: false,
        ..query.clone()
    };
    let (mut time, end) = (TimeByPath::default(), times.end.max(times.start.saturating_add(1)));
    whole.walk_between(&query.trace.threads[&thread], times.start, end, &mut time);
    let busy = time.totals.iter().filter(|(_, (_, ns))| *ns > (end - times.start) / 2);
    let deepest = busy.max_by_key(|(_, (depth, _))| *depth);
    query.rules.shown_part(&deepest.map_or_else(Vec::new, |(&path, _)| time.paths.functions(path)))
}
