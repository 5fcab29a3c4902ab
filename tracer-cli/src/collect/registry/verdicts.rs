//! What `record`'s selectors and its throttle have decided about each function, for all workers.

use rustc_hash::FxHashSet;
use tracer_rt::log::{Kind, Log};

use crate::instrument::throttle::{Limits, Policy};
use crate::select::{Pattern, Rules, unmatched};
use crate::trace::{FunctionId, Module, Place, Record, Throttled, Trace, UNKNOWN_FUNCTION};

pub struct Verdicts {
    /// The modules and functions so far, for patterns to be tried on. It has no calls.
    known: Trace,
    pub rules: Rules,
    throttle: Option<Policy>,
    /// The functions that the ring file's log has as muted, by module path and offset. A copy that
    /// `tracer_snapshot` has made has that log, and no records.
    logged: FxHashSet<(Vec<u8>, u64)>,
    /// By function: whether it is muted from its first call on.
    pub starts_muted: Vec<bool>,
    /// The functions that were muted later, in that order.
    muted: Vec<FunctionId>,
    /// These are throttled already, or must never be.
    settled: FxHashSet<FunctionId>,
}

impl Verdicts {
    /// `None` if everything is to be kept. What `trace` says was left out so far is left out from here on too.
    pub fn new(trace: &Trace, log: Log, throttle: Option<Policy>) -> Option<Verdicts> {
        let rules = Rules::from_record(&trace.selection);
        // A damaged log can give one entry millions of times.
        let entries: FxHashSet<_> = log.all(Kind::Muted).map(|it| (it.word(0) as u32, it.word(1))).collect();
        let place = |(file, offset)| Some((Module::from_log(log, file)?.0.path, offset));
        let logged: FxHashSet<_> = entries.into_iter().filter_map(place).collect();
        if rules.keeps_all() && trace.throttled.is_empty() && logged.is_empty() && throttle.is_none() {
            return None;
        }
        let mut known = Trace::new();
        (known.modules, known.functions) = (trace.modules.clone(), trace.functions.clone());
        let is_function = |&id: &FunctionId| id != UNKNOWN_FUNCTION && (id as usize) < known.functions.len();
        let muted: Vec<_> = trace.throttled.iter().map(|it| it.function).filter(is_function).collect();
        let (settled, starts_muted) = (muted.iter().copied().collect(), Vec::new());
        let mut verdicts =
            Verdicts { known, rules, throttle, logged: FxHashSet::default(), starts_muted, muted, settled };
        // The log only counts for functions that are new, as the trace's own records cover the others.
        verdicts.judge_new_functions(&mut Vec::new());
        verdicts.logged = logged;
        Some(verdicts)
    }

    pub fn has_patterns(&self) -> bool {
        self.rules.patterns().next().is_some() || self.throttle.as_ref().is_some_and(Policy::has_patterns)
    }

    pub fn function_count(&self) -> usize {
        self.starts_muted.len()
    }

    pub fn muted(&self) -> &[FunctionId] {
        &self.muted
    }

    pub fn throttle_limits(&self) -> Option<Limits> {
        self.throttle.as_ref().map(|policy| policy.limits)
    }

    /// Judges the new functions among `records`, and adds a record for each that turns out to be throttled.
    pub fn judge(&mut self, records: &mut Vec<Record>) {
        for record in records.iter().filter(|it| matches!(it, Record::Module(..) | Record::Function(..))) {
            self.known.add(record.clone(), None);
        }
        if self.known.functions.len() > self.function_count() {
            self.judge_new_functions(records);
        }
    }

    fn judge_new_functions(&mut self, records: &mut Vec<Record>) {
        self.rules.classify(&self.known);
        let first = self.function_count();
        for (id, function) in (first as FunctionId..).zip(&self.known.functions[first..]) {
            let is_hidden =
                matches!(function.place, Place::Module { .. } | Place::Span) && self.rules.hides(id);
            let is_logged = match (function.place, self.known.module_of(function)) {
                (Place::Module { offset, .. }, Some(module)) => {
                    self.logged.contains(&(module.path.clone(), offset))
                }
                _ => false,
            };
            if is_logged && !is_hidden {
                records.push(Record::Throttled(Throttled { function: id, mean_ns: None }));
            }
            self.starts_muted.push(is_hidden || is_logged);
            if let Some(policy) = &mut self.throttle {
                let is_kept =
                    policy.has_patterns() && policy.keeps(&Pattern::candidate(&self.known, function));
                // The other selectors need to see the functions that they name.
                if is_kept
                    || self.rules.affects_other_calls(id)
                    || !matches!(function.place, Place::Module { .. })
                {
                    self.settled.insert(id);
                }
            }
        }
    }

    pub fn never_throttle(&mut self, function: FunctionId) {
        self.settled.insert(function);
    }

    /// Mutes a function that a worker has found hot and tiny, unless it is settled. Returns whether it did.
    pub fn throttle(&mut self, function: FunctionId) -> bool {
        let is_new = self.settled.insert(function);
        if is_new {
            self.muted.push(function);
        }
        is_new
    }

    /// The patterns that have matched nothing so far.
    pub fn warnings(&self) -> Vec<String> {
        unmatched(self.rules.patterns().chain(self.throttle.iter().flat_map(Policy::patterns)), &self.known)
    }
}
