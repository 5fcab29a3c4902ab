//! Runs the pipeline while the program runs. This thread schedules the jobs, and commits their batches.

mod finish;
mod status;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam::channel::{RecvTimeoutError, bounded};
use tracer_rt::collector::{Terms, job_chunks};

use super::blocks::JobOutput;
use super::committer::Committer;
use super::cursor::{CatchUp, Cursors};
use super::pipeline::{Pipeline, max_workers, with_pipeline};
use super::registry::Registry;
use super::scheduler::{Reach, RingToRead, Scheduler};
use super::trigger::Retention;
use super::worker::Worker;
use super::{Context, Rings, ringless};
use crate::binary::Search;
use crate::instrument::muting::Muter;
use crate::instrument::throttle::Policy;
use crate::kernel::{Listener, Observer};
use crate::trace::directory::Writer;
use crate::trace::{Outcome, Status, Trace};

/// A thread waits when this much of its ring is ready for the collector, and wakes it at an eighth of that.
const BACKLOG_BYTES: u64 = 16 << 20;
/// How often the rings of quiet threads and ended ones are read.
const TICK: Duration = Duration::from_millis(100);
/// How often rings are looked at while there is work, and no writer is sure to wake this thread.
const POLL: Duration = Duration::from_millis(2);
/// How often threads that call no hooks get the kernel's events, and after how many of those at the latest.
const KERNEL_SWEEP_EVERY: Duration = Duration::from_secs(1);
const KERNEL_SWEEP_EVENTS: usize = 1 << 15;

pub enum Mode {
    /// With `drops`, a thread that is too far ahead overwrites its latest events, and does not wait.
    Everything { drops: bool },
    /// The rings are left to wrap, and are read at the end.
    Flight,
    /// Everything is read, and little kept.
    Triggered { retention: Box<Retention>, drops: bool },
}

/// What is to be done when the sweep that is under way has read all rings.
struct SweepGoal {
    reach: Reach,
    until: CatchUp,
    /// The number of the readers' requests that it answers.
    checkpoint: Option<u64>,
    /// It is one of those that `--sync` or `--pipe` ask for.
    is_periodic: bool,
    /// Names of generated code that was freed before these ticks are of no use any more.
    forgets_jit_before: Option<u64>,
}

pub struct Collector<'a> {
    context: Arc<Context<'a>>,
    scheduler: Scheduler,
    committer: Committer<'a>,
    worker: Worker,
    /// `None` for a flight recorder.
    terms: Option<Terms>,
    pub muter: Option<Muter<'a>>,
    pub status: Status,
    /// See [`JobOutput::count`].
    ignored: i64,
    sweep: Option<SweepGoal>,
    /// How often the trace is brought up to the latest events, and whether it is then synced.
    period: Option<Duration>,
    syncs: bool,
    last_tick: Instant,
    last_periodic: Instant,
    last_full_sweep: Instant,
    unsaid_warnings: Vec<(Instant, String)>,
    say: &'a dyn Fn(&str),
}

impl<'a> Collector<'a> {
    /// Goes on from what `trace` has.
    pub fn new(
        rings: &'a Rings,
        trace: &Trace,
        writer: Writer,
        mode: Mode,
        search: &Search,
        throttle: Option<Policy>,
        say: &'a dyn Fn(&str),
    ) -> Self {
        let (geometry, shared) = (rings.region().geometry(), &rings.region().header().collector);
        let backlog_limit =
            ((BACKLOG_BYTES / geometry.chunk_bytes()) as u32).min(geometry.chunk_count).max(1);
        let terms = |drops| Some(Terms { pid: rings.own_pid(), drops, backlog_limit });
        let (terms, retention) = match mode {
            Mode::Everything { drops } => (terms(drops), None),
            Mode::Flight => (None, None),
            Mode::Triggered { retention, drops } => (terms(drops), Some(*retention)),
        };
        if let Some(terms) = terms {
            shared.announce(terms);
            if retention.is_none() {
                let answered = shared.checkpoint_wanted.fetch_add(1, SeqCst).wrapping_add(1);
                shared.checkpoint_made.store(answered, SeqCst);
            }
        }
        let registry = Registry::new(rings.region(), trace, search, throttle);
        if retention.is_some() {
            // A trigger must know each function's name before it sees a call.
            registry.finish_naming();
        }
        let context = Context::new(rings, trace, registry);
        Collector {
            worker: Worker::new(&context),
            context: Arc::new(context),
            scheduler: Scheduler::new(Cursors::new(trace)),
            terms,
            muter: None,
            status: Status {
                triggered: trace.status.triggered || retention.is_some(),
                ..trace.status.clone()
            },
            committer: Committer::new(rings, writer, retention, say),
            ignored: trace.status.ignored as i64,
            sweep: None,
            period: None,
            syncs: false,
            last_tick: Instant::now(),
            last_periodic: Instant::now(),
            last_full_sweep: Instant::now(),
            unsaid_warnings: Vec::new(),
            say,
        }
    }

