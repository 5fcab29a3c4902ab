//! Probes, context switches and samples, through `perf_event_open`.
//!
//! One inherited event follows the program's threads and processes. All events write to a ring for each CPU,
//! which a thread of ours empties into the [`queue`]. Another, the [`prober`], sets probes wherever code appears.

mod binding;
mod code;
pub mod kernel_symbols;
mod nested_ids;
mod patched;
mod perf;
mod prober;
mod queue;
pub mod records;
mod sampling;
mod specs;
mod uprobes;
pub mod wakeups;

use std::io::{self, PipeWriter};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use crossbeam::channel::{Sender, unbounded};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracer_rt::clock::Reading;
use tracer_rt::region::Region;

use crate::binary::Search;
use crate::kernel::{Event, EventKind, Notice, ObserverConfig, Tracee};
use crate::os::{self, System, monotonic_ns, process};
use crate::trace::Wait;
use kernel_symbols::KernelSymbols;
use nested_ids::NestedIds;
use perf::Rings;
use prober::Prober;
use queue::{EventQueue, Queued, Report};
use sampling::Sampler;
use wakeups::Tracepoint;

const SYSTEM: System = System { foreign: false };
/// How soon code gets its probes in a process that does not wait for them.
const RESCAN_NS: u64 = 5_000_000;

