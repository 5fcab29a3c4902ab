//! Holds what the kernel has reported of each thread, until that thread's calls have been read as far.
//!
//! Times here are nanoseconds since the start of the run.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tracer_rt::clock::Reading;

use super::{Action, Event, EventKind, SampledCode, Target, UnwoundSample};
use crate::trace::{FunctionId, ThreadInfo, UNKNOWN_FUNCTION, Wait};

/// Something that belongs among one thread's calls.
#[derive(Clone)]
pub struct ThreadEvent {
    pub time: Reading,
    pub kind: ThreadEventKind,
}

#[derive(Clone)]
pub enum ThreadEventKind {
    WaitEnded(OffCpu),
    Probe {
        id: FunctionId,
        sp: u64,
        action: Action,
    },
    Sample(UnwoundSample),
    /// Probe hits may be missing here.
    Gap,
}

/// The start of a time off the CPU.
#[derive(Clone, Debug)]
pub struct OffCpu {
    pub since: u64,
    pub why: Wait,
    /// Outermost first.
    pub kernel_stack: Arc<[FunctionId]>,
    /// The process and the thread that have woken it, and when.
    pub waker: Option<(u32, u32, u64)>,
}

impl ThreadEvent {
    /// How many entries and exits it stands for.
    pub fn events(&self) -> i64 {
        match &self.kind {
            ThreadEventKind::WaitEnded(wait) => 2 * wait.kernel_stack.len() as i64,
            ThreadEventKind::Probe { action: Action::Catch, .. }
            | ThreadEventKind::Sample(_)
            | ThreadEventKind::Gap => 0,
            ThreadEventKind::Probe { .. } => 1,
        }
    }

    fn is_gap(&self) -> bool {
        matches!(self.kind, ThreadEventKind::Gap)
    }
}

/// Gives the functions in the kernel's events their ids in the trace.
pub trait FunctionIds {
    fn kernel_function(&self, name: &Arc<str>) -> FunctionId;
    fn probe_target(&self, target: &Target) -> FunctionId;
    fn sampled_frames(&self, sample: UnwoundSample<SampledCode>, pid: u32, time: Reading) -> UnwoundSample;
}

/// A thread, up to its end or its `exec`: its id, and a number that tells apart the threads that have had that id.
pub type QueueId = (u32, u64);

#[derive(Default)]
struct Queue {
    thread: ThreadInfo,
    events: VecDeque<ThreadEvent>,
    waiting: Option<OffCpu>,
    ended: Option<Reading>,
    /// The reader of the thread's ring takes the events.
    has_ring: bool,
    /// Some of its events are in the trace.
    has_calls: bool,
}

impl Queue {
    fn end_wait(&mut self, time: Reading) {
        if let Some(wait) = self.waiting.take() {
            self.events.push_back(ThreadEvent { time, kind: ThreadEventKind::WaitEnded(wait) });
        }
    }

    fn end_thread(&mut self, time: Reading) {
        self.ended.get_or_insert(time);
        self.waiting = None;
    }
}

/// A thread that has run no hook, so that the kernel's events are all there is of it.
pub struct RinglessThread {
    pub queue: QueueId,
    pub info: ThreadInfo,
    pub ended: Option<u64>,
    /// Waiting is only kept within calls, so a thread that has no probe hit and no sample stays out of the trace.
    pub has_calls: bool,
}

pub struct ThreadQueues {
    queues: BTreeMap<QueueId, Queue>,
    next_number: u64,
    /// The events in all queues. Past `capacity`, the oldest are dropped.
    len: usize,
    capacity: usize,
    /// How many have been dropped, of the samples and of the others.
    pub dropped_samples: u64,
    pub dropped: u64,
}

impl ThreadQueues {
    pub fn new(capacity: usize) -> ThreadQueues {
        ThreadQueues {
            queues: BTreeMap::new(),
            next_number: 0,
            len: 0,
            capacity,
            dropped_samples: 0,
            dropped: 0,
        }
    }

    pub fn event_count(&self) -> usize {
        self.len
    }

    /// Of the threads with this id, the one that had not ended by `ticks`.
    fn queue_at(&mut self, pid: u32, tid: u32, ticks: u64) -> (QueueId, &mut Queue) {
        let is_it =
            |queue: &Queue| queue.thread.pid == pid && queue.ended.is_none_or(|end| ticks < end.ticks);
        let found = self.queues.range((tid, 0)..=(tid, u64::MAX)).find(|(_, queue)| is_it(queue));
        let id = found.map_or((tid, self.next_number), |(&id, _)| id);
        self.next_number += 1;
        let new = || Queue { thread: ThreadInfo { pid, tid, name: String::new() }, ..Queue::default() };
        (id, self.queues.entry(id).or_insert_with(new))
    }

