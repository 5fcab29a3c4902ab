//! Merges the records of all CPUs into one queue of events, in the order of time.
//!
//! A thread writes its records one after another, whichever CPUs it runs on. So if the clock is read before the
//! rings are, the records up to that time leave out none of their own threads' earlier ones.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_rt::clock::Reading;

use super::code::Site;
use super::kernel_symbols::KernelSymbols;
use super::perf::{LARGEST_RECORD, Rings};
use super::records::{self, Body, Record, Timers};
use super::sampling::hidden_ticks::HiddenTicks;
use super::sampling::{CodeMapping, RawSample};
use super::wakeups::LazySymbols;
use crate::kernel::{EventKind, ObserverConfig};
use crate::os::monotonic_ns;
use crate::trace::Wait;

/// No more events than this wait for a collector that is stuck.
const MAX_EVENTS: usize = 1 << 20;
/// The same for the stacks of samples.
const MAX_STACK_BYTES: usize = 512 << 20;
const SECOND: u64 = 1_000_000_000;

/// A reason to check which probes a process needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    ForkedFrom(u32),
    Executed,
    /// Code has been mapped, or the process may have ended.
    Other,
}

/// An event, or what the sampler makes one from.
pub enum Report {
    Event(EventKind),
    Sample(Box<RawSample>),
    Mapped(CodeMapping),
    ForkedFrom(u32),
}

pub struct Queued {
    pub pid: u32,
    pub tid: u32,
    pub time: Reading,
    pub report: Report,
}

/// The probe sites at each address of a process.
pub type Sites = FxHashMap<u64, Vec<Site>>;

pub struct EventQueue {
    rings: Arc<Rings>,
    /// The buffer that each ring in turn is copied to.
    bytes: Vec<u8>,
    /// Records from after the last reading of the clock. Earlier ones may still turn up on another CPU.
    pending: Vec<Record>,
    /// Readings of both clocks, for converting the kernel's times to ticks: one from a second or two ago, one
    /// from less than a second ago, and one from when the rings were last read.
    pub clocks: [Reading; 3],
    queued: Vec<Queued>,
    /// The size of the stacks among those.
    stack_bytes: usize,
    pub timers: Timers,
    /// The size of the largest record that a ring may be offered.
    pub largest_record: u64,
    /// One for each ring, if the kernel hides its own samples.
    pub hidden_ticks: Vec<HiddenTicks>,
    /// Whether context switches are events. If not, they only serve to find hidden ticks.
    reports_switches: bool,
    /// Each process's sites. `None` if there are no probes.
    pub sites: Option<FxHashMap<u32, Sites>>,
    /// The processes that the prober has yet to check.
    pub changes: Vec<(u32, Change)>,
    pub kernel_symbols: Option<KernelSymbols>,
    /// The same for judging wakeups. They are read when the first needs them.
    wakeup_symbols: LazySymbols,
    /// The kernel stack of each thread that is about to be switched out.
    stacks: FxHashMap<u32, Vec<u64>>,
    /// The number of records that found a ring full.
    pub lost_by_kernel: u64,
    /// The number of samples, and of other events, that found this queue full.
    pub samples_lost_here: u64,
    pub lost_here: u64,
}

/// Reads both clocks at one moment. Of three tries, it takes the one that was interrupted least.
fn read_clocks() -> Reading {
    let read = || {
        let (before, ns, after) = (tracer_rt::counter(), monotonic_ns(), tracer_rt::counter());
        let spread = after.wrapping_sub(before);
        (spread, Reading { ticks: before.wrapping_add(spread / 2), ns })
    };
    [read(), read(), read()].into_iter().min_by_key(|&(spread, _)| spread).unwrap_or_default().1
}

impl EventQueue {
    pub fn new(rings: Arc<Rings>, config: &ObserverConfig) -> EventQueue {
        EventQueue {
            rings,
            bytes: Vec::new(),
            pending: Vec::new(),
            clocks: [read_clocks(); 3],
            queued: Vec::new(),
            stack_bytes: 0,
            timers: Timers::default(),
            largest_record: LARGEST_RECORD,
            hidden_ticks: Vec::new(),
            reports_switches: config.switches,
            sites: (!config.probes.is_empty()).then(FxHashMap::default),
            changes: Vec::new(),
            kernel_symbols: None,
            wakeup_symbols: LazySymbols::new(|| KernelSymbols::read().ok()),
            stacks: FxHashMap::default(),
            lost_by_kernel: 0,
            samples_lost_here: 0,
            lost_here: 0,
        }
    }

    /// Adds an event for which the kernel has written no record.
    pub fn insert(&mut self, pid: u32, tid: u32, ns: u64, kind: EventKind) {
        self.pending.push(Record { pid, tid, ns, body: Body::Event(kind) });
    }

    pub fn take(&mut self) -> Vec<Queued> {
        self.stack_bytes = 0;
        std::mem::take(&mut self.queued)
    }

    /// Turns all records up to now into events.
    pub fn advance(&mut self) {
        let now = read_clocks();
        let [_, recent, _] = self.clocks;
        self.clocks =
            if now.ns - recent.ns > SECOND { [recent, now, now] } else { [self.clocks[0], recent, now] };
        let rings = self.rings.clone();
        for (index, ring) in rings.each.iter().enumerate() {
            let was_full = ring.drain(&mut self.bytes) < self.largest_record;
            let mut records = self.parse_ring(was_full);
            if let Some(ticks) = self.hidden_ticks.get_mut(index) {
                ticks.add_to(&mut records, now.ns);
            }
            self.pending.append(&mut records);
        }
        let mut records = std::mem::take(&mut self.pending);
        records.sort_by_key(|record| record.ns);
        let due = records.partition_point(|record| record.ns <= now.ns);
        records.drain(..due).for_each(|record| self.interpret(record));
        self.pending = records;
    }

