//! Reads each thread's waits, releases and sides of flows.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::flows::Side;
use super::paths::{PathId, Paths};
use super::{LockWait, Peer, Point, Release, WaitEnding, Waker};
use crate::trace::{Ending, FlowKind, Frame, FunctionId, Link, Lock, Note, Sink, Thread, Trace, WaitOutcome};

/// Only signal handlers wait within a wait. More than this are waits whose ends were not seen.
const MAX_NESTED_WAITS: usize = 16;

#[derive(Default)]
pub struct Gathered {
    /// Their peers have only their ids so far, and only the kernel's wakers are known.
    pub waits: Vec<LockWait>,
    pub locks: Vec<(u32, Lock)>,
    lock_indices: FxHashMap<(u32, Lock), u32>,
    pub releases: FxHashMap<(u32, u64), Vec<Release>>,
    pub gaps: FxHashMap<u32, Vec<Range<u64>>>,
    pub whole_since: FxHashMap<u32, u64>,
    pub flow_sides: Vec<Side>,
    pub paths: Paths,
}

pub fn all(trace: &Trace) -> Gathered {
    let mut all = Gathered::default();
    for thread in trace.threads.values() {
        let first_wait = all.waits.len();
        ThreadReader::new(&mut all, thread).read(trace);
        all.waits[first_wait..].sort_by_key(|wait| wait.waiter.time);
    }
    all.releases.values_mut().for_each(|releases| releases.sort_by_key(|release| release.at.time));
    for gaps in all.gaps.values_mut() {
        gaps.sort_by_key(|gap| gap.start);
        gaps.dedup_by(|later, kept| {
            let overlaps = later.start <= kept.end;
            if overlaps {
                kept.end = kept.end.max(later.end);
            }
            overlaps
        });
    }
    all
}

/// A job that has been taken up in a call that is still open.
struct OpenJob {
    /// An index into the flows' sides, or `None` once the same call has taken up another.
    side: Option<usize>,
    time: u64,
    /// The height of the stack, with that call on top.
    height: usize,
}

struct ThreadReader<'a> {
    all: &'a mut Gathered,
    thread: &'a Thread,
    /// The open calls, each with the time of its entry.
    stack: Vec<(FunctionId, u64)>,
    /// The paths of the outermost of those. The rest are only worked out when a note needs them.
    stack_paths: Vec<PathId>,
    /// Each with the height of the stack as it began.
    open_waits: Vec<(LockWait, usize)>,
    open_jobs: Vec<OpenJob>,
    /// The time of the last link, and that from which none is missing.
    last_link: u64,
    whole_since: u64,
}

impl<'a> ThreadReader<'a> {
    fn new(all: &'a mut Gathered, thread: &'a Thread) -> ThreadReader<'a> {
        let (stack, stack_paths, open_waits, open_jobs) = Default::default();
        ThreadReader {
            all,
            thread,
            stack,
            stack_paths,
            open_waits,
            open_jobs,
            last_link: 0,
            whole_since: thread.start(),
        }
    }

    fn read(mut self, trace: &Trace) {
        let blocks = &self.thread.blocks;
        for (index, block) in blocks.iter().enumerate() {
            let before = index.checked_sub(1).map(|before| &blocks[before]);
            // A trigger has left out what was between these blocks.
            if let Some(before) =
                before.filter(|it| trace.status.triggered && it.sequence.wrapping_add(1) != block.sequence)
            {
                self.cut_waits(before.end);
                self.whole_since = block.start;
            }
            if block.counts.links > 0 || !self.open_jobs.is_empty() || !self.open_waits.is_empty() {
                trace.walk_with(false, self.thread, index..index + 1, &|_| {}, &mut self);
            }
        }
        self.cut_waits(self.thread.end());
    }

    fn point(&mut self, time: u64) -> Point {
        let mut path = self.stack_paths.last().copied().unwrap_or_default();
        for &(function, _) in &self.stack[self.stack_paths.len()..] {
            path = self.all.paths.extend(path, function);
            self.stack_paths.push(path);
        }
        Point { thread: self.thread.id, time, path }
    }

    fn lock_index(&mut self, lock: Lock) -> u32 {
        let Gathered { locks, lock_indices, .. } = self.all;
        *lock_indices.entry((self.thread.info.pid, lock)).or_insert_with_key(|lock| {
            locks.push(lock.clone());
            locks.len() as u32 - 1
        })
    }

    fn new_wait(&mut self, start: u64, lock: Option<u32>) -> LockWait {
        let waiter = self.point(start);
        LockWait {
            waiter,
            end: start,
            lock,
            ending: WaitEnding::Cut,
            is_older: false,
            owner: None,
            ended_by: None,
        }
    }

    /// Ends all open waits but the first `kept`.
    fn end_waits(&mut self, kept: usize, end: u64, ending: WaitEnding) {
        let ended = self.open_waits.drain(kept..).map(|(wait, _)| LockWait {
            end: end.max(wait.waiter.time),
            ending,
            ..wait
        });
        self.all.waits.extend(ended);
    }

    fn cut_waits(&mut self, end: u64) {
        self.end_waits(0, end, WaitEnding::Cut);
    }

    fn end_wait(&mut self, time: u64, lock: Lock, outcome: WaitOutcome) {
        let lock = Some(self.lock_index(lock));
        let wait = match self.open_waits.iter().rposition(|(wait, _)| wait.lock == lock) {
            Some(index) => {
                let (wait, _) = self.open_waits.remove(index);
                self.end_waits(index, 0, WaitEnding::Cut);
                wait
            }
            None => LockWait {
                is_older: true,
                ..self.new_wait(self.whole_since.max(self.last_link).min(time), lock)
            },
        };
        if outcome != WaitOutcome::Failed {
            self.all.waits.push(LockWait {
                end: time.max(wait.waiter.time),
                ending: WaitEnding::Returned(outcome),
                ..wait
            });
        }
    }

    fn woken(&mut self, time: u64, blocked_ns: u64, waker: Waker) {
        // The kernel knows what no release tells, as when another process ends the wait.
        if let Some((wait, _)) = self.open_waits.last_mut() {
            wait.ended_by = Some(waker);
            return;
        }
        let wait = self.new_wait(time.saturating_sub(blocked_ns), None);
        let ending = WaitEnding::Returned(WaitOutcome::Succeeded);
        self.all.waits.push(LockWait { end: time, ending, ended_by: Some(waker), ..wait });
    }

    fn add_flow_side(&mut self, time: u64, kind: FlowKind, id: u64, is_end: bool) {
        let at = self.point(time);
        self.all.flow_sides.push(Side { kind, id, at, is_end, work_end: None });
        let (side, height) = (Some(self.all.flow_sides.len() - 1), self.stack.len());
        let Some(&(_, entered)) = self.stack.last().filter(|_| is_end && kind == FlowKind::Job) else {
            return;
        };
        while self
            .open_jobs
            .pop_if(|job| job.height > height || (job.height == height && job.time < entered))
            .is_some()
        {}
        match self.open_jobs.last_mut().filter(|job| job.height == height) {
            // It is a loop over jobs, and nothing tells their work from the waiting between them.
            Some(earlier) => earlier.side = None,
            None => self.open_jobs.push(OpenJob { side, time, height }),
        }
    }
}

