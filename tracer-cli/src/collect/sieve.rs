//! Leaves out what `record` was told not to keep.
//!
//! A *muted* function, hidden or throttled, has its slots taken out before the stack rules see them: once some of
//! its hook calls are switched off, its entries and exits no longer pair up. The other selectors work on the
//! rebuilt calls, through the same stages as on reading.

use rustc_hash::FxHashSet;
use tracer_rt::log::{self, Log};
use tracer_rt::mark::Mark;
use tracer_rt::record::{EXIT, LAP_MASK, MARK, Slot, UNKNOWN};

use super::catalog::{Catalog, News, logged_module};
use crate::instrument::throttle::{Stack, Throttle, Watching};
use crate::select::{Filter, Pattern, Rules, unmatched};
use crate::stacks::{Code, Known};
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

/// `address << 1 | muted`, for the functions that have been met in one run of slots under one layout.
struct Verdicts([u64; 1024]);

impl Verdicts {
    const NONE: Verdicts = Verdicts([u64::MAX; _]);

    #[inline(always)]
    fn of(&mut self, address: u64) -> &mut u64 {
        &mut self.0[(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - self.0.len().ilog2())) as usize]
    }

    /// Sifts the slots at the start that are events with a verdict, and returns how many those are.
    #[inline(never)]
    fn sift(&mut self, slots: &[Slot], lap: u64, kept: &mut Vec<Slot>) -> usize {
        let (mut read, mut len, room) = (0, 0, &mut kept.spare_capacity_mut()[..slots.len()]);
        for &slot in slots {
            let verdict = *self.of(slot.function());
            if slot.tag & (LAP_MASK | MARK) != lap || verdict >> 1 != slot.function() {
                break;
            }
            // Whether the next event is muted is hard to predict, so there is no branch on it.
            room[len].write(slot);
            (read, len) = (read + 1, len + usize::from(verdict & 1 == 0));
        }
        // SAFETY: that many slots of the spare room have just been written.
        unsafe { kept.set_len(kept.len() + len) };
        read
    }
}

pub struct Sieve {
    /// Only modules and functions.
    known: Trace,
    news: News,
    rules: Rules,
    learns_observed: bool,
    pub throttle: Option<Throttle>,
    /// The muted functions by the log, as module path and offset. `tracer_snapshot` copies that, but no records.
    logged: FxHashSet<(Vec<u8>, u64)>,
    /// By function.
    muted: Vec<bool>,
    /// Rises when a function is muted that may be on some stack.
    pub mutings: u32,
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
    pub fn new(trace: &Trace, log: Log, news: News, throttle: Option<Throttle>) -> Option<Sieve> {
        let rules = Rules::from_record(&trace.selection);
        // A damaged log can give one entry millions of times.
        let muted: FxHashSet<_> =
            log.all(log::Kind::Muted).map(|it| (it.word(0) as u32, it.word(1))).collect();
        let place = |(file, offset)| Some((logged_module(log, file)?.0.path, offset));
        let logged: FxHashSet<_> = muted.into_iter().filter_map(place).collect();
        if rules.keeps_all() && trace.throttled.is_empty() && logged.is_empty() && throttle.is_none() {
            return None;
        }
        let mut known = Trace::new();
        (known.modules, known.functions) = (trace.modules.clone(), trace.functions.clone());
        let mut sieve = Sieve {
            known,
            rules,
            learns_observed: false,
            news,
            throttle,
            logged: FxHashSet::default(),
            muted: Vec::new(),
            mutings: 0,
            heard: Vec::new(),
            records: Vec::new(),
        };
        sieve.classify();
        sieve.logged = logged;
        trace.throttled.iter().for_each(|throttled| sieve.mute(throttled.function));
        Some(sieve)
    }

    /// Takes over the catalog's new records, and judges the functions among them.
    pub fn learn(&mut self, catalog: &mut Catalog) {
        self.take_over(catalog.take_records());
    }

    fn take_over(&mut self, records: Vec<Record>) {
        for record in records {
            self.known.add(record.clone(), None);
            self.records.push(record);
        }
        self.classify();
    }

    /// The same, for the functions of probes and of the kernel. No slot names those, so muting does nothing to them.
    pub fn learn_observed(&mut self, catalog: &mut Catalog) {
        self.learns_observed = true;
        self.learn(catalog);
        self.learns_observed = false;
    }