struct Shared {
    rings: Arc<Rings>,
    queue: Mutex<EventQueue>,
    notices: Mutex<Vec<Notice>>,
    stopping: AtomicBool,
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, EventQueue> {
        self.queue.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn notices(&self) -> MutexGuard<'_, Vec<Notice>> {
        self.notices.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

pub struct Observer {
    shared: Arc<Shared>,
    events: Vec<(i32, perf::Event)>,
    /// The reader wakes when this is closed.
    reader: Option<(PipeWriter, JoinHandle<()>)>,
    /// The prober's thread, and the channel on which it gets the ring file whose processes ask it for probes.
    prober: Option<(Sender<Region>, JoinHandle<()>)>,
    region: Option<Region>,
    holds_program: bool,
    sampler: Option<Sampler>,
    search: Search,
    nested_ids: Option<NestedIds>,
    /// `None` unless context switches are wanted and the tracepoint can be found.
    wakeups: Option<Tracepoint>,
}

fn task_attributes(config: &ObserverConfig) -> perf_event_attr {
    let mut attributes = perf::attributes(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY);
    attributes.set_task(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    if !config.probes.is_empty() || config.sample_hz.is_some() {
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_build_id(1);
    }
    attributes.set_context_switch(config.switches.into());
    attributes
}

fn kernel_stack_attributes() -> perf_event_attr {
    let mut attributes = perf::attributes(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CONTEXT_SWITCHES);
    attributes.sample_period = 1;
    attributes.sample_type |= u64::from(abi::PERF_SAMPLE_CALLCHAIN);
    attributes.set_exclude_kernel(0);
    attributes.set_exclude_callchain_user(1);
    attributes
}

/// Events take a descriptor for each thread and CPU. The traced program must have been started already, or it would
/// inherit the higher limit.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

impl Observer {
    /// The outer error is for a request that makes no sense. The inner one says why the system lets nothing be
    /// observed.
    pub fn new(config: &ObserverConfig, tracee: Tracee, search: &Search) -> Result<Result<Observer, String>> {
        if let Tracee::Process(pid) = tracee {
            process::check_is_process(pid)?;
            raise_descriptor_limit();
        }
        let wakeups = config.switches.then(Tracepoint::find).flatten();
        let is_busy = !config.probes.is_empty()
            || config.kernel_stacks
            || config.sample_hz.is_some()
            || wakeups.is_some();
        let rings = match Rings::new(if is_busy { 4 << 20 } else { 512 << 10 }) {
            Ok(rings) => Arc::new(rings),
            Err(error) => return Ok(Err(perf::refusal(&error, 2))),
        };
        let queue = Mutex::new(EventQueue::new(rings.clone(), config));
        let shared = Arc::new(Shared { rings, queue, notices: Mutex::default(), stopping: false.into() });
        let mut observer = Observer {
            shared,
            events: Vec::new(),
            reader: None,
            prober: None,
            region: None,
            holds_program: false,
            sampler: None,
            search: search.clone(),
            nested_ids: None,
            wakeups,
        };
        observer.start_reader().context("cannot start a thread")?;
        if let Tracee::Process(pid) = tracee {
            if let Err(why) = observer.follow(config, tracee) {
                return Ok(Err(why));
            }
            observer.describe_threads(pid, config.switches);
            observer.nested_ids =
                process::nested_id(pid).filter(|_| config.uses_nested_ids).map(|_| NestedIds::default());
        }
        if !config.probes.is_empty() {
            observer.start_prober(config, tracee, search)?;
        }
        Ok(Ok(observer))
    }

    /// Opens the events. With [`Tracee::NextExec`], the tracee must be the next program that this thread starts.
    pub fn follow(&mut self, config: &ObserverConfig, tracee: Tracee) -> Result<(), String> {
        let mut attributes = task_attributes(config);
        // This comes first, as what the system allows decides whether context switches are needed.
        if let Some(hz) = config.sample_hz {
            let needs_switches = self.start_sampling(hz, tracee)?;
            attributes.set_context_switch((config.switches || needs_switches).into());
        }
        self.open(attributes, tracee).map_err(|error| perf::refusal(&error, 2))?;
        if config.kernel_stacks {
            self.add_kernel_stacks(tracee);
        }
        self.add_wakeups(tracee);
        Ok(())
    }

    fn open(&mut self, mut attributes: perf_event_attr, tracee: Tracee) -> io::Result<()> {
        attributes.set_inherit(1);
        self.events.extend(match tracee {
            Tracee::Process(pid) => self.shared.rings.open_in_threads(attributes, pid)?,
            Tracee::NextExec(_) => {
                // The program inherits it from us, and switches it on with its `exec`.
                attributes.set_disabled(1);
                attributes.set_enable_on_exec(1);
                self.shared.rings.open(attributes, 0)?
            }
        });
        Ok(())
    }

    fn add_kernel_stacks(&mut self, tracee: Tracee) {
        let had = self.events.len();
        let opened = self.open(kernel_stack_attributes(), tracee).map_err(|error| perf::refusal(&error, 1));
        match opened.and_then(|()| KernelSymbols::read()) {
            Ok(symbols) => self.shared.queue().kernel_symbols = Some(symbols),
            Err(why) => {
                self.events.truncate(had);
                self.shared
                    .notices()
                    .push(Notice::Warning(format!("--kernel-stacks records nothing: {why}")));
            }
        }
    }

    /// They take a privilege that `--sched` does not, so without it they are simply not known.
    fn add_wakeups(&mut self, tracee: Tracee) {
        let (Some(tracepoint), had) = (self.wakeups, self.events.len()) else { return };
        // No record is read until the events are known, which tells their samples from others.
        let shared = self.shared.clone();
        let mut queue = shared.queue();
        if self.open(tracepoint.attributes(), tracee).is_ok() {
            queue.timers.wakeups =
                Some((tracepoint, self.events[had..].iter().map(|(_, event)| event.id()).collect()));
        }
    }

    /// The kernel only reports changes, so the names that threads have already and the waits that they are in are
    /// read from /proc.
    fn describe_threads(&self, pid: u32, with_waits: bool) {
        for tid in process::threads(pid) {
            let (mut queue, now) = (self.shared.queue(), monotonic_ns());
            let Some((name, state)) = process::status(pid, tid) else { continue };
            queue.insert(pid, tid, now, EventKind::Renamed(name));
            if with_waits && b"SDTt".contains(&state) {
                queue.insert(pid, tid, now, EventKind::SwitchOut(Wait::Blocked, Vec::new()));
            }
        }
    }

    fn start_reader(&mut self) -> io::Result<()> {
        let (shared, (alarm, waker)) = (self.shared.clone(), io::pipe()?);
        let read = move || {
            while !shared.stopping.load(SeqCst) {
                shared.rings.wait(&alarm, std::time::Duration::from_millis(100));
                shared.queue().advance();
            }
        };
        self.reader = Some((waker, std::thread::Builder::new().name("kernel reader".into()).spawn(read)?));
        Ok(())
    }

    fn start_prober(&mut self, config: &ObserverConfig, tracee: Tracee, search: &Search) -> Result<()> {
        let (shared, config, search) = (self.shared.clone(), config.clone(), search.clone());
        let (program, pid) = match tracee {
            Tracee::NextExec(program) => (program.to_owned(), None),
            Tracee::Process(pid) => (Default::default(), Some(pid)),
        };
        let ((report_ready, ready), (region_sender, region_receiver)) = (unbounded(), unbounded::<Region>());
        let work = move || {
            let tracee = pid.map_or(Tracee::NextExec(&program), Tracee::Process);
            let mut prober = match Prober::new(&shared, &config, tracee, search) {
                Ok(prober) => prober,
                Err(error) => return report_ready.send(Err(error)).unwrap_or(()),
            };
            let _ = report_ready.send(Ok(prober.lacks_shim && pid.is_none()));
            if let Ok(region) = region_receiver.recv() {
                while !shared.stopping.load(SeqCst) {
                    let probing = &region.header().probing;
                    probing.serve(&SYSTEM, RESCAN_NS, |was_asked| prober.update(was_asked));
                    if !probing.is_on() {
                        prober.warn(
                            "a process gave up waiting for its probes, so some hits may be missing".into(),
                        );
                        probing.announce(&SYSTEM, std::process::id());
                    }
                }
                region.header().probing.announce(&SYSTEM, 0);
            }
            prober.finish();
        };
        self.prober = Some((region_sender, std::thread::Builder::new().name("prober".into()).spawn(work)?));
        self.holds_program = ready.recv().unwrap_or_else(|_| Err(anyhow!("the probes could not be set")))?;
        // Being traced would take the privileges of a setuid program away.
        let is_plain =
            |program: &std::path::Path| program.metadata().is_ok_and(|status| status.mode() & 0o6000 == 0);
        os::hold_next_program(self.holds_program && matches!(tracee, Tracee::NextExec(it) if is_plain(it)));
        Ok(())
    }

    /// From now on, the processes of this run wait for their probes.
    ///
    /// # Safety
    /// The region must stay mapped until this has been dropped.
    pub unsafe fn join(&mut self, region: &Region) {
        self.region = Some(*region);
        if let Some((region_sender, _)) = &self.prober {
            region.header().probing.announce(&SYSTEM, std::process::id());
            let _ = region_sender.send(*region);
        }
    }

    /// Says that the program has been started.
    pub fn started(&self, pid: u32) {
        raise_descriptor_limit();
        if let Some(region) = self.region.as_ref().filter(|_| self.holds_program) {
            os::while_held(pid, || region.header().probing.ask(&SYSTEM));
        }
    }

    /// The events since the last call, in order, and the time up to which there are no others.
    pub fn take_events(&mut self) -> (Vec<Event>, Reading) {
        let mut queue = self.shared.queue();
        queue.advance();
        let ([old, _, now], queued) = (queue.clocks, queue.take());
        drop(queue);
        // A program that mostly waits has had little time to measure the clock's rate.
        self.region.inspect(|region| region.header().calibration.offer(old, now));
        let events = queued.into_iter().filter_map(|Queued { pid, tid, time, report }| {
            let kind = match (&mut self.sampler, report) {
                (Some(sampler), report) => sampler.take(pid, tid, report)?,
                (None, Report::Event(kind)) => kind,
                (None, _) => return None,
            };
            let mut event = Event { pid, tid, time, kind };
            if let Some(ids) = &mut self.nested_ids {
                ids.translate(&mut event);
            }
            Some(event)
        });
        (events.collect(), now)
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut *self.shared.notices());
        if let Some(sampler) = self.sampler.as_mut().filter(|_| self.shared.stopping.load(SeqCst)) {
            notices.extend(sampler.take_warnings().into_iter().map(Notice::Warning));
        }
        notices
    }

    /// The number of records other than samples that there was no room for. It is complete after [`Observer::stop`].
    pub fn lost(&self) -> u64 {
        let queue = self.shared.queue();
        // A ring tells how many records it has lost but not which. The events know that when they are closed.
        let so_far = if self.sampler.is_some() { 0 } else { queue.lost_by_kernel };
        queue.lost_here + so_far.max(self.shared.rings.lost.load(Relaxed))
    }

    pub fn lost_samples(&self) -> u64 {
        let (queue, Some(sampler)) = (self.shared.queue(), &self.sampler) else { return 0 };
        let so_far = queue.lost_by_kernel.saturating_sub(self.shared.rings.lost.load(Relaxed));
        queue.samples_lost_here + so_far.max(sampler.lost.load(Relaxed))
    }

    /// Whether events come with the ids of a nested PID namespace.
    pub fn uses_nested_ids(&self) -> bool {
        self.nested_ids.is_some()
    }

    /// `None` unless samples are being taken.
    pub fn sample_hz(&self) -> Option<u32> {
        self.sampler.as_ref().map(|sampler| sampler.hz)
    }

    /// Takes all probes and events away. What they have reported can still be taken.
    pub fn stop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        if let Some((region_sender, thread)) = self.prober.take() {
            self.region.inspect(|region| _ = region.header().probing.nudge(&SYSTEM));
            drop(region_sender);
            let _ = thread.join();
        }
        // No tick is hidden once the timers have stopped.
        let mut queue = self.shared.queue();
        queue.advance();
        queue.hidden_ticks.clear();
        drop(queue);
        self.events.clear();
        if let Some((waker, thread)) = self.reader.take() {
            drop(waker);
            let _ = thread.join();
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.stop();
    }
}