    /// Keeps the trace up to date with idle threads too: durably with `sync`, and for a reader if `followed`.
    pub fn keep_current(&mut self, sync: Option<Duration>, followed: bool) {
        (self.period, self.syncs) = (sync.or(followed.then_some(2 * TICK)), sync.is_some());
    }

    /// Puts what `observer` sees among the calls. At most `capacity` of its events wait for that.
    pub fn observe(&mut self, observer: Observer, capacity: usize) {
        let context = Arc::get_mut(&mut self.context).expect("no worker runs");
        context.kernel = Some(Mutex::new(Listener::new(context.rings.region(), observer, capacity)));
        self.pass_on_notices(self.say);
    }

    /// Says that the program has been started.
    pub fn started(&mut self, pid: u32) {
        if let Some(kernel) = self.context.kernel() {
            kernel.observer.started(pid);
        }
        self.status.pid = Some(pid);
        self.store_status();
    }

    /// Collects until `done`, which is asked after each signal and at least every `patience`.
    pub fn run(&mut self, patience: Duration, mut done: impl FnMut() -> bool) {
        let (context, rings) = (self.context.clone(), self.context.rings);
        let shared = &rings.region().header().collector;
        let (stop, stopped) = bounded::<()>(0);
        // Reading a large binary's symbols can take longer than writers wait for a stuck collector.
        let show_progress = || {
            while stopped.recv_timeout(Duration::from_millis(300)) == Err(RecvTimeoutError::Timeout) {
                if context.registry.is_reading_a_binary() {
                    shared.beat();
                }
            }
        };
        std::thread::scope(|scope| {
            let _ = std::thread::Builder::new().name("heartbeat".into()).spawn_scoped(scope, show_progress);
            let _stop = stop;
            with_pipeline(&context, max_workers(), |pipeline| {
                loop {
                    // Whoever brings work or a signal from here on clears this, and so ends the sleep below.
                    shared.asleep.store(1, SeqCst);
                    if done() {
                        break;
                    }
                    self.submit_due_jobs(pipeline);
                    if pipeline.is_idle() && self.sweep.is_none() {
                        rings.system.sleep_on(&shared.asleep, 1, patience.min(self.time_to_sleep()));
                    }
                    shared.asleep.store(0, SeqCst);
                    self.take_batches(pipeline);
                }
                self.finish_jobs(pipeline);
            });
        });
    }

    /// The terms on which rings are drained, unless they are left to wrap.
    fn draining(&self) -> Option<Terms> {
        self.terms.filter(|_| self.committer.can_write())
    }

    /// How many sealed chunks make a ring worth a job.
    fn job_size(&self, terms: Terms) -> u32 {
        let region = self.context.rings.region();
        if region.header().collector.waiters.load(SeqCst) > 0 {
            return 1;
        }
        let limit = terms.ring_limit(region.geometry().chunk_count, region.pool().backlog());
        region.header().muting.wake_at(job_chunks(limit))
    }

