//! Writes to the run's journal, if there is a run.

use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tracer_rt::Host;
use tracer_rt::jit::journal::{Cell, Kind, LIVE, Record, Writer};
use tracer_rt::pool::Owner;
use tracer_rt::region::{Region, Trouble};

use super::Function;
use crate::os::{self, System};
use crate::{cpu, process};

/// A ticket, and the time from which its record holds.
pub type Receipt = [u64; 2];
pub const UNPUBLISHED: Receipt = [u64::MAX, 0];

const WAIT_STEP_NS: u64 = 10_000_000;
const WAIT_STEPS: u32 = 300;

pub struct Publisher<'a>(Option<Run<'a>>);

struct Run<'a> {
    region: &'a Region,
    /// For the collector.
    waited_ns: core::cell::Cell<u64>,
}

impl Run<'_> {
    fn now(&self) -> u64 {
        if self.region.uses_system_clock() { os::monotonic_ns() } else { cpu::counter() }
    }

    fn append(&self, kind: Kind, addresses: Range<u64>, life: Range<u64>, payload: &[u8]) -> Option<u64> {
        let (pid, foreign) = (process::pid(), process::is_foreign());
        let record = Record { kind, pid, foreign, addresses, born: life.start, died: life.end };
        self.region.journal().append(&record, payload, self)
    }
}

impl Writer for Run<'_> {
    fn reserve(&self, cells: &[Cell]) -> bool {
        System.reserve(cells.as_ptr().addr(), size_of_val(cells))
    }

    fn let_collector_catch_up(&self) {
        let (collector, journal) = (&self.region.header().collector, self.region.journal());
        let (mut progress, mut idle_steps) = (collector.progress.load(SeqCst), 0);
        while let Some(terms) = collector.terms()
            && journal.is_far_behind(journal.state.collected.load(Relaxed))
        {
            collector.wake(&System);
            if terms.drops {
                return;
            }
            if idle_steps == WAIT_STEPS || is_gone(terms.pid) {
                collector.give_up(progress);
                return self.region.header().report(Trouble::CollectorLost);
            }
            let start = os::monotonic_ns();
            collector.waiters.fetch_add(1, SeqCst);
            System.wait(&collector.progress, progress, WAIT_STEP_NS);
            collector.waiters.fetch_sub(1, SeqCst);
            self.waited_ns.update(|waited| waited + (os::monotonic_ns() - start));
            let latest = collector.progress.load(SeqCst);
            (progress, idle_steps) = (latest, if latest == progress { idle_steps + 1 } else { 0 });
        }
    }

    fn check_on(&self, pid: u32) {
        if pid != process::pid() && is_gone(pid) {
            self.region.journal().end_process(pid, self.now(), self);
        }
    }
}

fn is_gone(pid: u32) -> bool {
    !System.is_foreign() && System.is_gone(Owner { pid, tid: pid })
}

impl<'a> Publisher<'a> {
    pub fn of(region: Option<&'a Region>) -> Publisher<'a> {
        Publisher(region.map(|region| Run { region, waited_ns: 0.into() }))
    }

    pub fn now(&self) -> u64 {
        self.0.as_ref().map_or(0, Run::now)
    }

    pub fn waited_ns(&self) -> u64 {
        self.0.as_ref().map_or(0, |run| run.waited_ns.get())
    }

    pub fn report(&self, trouble: Trouble) {
        self.0.as_ref().inspect(|run| run.region.header().report(trouble));
    }

    pub fn begin(&self, kind: Kind, addresses: Range<u64>, payload: &[u8]) -> Receipt {
        let born = self.now();
        let ticket = self.0.as_ref().and_then(|run| run.append(kind, addresses, born..LIVE, payload));
        ticket.map_or_else(|| (self.report(Trouble::JournalFull), UNPUBLISHED).1, |ticket| [ticket, born])
    }

    /// `name` is that of code. Readers have no use for the end of anything else.
    pub fn end(&self, receipt: Receipt, addresses: Range<u64>, name: Option<&[u8]>) {
        let (Some(run), [ticket, born]) = (self.0.as_ref().filter(|_| receipt != UNPUBLISHED), receipt)
        else {
            return;
        };
        let died = run.now();
        let soon_overwritten = run.region.journal().end(ticket, died);
        if let Some(name) = name.filter(|_| soon_overwritten || run.region.header().collector.is_announced())
        {
            run.append(Kind::Code, addresses, born..died, name);
        }
    }

    /// Says that a function had its name at one moment.
    pub fn name_at(&self, ticks: u64, function: &Function) {
        if let Some(run) = &self.0 {
            process::generation(run.region);
            run.append(Kind::Code, function.addresses.clone(), ticks..ticks + 1, function.name);
        }
    }

    pub fn end_earlier_process(&self) {
        if let Some(run) = self.0.as_ref().filter(|_| !process::is_foreign()) {
            run.region.journal().end_process(process::pid(), run.now(), run);
        }
    }
}