    fn classify(&mut self) {
        self.rules.classify(&self.known);
        let first = self.muted.len();
        for (id, function) in (first as FunctionId..).zip(&self.known.functions[first..]) {
            let is_hidden =
                matches!(function.place, Place::Module { .. } | Place::Span) && self.rules.hides(id);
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
            self.muted.push(is_hidden || is_logged);
            if let Some(throttle) = &mut self.throttle {
                // The other selectors need to see the functions that they name.
                let is_needed = self.learns_observed
                    || self.rules.affects_other_calls(id)
                    || !matches!(function.place, Place::Module { .. });
                throttle.add_function(is_needed, || Pattern::candidate(&self.known, function));
            }
        }
    }

    fn mute(&mut self, function: FunctionId) {
        if let Some(muted) = self.muted.get_mut(function as usize).filter(|_| function != UNKNOWN_FUNCTION) {
            (*muted, self.mutings) = (true, self.mutings + 1);
        }
    }

    pub fn is_muted(&self, function: FunctionId) -> bool {
        self.muted.get(function as usize) == Some(&true)
    }

    /// Mutes the functions that the throttle has found since the last time.
    pub fn apply_throttle(&mut self) {
        for throttled in self.throttle.as_mut().map(Throttle::take_found).unwrap_or_default() {
            self.mute(throttled.function);
            self.records.push(Record::Throttled(throttled));
        }
    }

    fn is_muted_at(&mut self, address: u64, catalog: &mut Catalog) -> bool {
        let known = if address > UNKNOWN { catalog.function(address) } else { Known::default() };
        let id = known.id as usize;
        if id >= self.muted.len() {
            self.learn(catalog);
        }
        self.muted[id]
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
        let (mut left_out, mut list, mut verdicts, mut rest) = (0, None, Verdicts::NONE, slots);
        kept.clear();
        kept.reserve(slots.len());
        catalog.set_layout(layout);
        let last =
            |kept: &[Slot]| kept.last().copied().filter(|last| last.is_written(lap)).unwrap_or_default();
        let ends_with_site = |kept: &[Slot]| {
            matches!(Mark::decode(Slot::default(), last(kept)), Some(Mark::Caller(_) | Mark::HookSite(_)))
        };
        loop {
            if !ends_with_site(kept) {
                let (before, read) = (kept.len(), verdicts.sift(rest, lap, kept));
                left_out += (read - (kept.len() - before)) as u64;
                rest = &rest[read..];
            }
            let Some(&slot) = rest.split_off_first() else { return left_out };
            if slot.is_written(lap) && slot.kind() <= EXIT {
                let (address, verdict) = (slot.function(), verdicts.of(slot.function()));
                if *verdict >> 1 != address {
                    *verdict = address << 1 | u64::from(self.is_muted_at(address, catalog));
                    self.heard.extend((*verdict & 1 != 0).then_some(Heard { layout, address }));
                }
                if *verdict & 1 != 0 {
                    // These would be taken for the next entry's.
                    while ends_with_site(kept) {
                        kept.pop();
                    }
                    left_out += 1;
                    continue;
                }
            } else if slot.is_written(lap) {
                match Mark::decode(last(kept), slot) {
                    Some(Mark::Sync { layout: new, .. }) if new != layout => {
                        (layout, verdicts) = (new, Verdicts::NONE);
                        catalog.set_layout(layout);
                    }
                    Some(Mark::Stack { cause, frames }) => list = Some((kept.len(), cause, frames)),
                    Some(Mark::Frame(frame)) if frame.is_call() => {
                        let function = Slot { value: frame.value, tag: 0 }.function();
                        if self.is_muted_at(function, catalog)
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
    }

    /// The way of one thread's calls to its encoder.
    pub fn through<'a>(&'a mut self, held: &'a mut Held, encoder: &'a mut Encoder) -> Passage<'a> {
        if !self.news.borrow().is_empty() {
            self.take_over(self.news.take());
        }
        Passage {
            watching: self.throttle.as_mut().map(|throttle| throttle.watch(&mut held.stack)),
            filter: (!self.rules.keeps_all()).then_some((&mut held.filter, &self.rules)),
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