    fn time_to_sleep(&self) -> Duration {
        let next_tick = TICK.saturating_sub(self.last_tick.elapsed());
        let Some(terms) = self.draining() else {
            let sampler = self.muter.as_ref().filter(|_| self.committer.can_write());
            return sampler.map_or(next_tick, |muter| muter.until_next_sample().min(next_tick));
        };
        // The first release's shim waits when the backlog of all rings together is large, and wakes nobody then.
        if self.context.rings.region().pool().backlog() >= terms.backlog_limit / 2 {
            return POLL;
        }
        self.period
            .map_or(next_tick, |period| period.saturating_sub(self.last_periodic.elapsed()).min(next_tick))
    }

    fn submit_due_jobs(&mut self, pipeline: &mut Pipeline) {
        let is_tick = self.sweep.is_none() && self.last_tick.elapsed() >= TICK;
        if is_tick {
            self.last_tick = Instant::now();
            self.note_who_is_alive();
            self.context.poll_kernel();
            self.pass_on_notices(self.say);
        }
        let Some(terms) = self.draining() else {
            // A sweep that a failed write has interrupted will never end.
            self.sweep = None;
            return self.sample();
        };
        let job_size = self.job_size(terms);
        let has_backlog = self.context.rings.region().pool().backlog() >= job_size;
        if self.sweep.is_none() {
            self.sweep_if_due(is_tick, has_backlog);
        }
        self.scheduler.submit_sweep(pipeline, &self.context);
        if has_backlog {
            self.scheduler.submit_backlog(job_size, pipeline, &self.context);
        }
    }

    fn sweep_if_due(&mut self, is_tick: bool, has_backlog: bool) {
        let shared = &self.context.rings.region().header().collector;
        let (wanted, made) = (shared.checkpoint_wanted.load(SeqCst), shared.checkpoint_made.load(SeqCst));
        let checkpoint = (made != 0 && wanted != made).then_some(wanted);
        let is_periodic = self.period.is_some_and(|period| self.last_periodic.elapsed() >= period);
        let forgets_jit_before = self.context.registry.forgettable_jit_history();
        let has_kernel_events = self.context.kernel().is_some_and(|kernel| {
            self.last_full_sweep.elapsed() > KERNEL_SWEEP_EVERY
                || kernel.queues.event_count() > KERNEL_SWEEP_EVENTS
        });
        // A trigger only forgets its oldest blocks after a sweep, and must not hold much more than it was given.
        let is_trigger_due = self
            .committer
            .retention
            .as_ref()
            .is_some_and(|retention| is_tick || (has_backlog && retention.has_new_blocks()));
        let wants_latest = checkpoint.is_some() || is_periodic || forgets_jit_before.is_some();
        if wants_latest || has_kernel_events || is_trigger_due {
            // A reader and a trigger both take the blocks as they are now, so those must have the waits that go on.
            let shows_all_waits = checkpoint.is_some() || self.committer.retention.is_some();
            let goal = self.begin_sweep(Reach::LatestEvents, shows_all_waits);
            self.sweep = Some(SweepGoal { checkpoint, is_periodic, forgets_jit_before, ..goal });
            self.last_full_sweep = Instant::now();
        } else if is_tick {
            self.sweep = Some(self.begin_sweep(Reach::SealedChunks, false));
        }
        if is_periodic {
            self.last_periodic = Instant::now();
        }
    }

    fn begin_sweep(&mut self, reach: Reach, shows_all_waits: bool) -> SweepGoal {
        let time = self.context.rings.now();
        let until = CatchUp { time, horizon: self.context.poll_kernel(), shows_all_waits };
        self.scheduler.begin_sweep(reach, until, &self.context);
        SweepGoal { reach, until, checkpoint: None, is_periodic: false, forgets_jit_before: None }
    }

