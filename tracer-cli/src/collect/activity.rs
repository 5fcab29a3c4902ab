//! Holds what the kernel has reported of each thread, until that thread's calls have been read as far.
//!
//! A thread whose ring is being read *follows* its queue. For one that has no ring, the queue is all there is.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use tracer_rt::clock::Reading;

use super::Drainer;
use super::catalog::Catalog;
use super::encoding::{Current, Encoding, Stream, Threads};
use crate::kernel::{Action, Event, EventKind, Notice, Observer};
use crate::stacks::{Observed, Rebuilder, What};
use crate::trace::{FunctionId, ThreadInfo, UNKNOWN_FUNCTION, Wait};

/// A wait that goes on is stored once it has lasted this long, and then each time that it has grown by a quarter.
const LONG_WAIT_NS: u64 = 1_000_000_000;

/// A thread, up to its end or its `exec`. The number tells apart the threads that have had one id.
pub type LifeId = (u32, u64);

#[derive(Default)]
struct Life {
    info: ThreadInfo,
    queue: VecDeque<Observed>,
    asleep: Option<Sleep>,
    /// In ticks, and since the start of the run.
    end: Option<(u64, u64)>,
    is_followed: bool,
    /// Its calls so far, while it has no ring.
    alone: Option<Stream>,
}

struct Sleep {
    start: u64,
    stored_until: u64,
    why: Wait,
    kernel: Rc<[FunctionId]>,
}

pub struct Activity {
    observer: Observer,
    lives: BTreeMap<LifeId, Life>,
    next_life: u64,
    queued: usize,
    /// Past this many, the oldest are dropped.
    capacity: usize,
    dropped: u64,
    /// All that happened before this has been queued.
    horizon: (u64, u64),
    /// A thread without a ring has new blocks.
    uncommitted: bool,
}

impl Life {
    fn store_sleep(&mut self, (ticks, time): (u64, u64)) -> usize {
        let Some(sleep) = &mut self.asleep else { return 0 };
        let (since, kernel) = (std::mem::replace(&mut sleep.stored_until, time), sleep.kernel.clone());
        self.queue.push_back(Observed { ticks, time, what: What::Waited { since, why: sleep.why, kernel } });
        1
    }
}

impl Activity {
    /// Of the lives with this id, the one that had not ended by `ticks`.
    fn life(&mut self, pid: u32, tid: u32, ticks: u64) -> (LifeId, &mut Life) {
        let mut known = self.lives.range((tid, 0)..=(tid, u64::MAX));
        let found =
            known.find(|(_, life)| life.info.pid == pid && life.end.is_none_or(|(end, _)| ticks < end));
        let id = found.map_or((tid, self.next_life), |(&id, _)| id);
        self.next_life += 1;
        let new = || Life { info: ThreadInfo { pid, tid, name: String::new() }, ..Life::default() };
        (id, self.lives.entry(id).or_insert_with(new))
    }

    fn add(&mut self, event: Event, now: (u64, u64), catalog: &mut Catalog) {
        let (Event { pid, tid, kind, .. }, (ticks, time)) = (event, now);
        let mut inherited_name = None;
        match kind {
            EventKind::Lost => return self.add_gap(now),
            EventKind::Created(parent) => {
                let parent = self.lives.range((parent, 0)..=(parent, u64::MAX)).next_back();
                inherited_name = parent.map(|(_, life)| life.info.name.clone());
            }
            EventKind::Exec(_) => {
                let threads = self.lives.values_mut().filter(|life| life.info.pid == pid);
                threads.for_each(|life| (life.end, life.asleep) = (life.end.or(Some(now)), None));
            }
            _ => {}
        }
        let (_, life) = self.life(pid, tid, u64::MAX);
        let had = life.queue.len();
        match kind {
            EventKind::Lost => {}
            EventKind::Created(_) => life.info.name = inherited_name.unwrap_or_default(),
            EventKind::Renamed(name) | EventKind::Exec(name) => life.info.name = name,
            EventKind::Exit => (life.end, life.asleep) = (Some(now), None),
            EventKind::SwitchOut(why, kernel) => {
                let kernel = kernel.iter().map(|name| catalog.kernel_function(name)).collect();
                life.asleep = Some(Sleep { start: time, stored_until: time, why, kernel });
            }
            EventKind::SwitchIn => {
                life.store_sleep(now);
                life.asleep = None;
            }
            EventKind::Probe { target, sp, action } => {
                let is_shown = !matches!(action, Action::Catch);
                let id = if is_shown { catalog.probe_target(&target) } else { UNKNOWN_FUNCTION };
                let what = What::Probe { id, sp, action };
                life.queue.push_back(Observed { ticks, time, what });
            }
        }
        self.queued += life.queue.len() - had;
    }

    fn add_gap(&mut self, (ticks, time): (u64, u64)) {
        for life in self.lives.values_mut().filter(|life| life.end.is_none()) {
            self.queued += life.store_sleep((ticks, time));
            life.asleep = None;
            if !matches!(life.queue.back(), Some(Observed { what: What::Gap, .. })) {
                life.queue.push_back(Observed { ticks, time, what: What::Gap });
                self.queued += 1;
            }
        }
    }