    fn parse_ring(&mut self, was_full: bool) -> Vec<Record> {
        let (mut records, mut last_hit) = (Vec::new(), None);
        for record in records::parse(&self.bytes, &self.timers) {
            if let Body::Lost(count) = record.body {
                self.lost_by_kernel += count;
            }
            if let Body::Hit { event, registers } = &record.body {
                // A thread that has a breakpoint twice reports each hit twice in a row, from two events.
                let place = (record.tid, registers.pc());
                if last_hit
                    .is_some_and(|(last_place, last_event)| last_place == place && last_event != *event)
                {
                    continue;
                }
                last_hit = Some((place, *event));
            }
            records.push(record);
        }
        // The kernel only tells of a loss with the next record that fits, by when later events would be stored.
        if let Some(last) = records.last().filter(|_| was_full) {
            records.push(Record { pid: 0, tid: 0, ns: last.ns, body: Body::Event(EventKind::Lost) });
        }
        records
    }

    fn interpret(&mut self, Record { pid, tid, ns, body }: Record) {
        let mut change = None;
        match body {
            Body::Mmap(mapping) => {
                change = Some(Change::Other);
                self.push(pid, tid, ns, Report::Mapped(mapping));
            }
            Body::Sample(_) if self.stack_bytes > MAX_STACK_BYTES || self.queued.len() >= MAX_EVENTS => {
                self.samples_lost_here += 1;
            }
            Body::Sample(sample) => {
                self.stack_bytes += sample.stack.len();
                self.push(pid, tid, ns, Report::Sample(sample));
            }
            Body::Event(EventKind::SwitchIn | EventKind::SwitchOut(..)) if !self.reports_switches => {}
            Body::Lost(_) => {
                self.forget_after_loss();
                self.emit(pid, tid, ns, EventKind::Lost);
            }
            Body::KernelStack(stack) => _ = self.stacks.insert(tid, stack),
            Body::Wakeup(wakeup) => {
                if tid != wakeup.woken && wakeup.is_by_running_thread(&mut self.wakeup_symbols) {
                    self.emit(pid, tid, ns, EventKind::Woke(wakeup.woken));
                }
            }
            Body::Fork { parent_pid, parent_tid } => {
                if pid != parent_pid {
                    change = Some(Change::ForkedFrom(parent_pid));
                    self.push(pid, tid, ns, Report::ForkedFrom(parent_pid));
                }
                self.emit(pid, tid, ns, EventKind::Created(parent_tid));
            }
            Body::Hit { registers, .. } => {
                let sites = self.sites.take();
                let here = sites.as_ref().and_then(|sites| sites.get(&pid)?.get(&registers.pc()));
                let hits = here.into_iter().flatten().filter_map(|site| site.hit(&registers));
                hits.for_each(|kind| self.emit(pid, tid, ns, kind));
                self.sites = sites;
            }
            Body::Event(mut kind) => {
                match &mut kind {
                    EventKind::SwitchOut(why, names) => {
                        let stack =
                            self.stacks.remove(&tid).filter(|_| *why == Wait::Blocked).unwrap_or_default();
                        *names = stack
                            .iter()
                            .rev()
                            .filter_map(|&at| self.kernel_symbols.as_mut()?.caller(at))
                            .collect();
                    }
                    EventKind::Exec(_) => change = Some(Change::Executed),
                    EventKind::Exit => {
                        change = Some(Change::Other);
                        self.hidden_ticks.iter_mut().for_each(|ticks| ticks.forget_thread(tid));
                    }
                    EventKind::Lost => self.forget_after_loss(),
                    _ => {}
                }
                self.emit(pid, tid, ns, kind);
            }
        }
        if let (Some(change), Some(sites)) = (change, &mut self.sites) {
            if change != Change::Other {
                sites.remove(&pid);
            }
            if self.changes.last() != Some(&(pid, change)) {
                self.changes.push((pid, change));
            }
        }
    }

    /// The lost records may have been the switches that go with the stacks, or of any process mapping code.
    fn forget_after_loss(&mut self) {
        self.stacks.clear();
        let pids = self.sites.iter().flat_map(FxHashMap::keys);
        self.changes.extend(pids.map(|&pid| (pid, Change::Other)));
    }

    fn emit(&mut self, pid: u32, tid: u32, ns: u64, mut kind: EventKind) {
        if self.queued.len() >= MAX_EVENTS
            && matches!(
                kind,
                EventKind::Probe { .. } | EventKind::SwitchOut(..) | EventKind::SwitchIn | EventKind::Woke(_)
            )
        {
            self.lost_here += 1;
            if matches!(self.queued.last(), Some(Queued { report: Report::Event(EventKind::Lost), .. })) {
                return;
            }
            kind = EventKind::Lost;
        }
        self.push(pid, tid, ns, Report::Event(kind));
    }

    fn push(&mut self, pid: u32, tid: u32, ns: u64, report: Report) {
        let [old, _, now] = self.clocks;
        let ticks_ago = u128::from(now.ns - ns) * u128::from(now.ticks.wrapping_sub(old.ticks))
            / u128::from((now.ns - old.ns).max(1));
        let time = Reading { ticks: now.ticks.wrapping_sub(ticks_ago as u64), ns };
        self.queued.push(Queued { pid, tid, time, report });
    }
}
