//! Leaves out what `record` was told not to keep.
//!
//! A *muted* function, hidden or throttled, has its slots taken out before the stack rules see them: once some of
//! its hook calls are switched off, its entries and exits no longer pair up. The other selectors work on the
//! rebuilt calls, through the same stages as on reading.

use rustc_hash::FxHashSet;
use tracer_rt::log::{self, Log};
use tracer_rt::mark::Mark;
use tracer_rt::record::{EXIT, Slot, UNKNOWN};

use super::catalog::{Catalog, logged_module};
use super::throttle::{Stack, Throttle, Watching};
use crate::select::{Filter, Pattern, Rules, unmatched};
use crate::stacks::Code;
use crate::trace::{
    Encoder, Ending, Frame, FunctionId, Note, Place, PlainCalls, Record, Sink, Throttled, Trace,
    UNKNOWN_FUNCTION,
};

/// A muted function that still calls a hook.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Heard {
    pub layout: u32,
    pub address: u64,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    muted: bool,
    /// The stretch of slots in which it was last heard.
    heard_in: u32,
}

pub struct Sieve {
    /// Only modules and functions.
    known: Trace,
    rules: Rules,
    /// Whether the rules do more than hide functions that can be muted.
    filters: bool,
    learns_observed: bool,
    pub throttle: Option<Throttle>,
    /// The muted functions by the log, as module path and offset. `tracer_snapshot` copies that, but no records.
    logged: FxHashSet<(Vec<u8>, u64)>,
    /// By function.
    entries: Vec<Entry>,
    /// Rises when a function is muted that may be on some stack.
    pub mutings: u32,
    stretch: u32,
    pub heard: Vec<Heard>,
    /// Taken from the catalog, or new.
    pub records: Vec<Record>,
}

/// What a thread's calls have left in the sieve.
#[derive(Default)]
pub struct Held {
    filter: Filter,
    stack: Stack,
}

impl Sieve {
    /// `None` if everything is to be kept. What `trace` says was left out so far is left out from here on too.
    pub fn new(trace: &Trace, log: Log, throttle: Option<Throttle>) -> Option<Sieve> {
        let rules = Rules::from_record(&trace.selection);
        let place =
            |entry: log::Entry| Some((logged_module(log, entry.word(0) as u32)?.0.path, entry.word(1)));
        let logged: FxHashSet<_> = log.all(log::Kind::Muted).filter_map(place).collect();
        if rules.keeps_all() && trace.throttled.is_empty() && logged.is_empty() && throttle.is_none() {
            return None;
        }
        let mut known = Trace::new();
        (known.modules, known.functions) = (trace.modules.clone(), trace.functions.clone());
        let mut sieve = Sieve {
            known,
            rules,
            filters: false,
            learns_observed: false,
            throttle,
            logged: FxHashSet::default(),
            entries: Vec::new(),
            mutings: 0,
            stretch: 0,
            heard: Vec::new(),
            records: Vec::new(),
        };
        sieve.classify();
        sieve.logged = logged;
        sieve.filters = !sieve.rules.only_hides() || sieve.rules.hides(UNKNOWN_FUNCTION);
        trace.throttled.iter().for_each(|throttled| sieve.mute(throttled.function));
        Some(sieve)
    }

    /// Takes over the catalog's new records, and judges the functions among them.
    pub fn learn(&mut self, catalog: &mut Catalog) {
        for record in catalog.take_records() {
            self.known.add(record.clone(), None);
            self.records.push(record);
        }
        self.classify();
    }

    /// The same, for the functions of probes and of the kernel. No slot names those, so muting does nothing to them.
    pub fn learn_observed(&mut self, catalog: &mut Catalog) {
        self.filters |= !self.rules.keeps_all();
        self.learns_observed = true;
        self.learn(catalog);
        self.learns_observed = false;
    }

    fn classify(&mut self) {
        self.rules.classify(&self.known);
        for (id, function) in (0..).zip(&self.known.functions).skip(self.entries.len()) {
            let is_hidden = id != UNKNOWN_FUNCTION && self.rules.hides(id);
            let is_logged = match (function.place, self.known.module_of(function)) {
                (Place::Module { offset, .. }, Some(module)) => {
                    self.logged.contains(&(module.path.clone(), offset))
                }
                _ => false,
            };
            self.records.extend(
                (is_logged && !is_hidden)
                    .then_some(Record::Throttled(Throttled { function: id, mean_ns: None })),
            );
            self.entries.push(Entry { muted: is_hidden || is_logged, heard_in: 0 });
            if let Some(throttle) = &mut self.throttle {
                // The other selectors need to see the functions that they name.
                let is_needed = self.learns_observed
                    || self.rules.steers(id)
                    || matches!(function.place, Place::Span | Place::Unknown);
                throttle.add_function(is_needed, || Pattern::subject(&self.known, function));
            }
        }
    }

    fn mute(&mut self, function: FunctionId) {
        if let Some(entry) = self.entries.get_mut(function as usize).filter(|_| function != UNKNOWN_FUNCTION)
        {
            (entry.muted, self.mutings) = (true, self.mutings + 1);
        }
    }

    pub fn is_muted(&self, function: FunctionId) -> bool {
        self.entries.get(function as usize).is_some_and(|entry| entry.muted)
    }