    /// Forgets about the oldest quarter, as a flight recorder's rings would.
    fn make_room(&mut self) {
        let mut all: Vec<_> = self.lives.values().flat_map(|life| &life.queue).map(|it| it.ticks).collect();
        let (_, &mut limit, _) = all.select_nth_unstable(self.queued - self.capacity * 3 / 4);
        self.lives.retain(|_, life| {
            let old = life.queue.partition_point(|observed| observed.ticks <= limit);
            self.dropped += life.queue.range(..old).filter(|it| !matches!(it.what, What::Gap)).count() as u64;
            life.queue.drain(..old.saturating_sub(1));
            life.queue.iter_mut().take(old.min(1)).for_each(|last| last.what = What::Gap);
            life.is_followed || life.alone.is_some() || life.end.is_none_or(|(end, _)| end > limit)
        });
        self.queued = self.lives.values().map(|life| life.queue.len()).sum();
    }

    pub(super) fn next_at(&self, life: LifeId) -> Option<u64> {
        Some(self.lives.get(&life)?.queue.front()?.ticks)
    }

    pub(super) fn take(&mut self, life: LifeId, ticks: u64) -> Option<Observed> {
        let observed = self.lives.get_mut(&life)?.queue.pop_front_if(|next| next.ticks <= ticks)?;
        self.queued -= 1;
        Some(observed)
    }

    /// Gives a ring's thread its queue, and returns the calls that it has made without a ring.
    pub(super) fn follow(&mut self, current: &mut Current, ticks: u64) -> Option<Rebuilder> {
        let (id, life) = self.life(current.info.pid, current.info.tid, ticks);
        let alone = life.alone.take().and_then(|alone| Some((alone.rebuilder, alone.current?)));
        life.is_followed = true;
        current.life = Some(id);
        let (rebuilder, earlier) = alone?;
        *current = Current { info: current.info.clone(), stored: false, ..earlier };
        Some(rebuilder)
    }

    /// Forgets a thread whose queue has been read, and returns when it ended if it has.
    fn release(&mut self, life: LifeId) -> Option<u64> {
        let life = self.lives.remove(&life)?;
        self.queued -= life.queue.len();
        life.end.map(|(_, time)| time)
    }

    /// A reader that has the rings too only goes as far as the last commit.
    pub(super) fn needs_commit(&mut self) -> bool {
        std::mem::take(&mut self.uncommitted)
    }

    pub(super) fn threads_alone(&self) -> impl Iterator<Item = u32> {
        self.lives.values().filter_map(|life| Some(life.alone.as_ref()?.current.as_ref()?.id))
    }
}