    pub fn add(&mut self, Event { pid, tid, time, kind }: Event, ids: &impl FunctionIds) {
        let mut inherited_name = None;
        match kind {
            EventKind::Lost => return self.add_gap(time),
            EventKind::Woke(woken) => {
                let latest = self.queues.range_mut((woken, 0)..=(woken, u64::MAX)).next_back();
                if let Some(wait) =
                    latest.and_then(|(_, queue)| queue.waiting.as_mut()).filter(|it| it.why == Wait::Blocked)
                {
                    wait.waker.get_or_insert((pid, tid, time.ns));
                }
                return;
            }
            EventKind::Created(parent) => {
                let parent = self.queues.range((parent, 0)..=(parent, u64::MAX)).next_back();
                inherited_name = parent.map(|(_, queue)| queue.thread.name.clone());
            }
            EventKind::Exec(_) => {
                let threads = self.queues.values_mut().filter(|queue| queue.thread.pid == pid);
                threads.for_each(|queue| queue.end_thread(time));
            }
            _ => {}
        }
        let (_, queue) = self.queue_at(pid, tid, u64::MAX);
        let had = queue.events.len();
        match kind {
            EventKind::Lost | EventKind::Woke(_) => {}
            EventKind::Created(_) => queue.thread.name = inherited_name.unwrap_or_default(),
            EventKind::Renamed(name) | EventKind::Exec(name) => queue.thread.name = name,
            EventKind::Exit => queue.end_thread(time),
            EventKind::SwitchOut(why, names) => {
                let kernel_stack = names.iter().map(|name| ids.kernel_function(name)).collect();
                queue.waiting = Some(OffCpu { since: time.ns, why, kernel_stack, waker: None });
            }
            EventKind::SwitchIn => queue.end_wait(time),
            EventKind::Sample(sample) => {
                let kind = ThreadEventKind::Sample(ids.sampled_frames(sample, pid, time));
                queue.events.push_back(ThreadEvent { time, kind });
            }
            EventKind::Probe { target, sp, action } => {
                let id =
                    if let Action::Catch = action { UNKNOWN_FUNCTION } else { ids.probe_target(&target) };
                queue.events.push_back(ThreadEvent { time, kind: ThreadEventKind::Probe { id, sp, action } });
            }
        }
        self.len += queue.events.len() - had;
        if self.len > self.capacity {
            self.drop_oldest();
        }
    }

    fn add_gap(&mut self, time: Reading) {
        self.end_all_waits(time);
        for queue in self.queues.values_mut().filter(|queue| queue.ended.is_none()) {
            if !queue.events.back().is_some_and(ThreadEvent::is_gap) {
                queue.events.push_back(ThreadEvent { time, kind: ThreadEventKind::Gap });
                self.len += 1;
            }
        }
    }

    pub fn end_all_waits(&mut self, time: Reading) {
        for queue in self.queues.values_mut() {
            self.len += usize::from(queue.waiting.is_some());
            queue.end_wait(time);
        }
    }

    /// Forgets the oldest quarter of the events, as a flight recorder's rings would, and leaves gaps in their place.
    fn drop_oldest(&mut self) {
        let events = self.queues.values().flat_map(|queue| &queue.events);
        let mut ticks: Vec<_> = events.map(|event| event.time.ticks).collect();
        let (_, &mut limit, _) = ticks.select_nth_unstable(self.len - self.capacity * 3 / 4);
        self.queues.retain(|_, queue| {
            let old = queue.events.partition_point(|event| event.time.ticks <= limit);
            for event in queue.events.range(..old) {
                match event.kind {
                    ThreadEventKind::Gap => {}
                    ThreadEventKind::Sample(_) => self.dropped_samples += 1,
                    _ => self.dropped += 1,
                }
            }
            if old > 0 {
                queue.events.drain(..old - 1);
                queue.events[0].kind = ThreadEventKind::Gap;
            }
            queue.has_ring || queue.has_calls || queue.ended.is_none_or(|end| end.ticks > limit)
        });
        self.len = self.queues.values().map(|queue| queue.events.len()).sum();
        // Each thread keeps its gap, and very many of those must not have this run for every event.
        self.capacity = self.capacity.max(self.len + self.len / 4);
    }

    /// Hands the events of the thread that lives at `ticks` to the reader of its ring.
    pub fn claim(&mut self, pid: u32, tid: u32, ticks: u64) -> QueueId {
        let (id, queue) = self.queue_at(pid, tid, ticks);
        queue.has_ring = true;
        id
    }

    pub fn next_ticks(&self, id: QueueId) -> Option<u64> {
        Some(self.queues.get(&id)?.events.front()?.time.ticks)
    }

