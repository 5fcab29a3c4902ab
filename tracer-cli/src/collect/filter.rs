//! Leaves out what `record` was told not to keep. Each worker has a filter, which follows the registry's verdicts.
//!
//! A *muted* function, hidden or throttled, has its slots taken out before the stack rules see them: once some of
//! its hook calls are switched off, its entries and exits no longer pair up. The other selectors work on the
//! rebuilt calls, through the same stages as on reading.

use tracer_rt::mark::Mark;
use tracer_rt::record::{EXIT, LAP_MASK, MARK, Slot, UNKNOWN};

use super::Context;
use super::code_cache::Lookup;
use super::registry::{Registry, Verdicts};
use crate::instrument::MutedCall;
use crate::instrument::budget::{ThreadId, Usage};
use crate::instrument::throttle::{Stack, Throttle, Watching};
use crate::select::{Filter, Rules};
use crate::stacks::Code;
use crate::trace::{Encoder, Ending, Frame, FunctionId, Note, PlainCalls, Record, Sink};

/// `address << 1 | muted`, for the functions that have been met in one run of slots under one layout.
struct MutedCache([u64; 1024]);

impl MutedCache {
    const EMPTY: MutedCache = MutedCache([u64::MAX; _]);

    #[inline(always)]
    fn of(&mut self, address: u64) -> &mut u64 {
        &mut self.0[tracer_rt::table_index(address, self.0.len())]
    }

