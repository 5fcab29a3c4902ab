//! The records of all CPUs, as events in the order of time.
//!
//! A thread writes its records one after another, whichever CPUs it runs on. So if the clock is read before the
//! rings are, the records up to that time leave out none of their own threads' earlier ones.

use std::sync::Arc;

use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashMap;
use tracer_rt::clock::Reading;

use super::code::{Registers, Site};
use super::kernel_symbols::KernelSymbols;
use super::perf::Rings;
use crate::kernel::{Event, EventKind};
use crate::os::monotonic_ns;
use crate::text;
use crate::trace::Wait;

/// No more events than this wait for a collector that is stuck.
const MAX_EVENTS: usize = 1 << 20;
const SECOND: u64 = 1_000_000_000;

/// What calls for another look at a process's probes.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    ForkedFrom(u32),
    Executed,
    /// Code has been mapped, or the process may have ended.
    Other,
}

/// The sites at each address of a process.
pub type Sites = FxHashMap<u64, Vec<Site>>;

enum Body {
    Plain(EventKind),
    Forked {
        parent_pid: u32,
        parent_tid: u32,
    },
    Mapped,
    /// Innermost first. It comes just before the thread's switch.
    KernelStack(Vec<u64>),
    Hit {
        event: u64,
        registers: Registers,
    },
}

struct Record {
    pid: u32,
    tid: u32,
    ns: u64,
    body: Body,
}

pub struct Stream {
    rings: Arc<Rings>,
    bytes: Vec<u8>,
    /// Those that are newer than `now`.
    early: Vec<Record>,
    /// A second or two ago, less than a second ago, and when the rings were last read.
    pub clocks: [Reading; 3],
    pub events: Vec<Event>,
    /// By process. `None` if there are no probes.
    pub sites: Option<FxHashMap<u32, Sites>>,
    pub changes: Vec<(u32, Change)>,
    pub kernel_symbols: Option<KernelSymbols>,
    stacks: FxHashMap<u32, Vec<u64>>,
    /// Records that the kernel has said it had no room for, and that we had none for.
    pub lost_by_kernel: u64,
    pub lost_here: u64,
}

/// Both clocks at one moment: read again if the thread was interrupted between them.
fn read_clocks() -> Reading {
    let read = || {
        let (before, ns, after) = (tracer_rt::counter(), monotonic_ns(), tracer_rt::counter());
        let spread = after.wrapping_sub(before);
        (spread, Reading { ticks: before.wrapping_add(spread / 2), ns })
    };
    [read(), read(), read()].into_iter().min_by_key(|&(spread, _)| spread).unwrap_or_default().1
}

/// `words` follow the header. See `enum perf_event_type` in linux/perf_event.h.
fn parse(kind: u32, flags: u32, words: &[[u8; 8]]) -> Option<Record> {
    let word = |index: usize| words.get(index).map(|word| u64::from_ne_bytes(*word));
    let halves = |index: usize| {
        let (halves, _) = words.get(index)?.as_chunks();
        Some((u32::from_ne_bytes(halves[0]), u32::from_ne_bytes(halves[1])))
    };
    // A sample starts with its thread, time and event. Other records end with them.
    let identity = if kind == abi::PERF_RECORD_SAMPLE { 0 } else { words.len().checked_sub(3)? };
    let ((mut pid, mut tid), ns) = (halves(identity)?, word(identity + 1)?);
    let body = match kind {
        abi::PERF_RECORD_SAMPLE
            if flags & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_KERNEL =>
        {
            let chain = (4..words.len()).take(word(3)? as usize).filter_map(word);
            Body::KernelStack(chain.filter(|&address| address < abi::PERF_CONTEXT_MAX).collect())
        }
        abi::PERF_RECORD_SAMPLE if word(3)? == u64::from(abi::PERF_SAMPLE_REGS_ABI_64) => {
            Body::Hit { event: word(2)?, registers: Registers::from_sample(words.get(4..)?)? }
        }
        abi::PERF_RECORD_SWITCH if flags & abi::PERF_RECORD_MISC_SWITCH_OUT == 0 => {
            Body::Plain(EventKind::SwitchIn)
        }
        abi::PERF_RECORD_SWITCH => {
            let preempted = flags & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
            Body::Plain(EventKind::SwitchOut(
                if preempted { Wait::Preempted } else { Wait::Blocked },
                Vec::new(),
            ))
        }
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
            let (parent_pid, parent_tid);
            ((pid, parent_pid), (tid, parent_tid)) = (halves(0)?, halves(1)?);
            match kind {
                abi::PERF_RECORD_FORK => Body::Forked { parent_pid, parent_tid },
                _ => Body::Plain(EventKind::Exit),
            }
        }
        abi::PERF_RECORD_COMM => {
            (pid, tid) = halves(0)?;
            let name = text::decode_padded(words.get(1..identity)?.as_flattened());
            let executed = flags & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
            Body::Plain(if executed { EventKind::Exec(name) } else { EventKind::Renamed(name) })
        }
        abi::PERF_RECORD_MMAP => Body::Mapped,
        abi::PERF_RECORD_LOST | abi::PERF_RECORD_THROTTLE | abi::PERF_RECORD_UNTHROTTLE => {
            Body::Plain(EventKind::Lost)
        }
        _ => return None,
    };
    Some(Record { pid, tid, ns, body })
}

