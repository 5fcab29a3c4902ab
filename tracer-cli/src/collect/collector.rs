//! Moves chunks from the rings to the trace while the program runs.
//!
//! A chunk is given back only after its events have been written, so killing the collector loses nothing.

use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracer_rt::Host;
use tracer_rt::collector::Terms;

use super::muting::Muter;
use super::observing::Observing;
use super::trigger::Keeper;
use crate::binary::Search;
use crate::collect::{Drainer, RingState, Rings, Throttle};
use crate::kernel::Observer;
use crate::os;
use crate::trace::directory::Writer;
use crate::trace::{Outcome, Progress, Record, Status, Trace};

/// Writers wait when this much is ready for the collector, and wake it at an eighth of that.
const BACKLOG_BYTES: u64 = 16 << 20;
/// Chunks are written and given back in batches of about this much.
const BATCH_BYTES: u64 = 2 << 20;
/// How often quiet threads are looked after.
const TICK: Duration = Duration::from_millis(100);

pub enum Mode {
    Everything {
        drops: bool,
    },
    /// As `Everything`, for rings that are full already.
    Attached,
    /// The rings are left to wrap, and are read at the end.
    Flight,
    /// Everything is read, and little kept. The flag is `drops`.
    Triggered(Box<Keeper>, bool),
}

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    FullChunks,
    /// The chunks that threads are still writing to as well.
    LatestEvents,
    /// The same, and all rings are then closed.
    End,
}

pub struct Collector<'a> {
    rings: &'a Rings,
    drainer: Drainer<'a>,
    /// `None` after a write has failed.
    writer: Option<Writer>,
    mode: Mode,
    pub muter: Option<Muter<'a>>,
    pub status: Status,
    wake_at: u32,
    /// How often the trace is brought up to the latest events, and whether it is then synced.
    current_every: Option<(Duration, bool)>,
    observing: Observing,
    last_tick: Instant,
    last_current: Instant,
    /// Rings that have been read from, by their place, and how far.
    to_release: Vec<(usize, Progress)>,
    say: &'a dyn Fn(&str),
}

impl<'a> Collector<'a> {
    pub fn new(
        rings: &'a Rings,
        trace: &Trace,
        writer: Writer,
        mode: Mode,
        search: Search,
        throttle: Option<Throttle>,
        say: &'a dyn Fn(&str),
    ) -> Self {
        let geometry = rings.region().geometry();
        let usual = ((BACKLOG_BYTES / geometry.chunk_bytes()) as u32).min(geometry.chunk_count).max(1);
        let terms = |drops, backlog_limit| Some(Terms { pid: rings.own_pid(), drops, backlog_limit });
        let terms = match mode {
            Mode::Everything { drops } | Mode::Triggered(_, drops) => terms(drops, usual),
            Mode::Attached => terms(false, geometry.chunk_count),
            Mode::Flight => None,
        };
        terms.inspect(|terms| rings.region().header().collector.announce(*terms));
        Collector {
            rings,
            drainer: Drainer::new(rings, trace, search, throttle),
            writer: Some(writer),
            mode,
            muter: None,
            status: trace.status.clone(),
            wake_at: (usual / 8).max(1),
            current_every: None,
            observing: Observing::new(),
            last_tick: Instant::now(),
            last_current: Instant::now(),
            to_release: Vec::new(),
            say,
        }
    }

    /// Keeps the trace up to date with idle threads too: durably with `sync`, and for a reader if `followed`.
    pub fn keep_current(&mut self, sync: Option<Duration>, followed: bool) {
        self.current_every = sync.map(|interval| (interval, true)).or(followed.then_some((2 * TICK, false)));
    }

    /// Puts what `observer` sees among the calls. At most `capacity` of its events wait for that.
    pub fn observe(&mut self, observer: Observer, capacity: usize) {
        self.drainer.observe(observer, capacity);
        self.observing.tell(&mut self.drainer, &mut self.status, self.say);
    }