    /// The next event, unless it is after `ticks`.
    pub fn take(&mut self, id: QueueId, ticks: u64) -> Option<ThreadEvent> {
        let event = self.queues.get_mut(&id)?.events.pop_front_if(|next| next.time.ticks <= ticks)?;
        self.len -= 1;
        Some(event)
    }

    /// The wait that a thread was in at `time`, once its events up to then have been taken.
    pub fn wait_at(&self, id: QueueId, time: u64) -> Option<OffCpu> {
        let queue = self.queues.get(&id)?;
        let wait = match queue.events.front().map(|event| &event.kind) {
            None => queue.waiting.as_ref()?,
            Some(ThreadEventKind::WaitEnded(wait)) => wait,
            Some(_) => return None,
        };
        (wait.since < time).then(|| wait.clone())
    }

    /// Forgets a thread whose events have been taken, and returns when it ended if it has.
    pub fn release(&mut self, id: QueueId) -> Option<u64> {
        let queue = self.queues.remove(&id)?;
        self.len -= queue.events.len();
        queue.ended.map(|end| end.ns)
    }

    /// The threads that no ring has claimed, as they were at `ticks`.
    pub fn ringless_threads(&mut self, ticks: u64) -> Vec<RinglessThread> {
        let is_call = |event: &ThreadEvent| match event.kind {
            ThreadEventKind::Probe { id, .. } => id != UNKNOWN_FUNCTION,
            ThreadEventKind::Sample(_) => true,
            ThreadEventKind::WaitEnded(_) | ThreadEventKind::Gap => false,
        };
        let mut threads = Vec::new();
        for (&id, queue) in self.queues.iter_mut().filter(|(_, queue)| !queue.has_ring) {
            queue.has_calls |= queue.events.iter().take_while(|event| event.time.ticks <= ticks).any(is_call);
            let ended = queue.ended.filter(|end| end.ticks <= ticks).map(|end| end.ns);
            threads.push(RinglessThread {
                queue: id,
                info: queue.thread.clone(),
                ended,
                has_calls: queue.has_calls,
            });
        }
        threads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct NoFunctions;

    impl FunctionIds for NoFunctions {
        fn kernel_function(&self, _: &Arc<str>) -> FunctionId {
            unreachable!()
        }

        fn probe_target(&self, _: &Target) -> FunctionId {
            unreachable!()
        }

        fn sampled_frames(&self, _: UnwoundSample<SampledCode>, _: u32, _: Reading) -> UnwoundSample {
            unreachable!()
        }
    }

    fn add(queues: &mut ThreadQueues, time: u64, kind: EventKind) {
        queues.add(Event { pid: 1, tid: 2, time: Reading { ticks: time, ns: time }, kind }, &NoFunctions);
    }

    fn sleep(queues: &mut ThreadQueues, from: u64, to: u64) {
        add(queues, from, EventKind::SwitchOut(Wait::Blocked, Vec::new()));
        add(queues, to, EventKind::SwitchIn);
    }

    #[test]
    fn a_wait_is_one_event_and_can_be_seen_before_it_ends() {
        let mut queues = ThreadQueues::new(100);
        let id = queues.claim(1, 2, 0);
        let since = |queues: &ThreadQueues, time| queues.wait_at(id, time).map(|wait| wait.since);
        add(&mut queues, 10, EventKind::SwitchOut(Wait::Blocked, Vec::new()));
        assert_eq!((since(&queues, 5), since(&queues, 20), queues.event_count()), (None, Some(10), 0));
        add(&mut queues, 30, EventKind::SwitchIn);
        assert!(queues.take(id, 20).is_none() && since(&queues, 20) == Some(10));
        assert!(queues.take(id, 30).is_some() && since(&queues, 40).is_none());
    }

    #[test]
    fn a_thread_id_that_is_used_again_gets_a_queue_of_its_own() {
        let mut queues = ThreadQueues::new(100);
        sleep(&mut queues, 1, 2);
        add(&mut queues, 3, EventKind::Exit);
        sleep(&mut queues, 11, 12);
        let [first, second] = [0, 10].map(|ticks| queues.claim(1, 2, ticks));
        assert_eq!([first, second].map(|id| queues.next_ticks(id)), [Some(2), Some(12)]);
        assert_eq!([first, second].map(|id| queues.release(id)), [Some(3), None]);
    }

    #[test]
    fn events_past_the_capacity_are_counted_and_leave_a_gap() {
        let mut queues = ThreadQueues::new(100);
        (0..1000).for_each(|step| sleep(&mut queues, 2 * step, 2 * step + 1));
        let id = queues.claim(1, 2, 0);
        let kept: Vec<_> = std::iter::from_fn(|| queues.take(id, u64::MAX)).collect();
        assert!(kept.len() <= 100 && kept[0].is_gap());
        assert_eq!(queues.dropped + kept.len() as u64 - 1, 1000);
    }
}