impl Stream {
    pub fn new(rings: Arc<Rings>, has_probes: bool) -> Stream {
        Stream {
            rings,
            bytes: Vec::new(),
            early: Vec::new(),
            clocks: [read_clocks(); 3],
            events: Vec::new(),
            sites: has_probes.then(FxHashMap::default),
            changes: Vec::new(),
            kernel_symbols: None,
            stacks: FxHashMap::default(),
            lost_by_kernel: 0,
            lost_here: 0,
        }
    }

    /// Adds something that no record tells.
    pub fn insert(&mut self, pid: u32, tid: u32, ns: u64, kind: EventKind) {
        self.early.push(Record { pid, tid, ns, body: Body::Plain(kind) });
    }

    /// Turns all records up to now into events.
    pub fn advance(&mut self) {
        let now = read_clocks();
        let [_, recent, _] = self.clocks;
        self.clocks =
            if now.ns - recent.ns > SECOND { [recent, now, now] } else { [self.clocks[0], recent, now] };
        let rings = self.rings.clone();
        for ring in &rings.each {
            let was_full = ring.drain(&mut self.bytes);
            self.parse_ring(was_full);
        }
        let mut records = std::mem::take(&mut self.early);
        records.sort_by_key(|record| record.ns);
        let due = records.partition_point(|record| record.ns <= now.ns);
        records.drain(..due).for_each(|record| self.interpret(record));
        self.early = records;
    }

    fn parse_ring(&mut self, was_full: bool) {
        let (mut words, mut last_hit) = (self.bytes.as_chunks::<8>().0, None);
        let first_new = self.early.len();
        while let Some(&[a, b, c, d, e, f, g, h]) = words.first() {
            let (kind, flags) = (u32::from_ne_bytes([a, b, c, d]), u16::from_ne_bytes([e, f]));
            let Some(([_, body @ ..], rest)) =
                words.split_at_checked(usize::from(u16::from_ne_bytes([g, h])) / 8)
            else {
                break;
            };
            words = rest;
            if let (abi::PERF_RECORD_LOST, [_, count, ..]) = (kind, body) {
                self.lost_by_kernel += u64::from_ne_bytes(*count);
            }
            let Some(record) = parse(kind, flags.into(), body) else { continue };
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
            self.early.push(record);
        }
        // The kernel only tells of a loss with the next record that fits, by when later events would be stored.
        if let Some(last) = self.early[first_new..].last().filter(|_| was_full) {
            self.insert(0, 0, last.ns, EventKind::Lost);
        }
    }

    fn interpret(&mut self, Record { pid, tid, ns, body }: Record) {
        let mut change = None;
        match body {
            Body::Mapped => change = Some(Change::Other),
            Body::KernelStack(stack) => _ = self.stacks.insert(tid, stack),
            Body::Forked { parent_pid, parent_tid } => {
                change = (pid != parent_pid).then_some(Change::ForkedFrom(parent_pid));
                self.emit(pid, tid, ns, EventKind::Created(parent_tid));
            }
            Body::Hit { registers, .. } => {
                let sites = self.sites.take();
                let here = sites.as_ref().and_then(|sites| sites.get(&pid)?.get(&registers.pc()));
                let hits = here.into_iter().flatten().filter_map(|site| site.hit(&registers));
                hits.for_each(|kind| self.emit(pid, tid, ns, kind));
                self.sites = sites;
            }
            Body::Plain(mut kind) => {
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
                    EventKind::Exit => change = Some(Change::Other),
                    EventKind::Lost => {
                        self.stacks.clear();
                        // Any process may have mapped code.
                        let pids = self.sites.iter().flat_map(FxHashMap::keys);
                        self.changes.extend(pids.map(|&pid| (pid, Change::Other)));
                    }
                    _ => {}
                }
                self.emit(pid, tid, ns, kind);
            }
        }
        if let (Some(change), Some(sites)) = (change, &mut self.sites) {
            if change != Change::Other {
                sites.remove(&pid);
            }
            self.changes.extend(Some((pid, change)).filter(|change| self.changes.last() != Some(change)));
        }
    }

    fn emit(&mut self, pid: u32, tid: u32, ns: u64, mut kind: EventKind) {
        if self.events.len() >= MAX_EVENTS
            && matches!(kind, EventKind::Probe { .. } | EventKind::SwitchOut(..) | EventKind::SwitchIn)
        {
            self.lost_here += 1;
            if matches!(self.events.last(), Some(Event { kind: EventKind::Lost, .. })) {
                return;
            }
            kind = EventKind::Lost;
        }
        let [old, _, now] = self.clocks;
        let ticks_ago = u128::from(now.ns - ns) * u128::from(now.ticks.wrapping_sub(old.ticks))
            / u128::from((now.ns - old.ns).max(1));
        self.events.push(Event {
            pid,
            tid,
            time: Reading { ticks: now.ticks.wrapping_sub(ticks_ago as u64), ns },
            kind,
        });
    }
}