impl Drainer<'_> {
    /// From now on, what `observer` sees is put among the calls. At most `capacity` events wait for that.
    pub fn observe(&mut self, mut observer: Observer, capacity: usize) {
        // SAFETY: the rings outlive this drainer, and so the observer.
        unsafe { observer.join(self.rings.region()) };
        let (lives, horizon) = (BTreeMap::new(), (0, 0));
        self.threads.activity = Some(Activity {
            observer,
            lives,
            next_life: 0,
            queued: 0,
            capacity,
            dropped: 0,
            horizon,
            uncommitted: false,
        });
    }

    pub fn observer(&mut self) -> Option<&mut Observer> {
        self.threads.activity.as_mut().map(|activity| &mut activity.observer)
    }

    /// Queues all that the kernel has seen so far. Call it after slots have been copied, and before they are read.
    pub fn listen(&mut self) {
        let Some(activity) = &mut self.threads.activity else { return };
        let region = self.rings.region();
        let moment = |Reading { ticks, ns }| {
            (
                if region.uses_system_clock() { ns } else { ticks },
                ns.saturating_sub(region.preface().start_ns),
            )
        };
        let (events, horizon) = activity.observer.take_events();
        self.threads.sieve.iter_mut().for_each(|sieve| sieve.learn(&mut self.catalog));
        activity.horizon = moment(horizon);
        let is_early = |event: &Event| {
            event.time.ns < region.preface().start_ns && matches!(event.kind, EventKind::Probe { .. })
        };
        for event in events.into_iter().filter(|event| !is_early(event)) {
            let now = moment(event.time);
            activity.add(event, now, &mut self.catalog);
        }
        self.threads.sieve.iter_mut().for_each(|sieve| sieve.learn_observed(&mut self.catalog));
        if activity.queued > activity.capacity {
            activity.make_room();
        }
    }

    /// How many events wait for their threads' calls.
    pub fn queued(&self) -> usize {
        self.threads.activity.as_ref().map_or(0, |activity| activity.queued)
    }

    /// The moment up to which [`Drainer::catch_up`] may go, once all rings have been read from here on.
    pub fn horizon(&mut self) -> Option<(u64, u64)> {
        self.listen();
        self.threads.activity.as_ref().map(|activity| activity.horizon)
    }

    /// Stores what has happened in threads since their last hooks, and in threads that have none.
    pub fn catch_up(&mut self, horizon: (u64, u64)) {
        let Some(activity) = &mut self.threads.activity else { return };
        for life in activity.lives.values_mut() {
            let is_long = |sleep: &Sleep| {
                let stored = sleep.stored_until - sleep.start;
                horizon.1.saturating_sub(sleep.stored_until) >= LONG_WAIT_NS.max(stored / 4)
            };
            if life.asleep.as_ref().is_some_and(is_long) {
                activity.queued += life.store_sleep(horizon);
            }
        }
        let mut caught_up = Vec::new();
        for (&id, stream) in &mut self.streams {
            let life = stream.current.as_ref().and_then(|current| current.life);
            if life.and_then(|life| self.threads.activity.as_ref()?.next_at(life)).is_some() {
                stream.encode(&mut self.threads, |calls, out| calls.observe_until(horizon.0, u64::MAX, out));
                stream.progress.time = stream.rebuilder.time();
                self.moved.insert(id, stream.progress);
                caught_up.push(id);
            }
        }
        caught_up.into_iter().for_each(|id| self.flush(id, None));
        self.store_threads_alone(horizon, false);
    }

    /// If this is `the_end`, all their calls are ended.
    fn store_threads_alone(&mut self, (ticks, time): (u64, u64), the_end: bool) {
        let Some(activity) = &self.threads.activity else { return };
        let ended_by = |life: &Life| life.end.filter(|&(end, _)| end <= ticks).map(|(_, time)| time);
        let is_due = |life: &Life| the_end || ended_by(life).is_some() || !life.queue.is_empty();
        let due = activity.lives.iter().filter(|(_, life)| !life.is_followed && is_due(life));
        for id in due.map(|(&id, _)| id).collect::<Vec<_>>() {
            let Some(life) = self.threads.life(id) else { continue };
            let (end, info) = (ended_by(life).or(the_end.then_some(time)), life.info.clone());
            let mut due = life.queue.iter().take_while(|observed| observed.ticks <= ticks);
            let has_calls =
                due.any(|observed| matches!(observed.what, What::Probe { id, .. } if id != UNKNOWN_FUNCTION));
            let mut alone = life.alone.take();
            if alone.is_none() && has_calls {
                let current =
                    Current { life: Some(id), ..Current::new(self.threads.new_id(), info.clone(), 0) };
                alone = Some(Stream {
                    rebuilder: Rebuilder::without_ring(),
                    current: Some(current),
                    ..Stream::default()
                });
            }
            if let Some(stream) = &mut alone {
                stream.rebuilder.lacks_callers =
                    self.has_gaps || self.rings.region().header().may_lack_rings();
                stream.encode(&mut self.threads, |calls, out| {
                    calls.observe_until(ticks, u64::MAX, out);
                    end.inspect(|&end| calls.finish(end, out));
                });
                if let Some(current) = &mut stream.current {
                    current.stored &= current.info == info;
                    current.info = info;
                    self.threads.flush(current);
                }
            }
            let Some(activity) = &mut self.threads.activity else { continue };
            activity.uncommitted |= alone.is_some();
            // Waiting is only kept within calls.
            while activity.take(id, ticks).is_some() {}
            match end {
                Some(_) => _ = activity.release(id),
                None => activity.lives.entry(id).or_default().alone = alone,
            }
        }
    }

    /// Takes the probes away, and ends the waits that are going on.
    pub fn stop_observing(&mut self) {
        self.observer().map(Observer::stop);
        self.listen();
        let Some(activity) = &mut self.threads.activity else { return };
        for life in activity.lives.values_mut() {
            activity.queued += life.store_sleep(activity.horizon);
            life.asleep = None;
        }
    }

    /// Stores the rest, once all rings have been read. Returns the number of the kernel's records that are missing.
    pub fn finish_observing(&mut self) -> u64 {
        let Some(horizon) = self.threads.activity.as_ref().map(|activity| activity.horizon) else { return 0 };
        self.catch_up(horizon);
        self.store_threads_alone(horizon, true);
        self.lost_records()
    }

    pub fn lost_records(&self) -> u64 {
        self.threads.activity.as_ref().map_or(0, |activity| activity.dropped + activity.observer.lost())
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        self.observer().map(Observer::take_notices).unwrap_or_default()
    }
}

impl Threads {
    pub(super) fn new_id(&mut self) -> u32 {
        let id = self.next_id;
        self.next_id = id.wrapping_add(1);
        id
    }

    fn life(&mut self, id: LifeId) -> Option<&mut Life> {
        self.activity.as_mut()?.lives.get_mut(&id)
    }
}

impl Encoding<'_> {
    /// Stops following the thread, and returns when it ended if the kernel has told.
    pub(super) fn leave_thread(&mut self) -> Option<u64> {
        self.threads.activity.as_mut()?.release(self.current.life.take()?)
    }
}
