//! Finds who ended each wait, and who held its lock meanwhile. What the notes do not prove stays unknown.
//!
//! The shim notes every release that begins while a thread of the same process waits. So the releases within a wait for
//! a mutex divide it among its holders, and the last one has ended it. A signal names no waiter, so signals are counted
//! off against the waits that they end.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Hold, Links, LockWait, Peer, Point, Release, WaitEnding, Waker};
use crate::trace::{Lock, WAKES_ALL, WaitKind, WaitOutcome};

const SUCCEEDED: WaitEnding = WaitEnding::Returned(WaitOutcome::Succeeded);

/// The signals that have been given to the waiters of one lock, and that none of those has returned with yet.
#[derive(Default)]
struct Signals {
    waiters: usize,
    /// One for each waiter that it can wake, oldest first.
    pending: VecDeque<Point>,
    /// Several threads have signalled since there were last none, so a waiter may have got the signal of either.
    are_mixed: bool,
    /// The latest post that found every waiter signalled. It stands for all that are pending from before it.
    replaced: Option<Point>,
}

impl Signals {
    fn add(&mut self, Release { at, wakes }: Release, kind: WaitKind) {
        let unsignalled = self.waiters - self.pending.len();
        let woken = if wakes == WAKES_ALL { unsignalled } else { unsignalled.min(wakes.into()) };
        // A thread that has not waited can take what was posted for a waiter, which then needs this post after all.
        let may_replace = woken == 0 && kind == WaitKind::Semaphore;
        if let Some(last) = self.pending.back().filter(|_| woken > 0 || may_replace) {
            self.are_mixed |= last.thread != at.thread;
        }
        if may_replace {
            self.replaced = Some(at);
        }
        self.pending.extend(std::iter::repeat_n(at, woken));
    }

    fn end_wait(&mut self, wait: &LockWait) -> Option<Point> {
        let first = self.pending.partition_point(|signal| signal.time < wait.waiter.time);
        let signal = if wait.ending == SUCCEEDED { self.pending.remove(first) } else { None };
        let latest = |signal: Point| self.replaced.filter(|it| it.time > signal.time).unwrap_or(signal);
        let known = signal.filter(|_| !self.are_mixed).map(latest);
        self.waiters -= 1;
        self.pending.truncate(self.waiters);
        self.are_mixed &= !self.pending.is_empty();
        known
    }
}