impl Sink for ThreadReader<'_> {
    #[inline(always)]
    fn enter(&mut self, frame: Frame) {
        self.stack.push((frame.function, frame.start.saturating_sub(frame.earlier)));
    }

    #[inline(always)]
    fn exit(&mut self, time: u64, ending: Ending) {
        let (height, Some((_, entered))) = (self.stack.len(), self.stack.pop()) else { return };
        self.stack_paths.truncate(self.stack.len());
        if !ending.completes() {
            return;
        }
        while let Some(job) = self.open_jobs.pop_if(|job| job.height >= height) {
            if let Some(side) = job.side.filter(|_| job.height == height && entered <= job.time) {
                self.all.flow_sides[side].work_end = Some(time);
            }
        }
        // The call that waited has been left in a way that the wrapper could not see.
        if self.open_waits.last().is_some_and(|&(_, began_at)| began_at >= height) {
            let kept = self.open_waits.partition_point(|&(_, began_at)| began_at < height);
            self.end_waits(kept, time, WaitEnding::Returned(WaitOutcome::Cancelled));
        }
    }

    fn note(&mut self, time: u64, note: Note) {
        let link = match note {
            Note::Link(link) => link,
            Note::Paused => return self.cut_waits(time),
            _ => return,
        };
        let pid = self.thread.info.pid;
        match link {
            Link::WaitBegin { lock, owner } => {
                if self.open_waits.len() >= MAX_NESTED_WAITS {
                    self.cut_waits(0);
                }
                let owner =
                    owner.map(|tid| Peer { pid: (!lock.is_shared).then_some(pid), tid, thread: None });
                let lock = Some(self.lock_index(*lock));
                let wait = LockWait { owner, ..self.new_wait(time, lock) };
                self.open_waits.push((wait, self.stack.len()));
            }
            Link::WaitEnd { lock, outcome } => self.end_wait(time, *lock, outcome),
            Link::StillWaiting => self.end_waits(0, time, WaitEnding::Unfinished),
            Link::Release { address, wakes } => {
                let at = self.point(time);
                self.all.releases.entry((pid, address)).or_default().push(Release { at, wakes });
            }
            Link::Woken { pid, tid, blocked_ns, ago_ns } => {
                let peer = Peer { pid: Some(pid), tid, thread: None };
                return self.woken(
                    time,
                    blocked_ns,
                    Waker { peer, time: time.saturating_sub(ago_ns), path: None },
                );
            }
            Link::FlowBegin { kind, id } => self.add_flow_side(time, kind, id, false),
            Link::FlowEnd { kind, id } => self.add_flow_side(time, kind, id, true),
            Link::Gap => {
                self.cut_waits(self.last_link);
                self.all.gaps.entry(pid).or_default().push(self.last_link..time);
                self.all.whole_since.insert(self.thread.id, time);
                self.whole_since = time;
            }
        }
        self.last_link = time;
    }
}