    pub fn observer(&mut self) -> Option<&mut Observer> {
        self.drainer.observer()
    }

    /// Call it when all rings have been read since `horizon`.
    fn catch_up(&mut self, horizon: (u64, u64)) {
        self.drainer.catch_up(horizon);
        self.settle();
        let lost = self.drainer.lost_records();
        if std::mem::replace(&mut self.status.lost_kernel_records, lost) < lost {
            self.store_status();
        }
    }

    /// Call it when all rings have been read for the last time.
    fn finish_observing(&mut self) {
        if self.observer().is_some() {
            self.status.lost_kernel_records = self.drainer.finish_observing();
            self.observing.tell(&mut self.drainer, &mut self.status, &|_| {});
            self.settle();
        }
    }

    fn is_draining(&self) -> bool {
        self.writer.is_some() && !matches!(self.mode, Mode::Flight)
    }

    /// Collects until `done`, which is asked after each signal and at least every `patience`.
    pub fn run(&mut self, patience: Duration, mut done: impl FnMut() -> bool) {
        let (rings, busy) = (self.rings, self.drainer.busy_flag());
        let shared = &rings.region().header().collector;
        let (stop, stopped) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            // Reading a large binary's symbols can take longer than writers wait for a stuck collector.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                while stopped.recv_timeout(Duration::from_millis(500)) == Err(mpsc::RecvTimeoutError::Timeout)
                {
                    busy.load(Relaxed).then(|| shared.beat());
                }
            });
            loop {
                shared.asleep.store(1, SeqCst);
                if done() {
                    break;
                }
                let wake_at = rings.region().header().patching.wake_at(self.wake_at);
                if !self.is_draining() || rings.region().pool().backlog() < wake_at {
                    let next = self
                        .current_every
                        .map_or(TICK, |(every, _)| every.saturating_sub(self.last_current.elapsed()));
                    let sampling = self.muter.as_ref().filter(|_| matches!(self.mode, Mode::Flight));
                    let next = sampling.map_or(next, Muter::until_next_sample);
                    rings.system.sleep_on(&shared.asleep, 1, patience.min(TICK).min(next));
                }
                shared.asleep.store(0, SeqCst);
                self.step();
            }
            drop(stop);
        });
    }

    fn step(&mut self) {
        let tick = self.last_tick.elapsed() >= TICK;
        if tick {
            self.last_tick = Instant::now();
            self.note_who_is_alive();
            self.drainer.listen();
            self.observing.tell(&mut self.drainer, &mut self.status, self.say);
        }
        let due = self.current_every.filter(|(every, _)| self.last_current.elapsed() >= *every);
        if due.is_some() {
            self.last_current = Instant::now();
        }
        if !self.is_draining() {
            let muter = self
                .muter
                .as_mut()
                .filter(|muter| self.writer.is_some() && muter.until_next_sample().is_zero());
            return muter.map(|muter| muter.sample(&mut self.drainer)).map_or((), |()| self.settle());
        }
        let now = self.rings.now();
        let forgettable = self.drainer.jit_names().forgettable_until();
        let latest = due.is_some() || forgettable.is_some() || matches!(self.mode, Mode::Triggered(..));
        let horizon = self.observing.horizon(&mut self.drainer, latest);
        self.round(if latest || horizon.is_some() { Reach::LatestEvents } else { Reach::FullChunks }, tick);
        forgettable.inspect(|&ticks| self.drainer.jit_names().forget_before(ticks));
        horizon.filter(|_| self.writer.is_some()).into_iter().for_each(|horizon| self.catch_up(horizon));
        if let Mode::Triggered(keeper, _) = &mut self.mode {
            let kept = keeper.advance(now, &self.drainer.running_threads(), false);
            self.write(kept);
        } else if due.is_some() {
            self.status.complete_until = now;
        }
        if let Some((_, sync)) = due {
            self.store_status();
            let synced = self.writer.as_ref().filter(|_| sync).map_or(Ok(()), Writer::sync);
            self.check(synced);
        }
    }

    /// So that the calls of a thread that hangs, and is then killed, last about as long as they did.
    fn note_who_is_alive(&self) {
        let (rings, now) = (self.rings, os::monotonic_ns());
        for ring in rings.region().pool().rings_in_use() {
            if rings.state(ring).is_some_and(|state| !rings.is_gone(ring, &state))
                && ring.exiting.load(Relaxed) == 0
            {
                ring.alive_at.fetch_max(now, Relaxed);
            }
        }
    }

    fn round(&mut self, reach: Reach, find_ended: bool) {
        let (rings, pool) = (self.rings, self.rings.region().pool());
        let batch = (BATCH_BYTES / rings.region().geometry().chunk_bytes()).min(self.wake_at.into()) as usize;
        let now = rings.now();
        let (mut ended, mut unwritten) = (Vec::<(usize, RingState)>::new(), 0);
        for (index, ring) in pool.rings_in_use().iter().enumerate() {
            let Some(state) = rings.state(ring) else { continue };
            let gone = state.ended
                || reach == Reach::End
                || (find_ended && rings.is_gone(ring, &state) && ring.end(state.owner));
            let whole = gone || reach != Reach::FullChunks;
            // Only what is there now: a thread that keeps writing must not hold up the others.
            let mut left = (ring.held.load(Relaxed) as usize).min(pool.chunks.len());
            let mut next = pool.front(ring).filter(|chunk| chunk.label.stream == state.stream);
            while let Some(chunk) =
                next.filter(|chunk| left > 0 && (whole || chunk.used.is_some()) && self.writer.is_some())
            {
                self.drainer.take(&chunk, !gone);
                self.muter.iter_mut().for_each(|muter| muter.listen(&mut self.drainer, ring));
                next = chunk.used.and_then(|_| pool.behind(&chunk));
                (left, unwritten) = (left - 1, unwritten + 1);
                let last = left == 0 || next.is_none_or(|next| !whole && next.used.is_none());
                if chunk.used.is_none() && !gone {
                    self.drainer.pass_time(state.stream, now);
                }
                if last || unwritten >= batch {
                    self.drainer.flush(state.stream, Some(&state));
                    self.to_release.extend(self.drainer.progress(state.stream).map(|far| (index, far)));
                }
                if unwritten >= batch {
                    unwritten = 0;
                    self.settle();
                }
            }
            ended.extend(gone.then_some((index, state)));
        }
        for &(index, RingState { stream, .. }) in &ended {
            let far = self.drainer.progress(stream).unwrap_or_default();
            self.to_release.push((index, Progress { stream, chunk: u64::MAX, ..far }));
        }
        self.drainer
            .finish(&ended.iter().map(|(_, state)| (state.stream, Some(state.clone()))).collect::<Vec<_>>());
        if !ended.is_empty() || reach != Reach::FullChunks {
            self.drainer.take_crashes();
        }
        self.settle();
    }

    /// Writes what has been read, and only then gives its chunks back.
    fn settle(&mut self) {
        let (mut records, commit) = (self.drainer.records(), self.drainer.commit());
        // Readers that have the rings only go as far as the last commit.
        let throttles = records.iter().any(|record| matches!(record, Record::Throttled(_)));
        match &mut self.mode {
            Mode::Triggered(keeper, _) => records = keeper.hold(records),
            _ => records.extend(commit),
        }
        records.extend(throttles.then(|| Record::Commit(Vec::new())));
        self.write(records);
        self.muter.iter_mut().filter(|_| self.writer.is_some()).for_each(Muter::patch);
        let (pool, shared) = (self.rings.region().pool(), &self.rings.region().header().collector);
        for (ring, far) in self.to_release.drain(..).filter(|_| self.writer.is_some()) {
            if pool.rings[ring].stream.load(Relaxed) == far.stream {
                pool.rings[ring].drained.fetch_max(far.events, Relaxed);
            }
            let pop = || pool.pop(ring, |label| label.stream == far.stream && label.sequence < far.chunk);
            let freed =
                std::iter::from_fn(pop).take(pool.chunks.len()).filter(|popped| pool.unpin(popped.index));
            freed.for_each(|popped| pool.give_back(popped.index));
        }
        self.rings.region().journal().state.collected.store(self.drainer.jit_names().collected(), Relaxed);
        if shared.beat() {
            self.rings.system.wake(&shared.progress);
        }
    }

    fn write(&mut self, records: Vec<Record>) {
        let written = self.writer.as_mut().map_or(Ok(()), |writer| writer.append(records));
        self.check(written);
    }

    fn check(&mut self, result: Result<()>) {
        if let Err(error) = result {
            (self.say)(&format!(
                "{error:#}. The program goes on, and only its latest events are kept from here."
            ));
            self.writer = None;
            self.rings.region().header().report(tracer_rt::region::Trouble::CollectorCannotWrite);
            self.let_go();
        }
    }

    fn let_go(&self) {
        let shared = &self.rings.region().header().collector;
        shared.withdraw();
        self.rings.system.wake(&shared.progress);
    }

    fn update_status(&mut self, at_end: bool) {
        self.rings.update(&mut self.status);
        self.drainer.update(&mut self.status, at_end);
        self.muter.iter().for_each(|muter| muter.update(&mut self.status));
    }

    pub fn store_status(&mut self) {
        self.update_status(false);
        if let Mode::Triggered(keeper, _) = &self.mode {
            self.status.skipped = keeper.skipped();
        }
        self.write(vec![Record::Status(self.status.clone())]);
    }

    /// Takes the latest events, and leaves the rings to their program.
    pub fn detach(mut self) {
        self.drainer.stop_observing();
        self.round(Reach::LatestEvents, true);
        self.finish_observing();
        self.let_go();
        self.store_status();
    }

    /// Takes all that is left, and removes the rings if all could be written.
    pub fn finish(mut self, trace: &Path) {
        self.muter.take().inspect(|muter| muter.update(&mut self.status));
        self.drainer.stop_observing();
        // Processes that outlive the recording have nowhere to write to.
        let (was_paused, running) = (self.rings.set_paused(true), self.rings.has_writers());
        if running {
            self.note_who_is_alive();
        }
        match (&self.mode, &mut self.writer) {
            (Mode::Flight, Some(writer)) => {
                let mut written = Ok(());
                self.drainer.drain_all(self.rings.survey(), |records| {
                    written = std::mem::replace(&mut written, Ok(())).and_then(|()| writer.append(records));
                });
                self.check(written);
            }
            _ => self.round(Reach::End, true),
        }
        self.finish_observing();
        self.let_go();
        if let Mode::Triggered(keeper, _) = &mut self.mode {
            let kept = keeper.advance(
                self.rings.now(),
                &self.drainer.running_threads(),
                matches!(self.status.outcome, Some(Outcome::Killed { .. })),
            );
            keeper.warnings().for_each(|warning| self.status.warn(warning));
            self.status.skipped = keeper.skipped();
            self.write(kept);
        }
        self.drainer.jit_names().warn(&mut self.status);
        self.update_status(true);
        self.write(vec![Record::Status(Status {
            finished: true,
            paused: was_paused,
            complete_until: 0,
            ..self.status.clone()
        })]);
        let synced = self
            .writer
            .as_ref()
            .filter(|_| matches!(self.current_every, Some((_, true))))
            .map_or(Ok(()), Writer::sync);
        self.check(synced);
        if self.writer.is_some() {
            self.rings.remove(trace);
        } else {
            self.rings.set_paused(was_paused);
        }
    }
}