    /// Mutes the functions that the throttle has found since the last time.
    pub fn apply_throttle(&mut self) {
        for throttled in self.throttle.as_mut().map(Throttle::take_found).unwrap_or_default() {
            self.mute(throttled.function);
            self.records.push(Record::Throttled(throttled));
        }
    }

    #[inline(always)]
    fn entry(&mut self, catalog: &mut Catalog, address: u64) -> &mut Entry {
        let id = if address > UNKNOWN { catalog.function(address).id } else { UNKNOWN_FUNCTION } as usize;
        if id >= self.entries.len() {
            self.learn(catalog);
        }
        &mut self.entries[id]
    }

    /// Copies `slots`, which begin under `layout`, to `kept` without any trace of muted functions. Returns how
    /// many entries and exits that leaves out.
    pub fn sift(
        &mut self,
        slots: &[Slot],
        lap: u64,
        mut layout: u32,
        catalog: &mut Catalog,
        kept: &mut Vec<Slot>,
    ) -> u64 {
        let (mut left_out, mut list) = (0, None);
        kept.clear();
        catalog.set_layout(layout);
        self.stretch = self.stretch.wrapping_add(1);
        for &slot in slots {
            let last =
                |kept: &[Slot]| kept.last().copied().filter(|last| last.is_written(lap)).unwrap_or_default();
            if !slot.is_written(lap) {
            } else if slot.kind() <= EXIT {
                let (address, stretch) = (slot.function(), self.stretch);
                let entry = self.entry(catalog, address);
                if entry.muted {
                    if std::mem::replace(&mut entry.heard_in, stretch) != stretch {
                        self.heard.push(Heard { layout, address });
                    }
                    // These would be taken for the next entry's.
                    while matches!(
                        Mark::decode(Slot::default(), last(kept)),
                        Some(Mark::Caller(_) | Mark::HookSite(_))
                    ) {
                        kept.pop();
                    }
                    left_out += 1;
                    continue;
                }
            } else {
                match Mark::decode(last(kept), slot) {
                    Some(Mark::Sync { layout: new, .. }) if new != layout => {
                        (layout, self.stretch) = (new, self.stretch.wrapping_add(1));
                        catalog.set_layout(layout);
                    }
                    Some(Mark::Stack { cause, frames }) => list = Some((kept.len(), cause, frames)),
                    Some(Mark::Frame(frame)) if frame.is_call() => {
                        let function = Slot { value: frame.value, tag: 0 }.function();
                        if self.entry(catalog, function).muted
                            && let Some((head, cause, frames @ 1..)) = &mut list
                        {
                            *frames -= 1;
                            kept[*head].value =
                                Mark::Stack { cause: *cause, frames: *frames }.encode().1.value;
                            kept.pop();
                            continue;
                        }
                    }
                    _ => {}
                }
            }
            kept.push(slot);
        }
        left_out
    }

    /// The way of one thread's calls to its encoder.
    pub fn through<'a>(&'a mut self, held: &'a mut Held, encoder: &'a mut Encoder) -> Passage<'a> {
        Passage {
            watching: self.throttle.as_mut().map(|throttle| throttle.watch(&mut held.stack)),
            filter: self.filters.then_some((&mut held.filter, &self.rules)),
            encoder,
        }
    }

    /// Lets out the open calls that are long enough to keep by `now`, up to which the thread has been read.
    pub fn pass_time(&self, held: &mut Held, now: u64, encoder: &mut Encoder) {
        held.filter.pass_time(now, &self.rules, encoder);
    }

    /// The patterns that have matched nothing so far.
    pub fn warnings(&self) -> Vec<String> {
        unmatched(self.rules.patterns().chain(self.throttle.iter().flat_map(Throttle::patterns)), &self.known)
    }
}

pub struct Passage<'a> {
    watching: Option<Watching<'a>>,
    filter: Option<(&'a mut Filter, &'a Rules)>,
    encoder: &'a mut Encoder,
}

impl Sink for Passage<'_> {
    fn enter(&mut self, frame: Frame) {
        self.watching.iter_mut().for_each(|watching| watching.enter(frame));
        match &mut self.filter {
            Some((filter, rules)) => filter.through(rules, &mut *self.encoder).enter(frame),
            None => self.encoder.enter(frame),
        }
    }

    fn exit(&mut self, time: u64, ending: Ending) {
        self.watching.iter_mut().for_each(|watching| watching.exit(time, ending));
        match &mut self.filter {
            Some((filter, rules)) => filter.through(rules, &mut *self.encoder).exit(time, ending),
            None => self.encoder.exit(time, ending),
        }
    }

    fn note(&mut self, time: u64, note: Note) {
        match &mut self.filter {
            Some((filter, rules)) => filter.through(rules, &mut *self.encoder).note(time, note),
            None => self.encoder.note(time, note),
        }
    }

    fn plain(&mut self, calls: &PlainCalls) {
        self.watching.iter_mut().for_each(|watching| watching.plain(calls));
        match &mut self.filter {
            Some((filter, rules)) => filter.through(rules, &mut *self.encoder).plain(calls),
            None => self.encoder.plain(calls),
        }
    }
}
