//! Gives the functions of all rings their ids, and the trace their records.
//!
//! Workers keep what they learn here in their own caches, so the lock is taken for the first call of a function and
//! seldom after that. Records leave through a channel while the lock is held. So the committer needs no lock, and
//! always has a function's record before a block that uses its id.

mod functions;
mod namer;
mod observed;
mod verdicts;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use crossbeam::channel::{Receiver, Sender, unbounded};
use tracer_rt::log::{Kind, Log};
use tracer_rt::region::Region;

pub use functions::Functions;
pub use verdicts::Verdicts;

use super::filter::RecordFilter;
use crate::binary::Search;
use crate::instrument::budget::Budget;
use crate::instrument::throttle::Policy;
use crate::text;
use crate::trace::{Record, Status, Trace};
use namer::Namer;

pub struct Registry<'a> {
    region: &'a Region,
    functions: Mutex<Functions<'a>>,
    records: (Sender<Record>, Receiver<Record>),
    /// How many functions the verdicts cover and how many they have muted, to be read without the lock.
    judged: AtomicUsize,
    mutings: AtomicUsize,
    is_reading_a_binary: Arc<AtomicBool>,
    has_budget: bool,
}

impl<'a> Registry<'a> {
    /// Goes on from what `trace` has.
    pub fn new(region: &'a Region, trace: &Trace, search: &Search, throttle: Option<Policy>) -> Registry<'a> {
        let (records, is_reading_a_binary) = (unbounded(), Arc::default());
        let verdicts = Verdicts::new(trace, region.log(), throttle);
        let has_budget = verdicts.as_ref().is_some_and(|verdicts| verdicts.budget.is_some());
        // Patterns must be tried on a function before its first call can pass.
        let needs_names = verdicts.as_ref().is_some_and(Verdicts::has_patterns);
        let namer = if needs_names { None } else { Namer::start(search.clone(), records.0.clone()) };
        let mut functions = Functions::new(region, trace, search.clone(), Arc::clone(&is_reading_a_binary));
        (functions.verdicts, functions.namer) = (verdicts, namer);
        let (judged, mutings) = Default::default();
        let registry = Registry {
            region,
            functions: functions.into(),
            records,
            judged,
            mutings,
            is_reading_a_binary,
            has_budget,
        };
        registry.with(|_| ());
        registry
    }

    /// Runs `action` under the lock, and publishes what it has added.
    pub fn with<T>(&self, action: impl FnOnce(&mut Functions<'a>) -> T) -> T {
        let functions = &mut *self.functions.lock().unwrap();
        let result = action(functions);
        if let Some(verdicts) = &mut functions.verdicts {
            verdicts.judge(&mut functions.records);
            self.judged.store(verdicts.function_count(), Release);
            self.mutings.store(verdicts.muted().len(), Release);
        }
        for record in functions.records.drain(..) {
            self.records.0.send(record).expect("the receiver is ours");
        }
        // A name replaces the record without one, so it must come after that.
        functions.request_names();
        result
    }

    /// The records that have been made since the last call.
    pub fn take_records(&self) -> Vec<Record> {
        self.records.1.try_iter().collect()
    }

    /// Waits for the names that have been asked for. From here on, a function is named as soon as it is met.
    pub fn finish_naming(&self) {
        if let Some(namer) = self.with(|functions| functions.namer.take()) {
            namer.finish();
        }
    }

    /// That can take long, and is progress all the same.
    pub fn is_reading_a_binary(&self) -> bool {
        self.is_reading_a_binary.load(Relaxed)
    }

    /// A filter for one worker, unless every event is kept.
    pub fn new_filter(&self) -> Option<RecordFilter> {
        self.with(|functions| functions.verdicts.as_ref().map(RecordFilter::new))
    }

    pub fn judged(&self) -> usize {
        self.judged.load(Acquire)
    }

    pub fn mutings(&self) -> usize {
        self.mutings.load(Acquire)
    }

    pub fn log(&self) -> Log<'a> {
        self.region.log()
    }

    pub fn records_locks(&self) -> bool {
        self.region.header().records_locks.load(Relaxed) != 0
    }

    /// The name of a mark or a span.
    pub fn logged_name(&self, id: u32) -> String {
        logged_name(self.region, id)
    }

    /// Takes in the latest names and stack maps of generated code, and returns the ticket up to which the journal has
    /// been read. The committer must not wait for a binary, so this does nothing while one is being read.
    pub fn follow_jit_journal(&self) -> Option<u64> {
        (!self.is_reading_a_binary()).then(|| self.with(Functions::follow_jit_journal))
    }

    /// If much history of generated code has piled up, the ticks before which it can go once all rings have been read.
    pub fn forgettable_jit_history(&self) -> Option<u64> {
        if self.is_reading_a_binary() { None } else { self.with(|it| it.jit_names.forgettable_until()) }
    }

    /// Adds the crashes that processes have logged since the last call, and names of generated code that came late.
    pub fn add_crashes(&self) {
        self.with(|functions| {
            functions.follow_jit_journal();
            self.region.log().all(Kind::Crash).take(1000).for_each(|entry| functions.add_crash(&entry));
            functions.jit_names.revise(&mut functions.records);
        });
    }

    /// Lets `action` at the budget, if there is one.
    pub fn with_budget(&self, action: impl FnOnce(&mut Budget)) {
        if self.has_budget {
            self.with(|functions| functions.verdicts.as_mut().and_then(|it| it.budget.as_mut()).map(action));
        }
    }

    /// Adds what names are lacking, and `at_end` the patterns that have matched nothing and a budget that was not met.
    pub fn warn(&self, status: &mut Status, at_end: bool) {
        self.with(|functions| {
            functions.jit_names.warn(status);
            if let Some(verdicts) = functions.verdicts.as_ref().filter(|_| at_end) {
                verdicts.warnings().into_iter().for_each(|warning| status.warn(warning));
            }
        });
    }
}

fn logged_name(region: &Region, id: u32) -> String {
    match region.log().get(Kind::Name, id) {
        Some(entry) => text::decode(&entry.bytes().take(4096).collect::<Vec<_>>()),
        None => "[name lost]".into(),
    }
}