    /// Filters the slots at the start that are events of functions in the cache, and returns how many those are.
    #[inline(never)]
    fn filter(&mut self, slots: &[Slot], lap: u64, kept: &mut Vec<Slot>) -> usize {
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

pub struct RecordFilter {
    rules: Rules,
    pub throttle: Option<Throttle>,
    /// By function.
    muted: Vec<bool>,
    /// How many of the registry's later mutings `muted` has.
    mutings: usize,
    pub muted_calls: Vec<MutedCall>,
    /// By function: where its latest event came from.
    addresses: Vec<Option<MutedCall>>,
}

/// What a filter has to remember of one thread's open calls.
#[derive(Clone, Default)]
pub struct ThreadFilter {
    selectors: Filter,
    pub throttle: Stack,
}

impl RecordFilter {
    pub fn new(verdicts: &Verdicts) -> RecordFilter {
        RecordFilter {
            rules: verdicts.rules.clone(),
            throttle: verdicts.new_throttle(),
            muted: Vec::new(),
            mutings: 0,
            muted_calls: Vec::new(),
            addresses: Vec::new(),
        }
    }

    /// Takes over the verdicts on the functions that have got their ids since the last time.
    #[inline]
    fn learn_functions(&mut self, registry: &Registry) {
        if registry.judged() > self.muted.len() {
            self.learn(registry, false);
        }
    }

    /// Takes over the functions that have been throttled since the last time. That must not happen within a chunk,
    /// whose entries would then lack their exits.
    pub fn learn_mutings(&mut self, registry: &Registry) {
        if registry.mutings() > self.mutings {
            self.learn(registry, true);
        }
    }

    #[cold]
    fn learn(&mut self, registry: &Registry, with_mutings: bool) {
        registry.with(|functions| {
            let Some(verdicts) = &functions.verdicts else { return };
            self.muted.extend_from_slice(&verdicts.starts_muted[self.muted.len()..]);
            self.rules.copy_classes(&verdicts.rules);
            if with_mutings {
                verdicts.muted()[self.mutings..].iter().for_each(|&id| self.muted[id as usize] = true);
                self.mutings = verdicts.muted().len();
            }
        });
        self.addresses.resize(self.muted.len(), None);
        if let Some(throttle) = &mut self.throttle {
            throttle.set_function_count(self.muted.len());
        }
    }

    pub fn mutings(&self) -> usize {
        self.mutings
    }

    pub fn is_muted(&self, function: FunctionId) -> bool {
        self.muted.get(function as usize) == Some(&true)
    }

    /// Tells the registry what the throttle has found since the last time. Returns whether that muted a function.
    pub fn report_throttle(&mut self, registry: &Registry) -> bool {
        let Some(findings) = self.throttle.as_mut().and_then(Throttle::take_findings) else { return false };
        registry.with(|functions| {
            let Some(verdicts) = &mut functions.verdicts else { return false };
            findings.witnesses.into_iter().for_each(|function| verdicts.never_throttle(function));
            let muted = findings.hot.into_iter().filter(|hot| verdicts.throttle(hot.function));
            functions.records.extend(muted.map(Record::Throttled));
            !functions.records.is_empty()
        })
    }

    /// What the thread with `stack` has done since its last charge and up to `now`, if there is a budget.
    pub fn take_usage(&mut self, stack: &mut Stack, now: u64) -> Option<Usage> {
        self.throttle.as_mut()?.take_usage(stack, now)
    }

    /// Charges the budget, and returns the functions that it has had muted.
    pub fn charge(&mut self, thread: ThreadId, usage: &Usage, context: &Context) -> Vec<FunctionId> {
        // The budget must know which functions are not to be dropped.
        self.report_throttle(&context.registry);
        context.registry.with(|functions| {
            let Some(verdicts) = &mut functions.verdicts else { return Vec::new() };
            let dropped = verdicts.charge(thread, usage, context.rings);
            functions.records.extend(dropped.iter().copied().map(Record::Throttled));
            dropped.into_iter().map(|it| it.function).collect()
        })
    }

    /// Has muted `functions` switched off under `layout` without waiting for the next event of each, so that the
    /// process changes its code once for all of them.
    pub fn switch_off_together(&mut self, functions: &[FunctionId], layout: u32) {
        let calls = functions.iter().filter_map(|&function| *self.addresses.get(function as usize)?);
        self.muted_calls.extend(calls.filter(|call| call.layout == layout));
    }

    fn is_muted_at(&mut self, layout: u32, address: u64, code: &mut Lookup) -> bool {
        if address <= UNKNOWN {
            return false;
        }
        let id = code.function(address).id;
        self.learn_functions(code.registry);
        if let Some(latest) = self.addresses.get_mut(id as usize) {
            *latest = Some(MutedCall { layout, address });
        }
        self.is_muted(id)
    }

    /// Copies `slots`, which begin under `layout`, to `kept` without any trace of muted functions. Returns how
    /// many entries and exits that leaves out.
    pub fn remove_muted(
        &mut self,
        slots: &[Slot],
        lap: u64,
        mut layout: u32,
        code: &mut Lookup,
        kept: &mut Vec<Slot>,
    ) -> u64 {
        let (mut left_out, mut list, mut cache, mut rest) = (0, None, MutedCache::EMPTY, slots);
        kept.clear();
        kept.reserve(slots.len());
        code.set_layout(layout);
        let last =
            |kept: &[Slot]| kept.last().copied().filter(|last| last.is_written(lap)).unwrap_or_default();
        let ends_with_site = |kept: &[Slot]| {
            matches!(Mark::decode(Slot::default(), last(kept)), Some(Mark::Caller(_) | Mark::HookSite(_)))
        };
        loop {
            if !ends_with_site(kept) {
                let (before, read) = (kept.len(), cache.filter(rest, lap, kept));
                left_out += (read - (kept.len() - before)) as u64;
                rest = &rest[read..];
            }
            let Some(&slot) = rest.split_off_first() else { return left_out };
            if slot.is_written(lap) && slot.kind() <= EXIT {
                let (address, verdict) = (slot.function(), cache.of(slot.function()));
                if *verdict >> 1 != address {
                    *verdict = address << 1 | u64::from(self.is_muted_at(layout, address, code));
                    if *verdict & 1 != 0 {
                        self.muted_calls.push(MutedCall { layout, address });
                    }
                }
                if *verdict & 1 != 0 {
                    // The marks with this entry's whole addresses would be taken for the next entry's.
                    while ends_with_site(kept) {
                        kept.pop();
                    }
                    left_out += 1;
                    continue;
                }
            } else if slot.is_written(lap) {
                match Mark::decode(last(kept), slot) {
                    Some(Mark::Sync { layout: new, .. }) if new != layout => {
                        (layout, cache) = (new, MutedCache::EMPTY);
                        code.set_layout(layout);
                    }
                    Some(Mark::Stack { cause, frames }) => list = Some((kept.len(), cause, frames)),
                    Some(Mark::Frame(frame)) if frame.is_call() => {
                        let function = Slot { value: frame.value, tag: 0 }.function();
                        if self.is_muted_at(layout, function, code)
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
    pub fn before<'a>(
        &'a mut self,
        encoder: &'a mut Encoder,
        thread: &'a mut ThreadFilter,
        registry: &Registry,
    ) -> FilteredSink<'a> {
        // Generated code and probes get their ids while their calls are being rebuilt.
        self.learn_functions(registry);
        FilteredSink {
            watching: self.throttle.as_mut().map(|throttle| throttle.watch(&mut thread.throttle)),
            filter: (!self.rules.keeps_all()).then_some((&mut thread.selectors, &self.rules)),
            encoder,
        }
    }

    /// Lets out the open calls that are long enough to keep by `now`, up to which the thread has been read.
    pub fn pass_time(&self, now: u64, thread: &mut ThreadFilter, encoder: &mut Encoder) {
        thread.selectors.pass_time(now, &self.rules, encoder);
    }
}

pub struct FilteredSink<'a> {
    watching: Option<Watching<'a>>,
    filter: Option<(&'a mut Filter, &'a Rules)>,
    encoder: &'a mut Encoder,
}

impl Sink for FilteredSink<'_> {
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
        self.watching.iter_mut().for_each(|watching| watching.see_note(time, &note));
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