    /// Commits the batches that are ready.
    fn take_batches(&mut self, pipeline: &mut Pipeline) {
        for batch in pipeline.receive(&mut self.worker, POLL) {
            let progress = batch.cursor.progress;
            let ring = self.scheduler.take_back(batch.cursor, batch.was_overtaken);
            self.store(batch.out);
            if batch.has_moved {
                self.committer.add_progress(progress);
            }
            self.committer.release(ring, progress);
            if let Some(muter) = &mut self.muter {
                muter.add_calls(&self.context.rings.region().pool().rings[ring], batch.muted_calls);
            }
        }
        self.commit();
        if let Some(gone) = self.scheduler.end_sweep()
            && let Some(goal) = self.sweep.take()
        {
            self.end_sweep(goal, &gone);
        }
    }

    /// Sees the jobs and the sweep that are under way to their end.
    fn finish_jobs(&mut self, pipeline: &mut Pipeline) {
        while !pipeline.is_idle() || (self.sweep.is_some() && self.committer.can_write()) {
            if self.committer.can_write() {
                self.scheduler.submit_sweep(pipeline, &self.context);
            }
            self.take_batches(pipeline);
        }
    }

    fn end_sweep(&mut self, goal: SweepGoal, gone: &[RingToRead]) {
        let (context, workspace) = (&*self.context, &mut self.worker.workspace);
        let states: Vec<_> = gone.iter().map(|ring| (ring.state.stream, Some(&ring.state))).collect();
        for (ring, progress) in gone.iter().zip(self.scheduler.cursors.finish(&states, context, workspace)) {
            self.committer.add_progress(progress);
            self.committer.release(ring.index, progress);
        }
        if goal.reach != Reach::SealedChunks {
            ringless::store(goal.until, goal.reach == Reach::End, context, workspace);
        }
        if goal.reach != Reach::SealedChunks || !gone.is_empty() {
            context.registry.add_crashes();
        }
        if let Some(ticks) = goal.forgets_jit_before {
            context.registry.with(|functions| functions.jit_names.forget_before(ticks));
        }
        self.commit();

        let (lost_before, is_triggered) =
            (self.status.lost_kernel_records, self.committer.retention.is_some());
        if is_triggered && goal.reach != Reach::SealedChunks {
            self.update_status();
            let has_crashed = matches!(self.status.outcome, Some(Outcome::Killed { .. }));
            let running = ringless::running_threads(&self.context);
            self.committer.retain(goal.until.time, running, has_crashed, &mut self.status);
        }
        if !is_triggered && (goal.is_periodic || goal.checkpoint.is_some()) {
            self.status.complete_until = goal.until.time;
        }
        let has_lost_more = self.context.kernel().is_some_and(|kernel| kernel.lost_records() > lost_before);
        if goal.is_periodic || goal.checkpoint.is_some() || has_lost_more {
            self.store_status();
        }
        if goal.is_periodic && self.syncs {
            self.committer.sync();
        }
        if let Some(request) = goal.checkpoint.filter(|_| self.committer.can_write()) {
            self.context.rings.region().header().collector.checkpoint_made.store(request, SeqCst);
        }
    }

    /// Shows the throttle the latest chunks of rings that are left to wrap.
    fn sample(&mut self) {
        if let Some(muter) = self.muter.as_mut().filter(|_| self.committer.can_write()) {
            muter.sample_if_due(|chunk| {
                (self.worker.sample(chunk, &self.context), self.worker.take_muted_calls())
            });
            self.commit();
        }
    }

    fn store(&mut self, out: JobOutput) {
        out.count(&mut self.status, &mut self.ignored);
        self.committer.add_records(out.records);
    }

    fn commit(&mut self) {
        let own = std::mem::take(&mut self.worker.workspace.out);
        self.store(own);
        let collected = self.context.registry.follow_jit_journal();
        self.committer.commit(self.context.registry.take_records());
        if let Some(ticket) = collected {
            self.context.rings.region().journal().state.collected.store(ticket, Relaxed);
        }
        self.committer.show_progress();
        // A function's muting is in the trace by now, so a reader will not take its unpaired events for jumps.
        if let Some(muter) = self.muter.as_mut().filter(|_| self.committer.can_write()) {
            muter.patch();
        }
    }
}