impl Links<'_> {
    pub(super) fn find_wakers(&mut self) {
        let mut waits = std::mem::take(&mut self.waits);
        let mut signalled = FxHashMap::<u32, Vec<&mut LockWait>>::default();
        for wait in &mut waits {
            wait.owner = wait.owner.map(|owner| self.find_thread(owner, wait.waiter.time..wait.end));
            let by_kernel = wait.ended_by.filter(|_| wait.ending == SUCCEEDED);
            wait.ended_by =
                by_kernel.map(|it| Waker { peer: self.find_thread(it.peer, it.time..it.time), ..it });
            let (Some(index), Some(lock)) = (wait.lock, self.lock(wait)) else { continue };
            match lock.kind {
                WaitKind::Join if wait.ending == SUCCEEDED => {
                    let joined = Peer {
                        pid: Some(self.info(wait.waiter.thread).pid),
                        tid: lock.address as u32,
                        thread: None,
                    };
                    let peer = self.find_thread(joined, wait.waiter.time..wait.end);
                    let last_event = peer.thread.map_or(wait.end, |thread| self.trace.threads[&thread].end());
                    wait.ended_by = Some(Waker {
                        peer,
                        time: last_event.min(wait.end).max(wait.waiter.time),
                        path: None,
                    });
                }
                _ if lock.is_shared || lock.kind == WaitKind::Join => {}
                WaitKind::Mutex | WaitKind::Rwlock => {
                    let last = self.releases_within(wait, lock).last().filter(|_| wait.ending == SUCCEEDED);
                    self.set_waker(wait, last.map(|release| release.at));
                }
                _ => signalled.entry(index).or_default().push(wait),
            }
        }
        signalled.into_iter().for_each(|(lock, waits)| self.count_off_signals(lock, waits));
        self.waits = waits;
    }

    fn set_waker(&self, wait: &mut LockWait, release: Option<Point>) {
        if let Some(at) = release.filter(|at| !self.has_gap(wait, at.time..wait.end)) {
            wait.ended_by = Some(Waker { peer: self.peer_of(at.thread), time: at.time, path: Some(at.path) });
        }
    }

    fn count_off_signals(&self, lock: u32, mut waits: Vec<&mut LockWait>) {
        let (pid, lock) = &self.locks[lock as usize];
        let mut releases = self.releases.get(&(*pid, lock.address)).into_iter().flatten().peekable();
        let mut starts: Vec<_> = waits.iter().map(|wait| wait.waiter.time).collect();
        starts.sort_unstable();
        waits.sort_by_key(|wait| wait.end);
        let (mut starts, mut signals) = (starts.into_iter().peekable(), Signals::default());
        let mut begin_waits = |signals: &mut Signals, until: u64| {
            signals.waiters += std::iter::from_fn(|| starts.next_if(|&start| start <= until)).count();
        };
        for wait in waits {
            while let Some(&release) = releases.next_if(|release| release.at.time <= wait.end) {
                begin_waits(&mut signals, release.at.time);
                signals.add(release, lock.kind);
            }
            begin_waits(&mut signals, wait.end);
            let signal = signals.end_wait(wait);
            self.set_waker(wait, signal);
        }
    }

    /// The thread that had this id at that time. One that has ended counts, since it can still own a lock.
    fn find_thread(&self, peer: Peer, times: Range<u64>) -> Peer {
        let candidates = self.threads_by_tid.get(&peer.tid).map_or(&[][..], Vec::as_slice);
        let begun = candidates.partition_point(|thread| self.trace.threads[thread].start() <= times.end);
        let is_in_process = |thread: &&u32| peer.pid.is_none_or(|pid| pid == self.info(**thread).pid);
        candidates[..begun].iter().rev().find(is_in_process).map_or(peer, |&thread| self.peer_of(thread))
    }

    fn releases_within(&self, wait: &LockWait, lock: &Lock) -> &[Release] {
        let key = (self.info(wait.waiter.thread).pid, lock.address);
        let all = self.releases.get(&key).map_or(&[][..], Vec::as_slice);
        let later = &all[all.partition_point(|release| release.at.time < wait.waiter.time)..];
        &later[..later.partition_point(|release| release.at.time <= wait.end)]
    }

    /// The end of the last gap in the waiter's process that begins before `time`.
    fn gap_end(&self, wait: &LockWait, time: u64) -> u64 {
        let gaps = self.gaps.get(&self.info(wait.waiter.thread).pid).map_or(&[][..], Vec::as_slice);
        gaps[..gaps.partition_point(|gap| gap.start < time)].last().map_or(0, |gap| gap.end)
    }

    fn has_gap(&self, wait: &LockWait, times: Range<u64>) -> bool {
        self.gap_end(wait, times.end) > times.start
    }

    /// Whether the first holder is in the waiter's process, and no release of its own is missing from the wait. Then it
    /// has held the lock up to its first release, whatever other threads have lost or other processes have done.
    fn is_owner_watched(&self, wait: &LockWait) -> bool {
        let Some(owner) = wait.owner.filter(|it| it.pid == Some(self.info(wait.waiter.thread).pid)) else {
            return false;
        };
        match owner.thread {
            Some(thread) => self.whole_since.get(&thread).is_none_or(|&since| since <= wait.waiter.time),
            None => !self.has_gap(wait, wait.waiter.time..wait.end),
        }
    }

    /// Who held a mutex or rwlock during a wait, in order. The time between them is that of waking up, or is not known.
    pub fn holds(&self, wait: &LockWait) -> Vec<Hold> {
        let Some(lock) = self.lock(wait).filter(|lock| lock.kind.is_held()) else { return Vec::new() };
        let (releases, mut start, mut holds) =
            (self.releases_within(wait, lock), wait.waiter.time, Vec::new());
        let watched_owner = wait.owner.filter(|_| self.is_owner_watched(wait));
        for (index, &Release { at, .. }) in releases.iter().enumerate() {
            let holder = self.peer_of(at.thread);
            if index > 0 || watched_owner != Some(holder) {
                // Another process may have held it in between, or a thread whose releases are lost.
                if lock.is_shared {
                    break;
                }
                start = start.max(self.gap_end(wait, at.time));
            }
            if start <= at.time {
                holds.push(Hold { holder, start, end: at.time, path: Some(at.path) });
            }
            start = at.time;
        }
        let never_got_it =
            matches!(wait.ending, WaitEnding::Unfinished | WaitEnding::Returned(WaitOutcome::TimedOut));
        if let Some(holder) = watched_owner.filter(|_| releases.is_empty() && never_got_it) {
            holds.push(Hold { holder, start, end: wait.end, path: None });
        }
        holds
    }
}
