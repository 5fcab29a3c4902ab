//! What `record`'s selectors and its throttle have decided about each function, for all workers.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_rt::log::{Kind, Log};

use crate::collect::Rings;
use crate::instrument::budget::{Budget, Obstacle, Readings, Standing, ThreadId, Usage};
use crate::instrument::throttle::{Policy, Throttle};
use crate::os;
use crate::select::{Pattern, Rules, unmatched};
use crate::trace::{FunctionId, Module, NameStyle, Names, Place, Record, Throttled, Trace, UNKNOWN_FUNCTION};

/// What a hook is taken to cost where the shim has not timed it, as under `--lttng`.
const UNMEASURED_HOOK_NS: f64 = 20.0;

pub struct Verdicts {
    /// The modules and functions so far, for patterns to be tried on. It has no calls.
    known: Trace,
    pub rules: Rules,
    throttle: Option<Policy>,
    pub budget: Option<Budget>,
    /// The functions that the ring file's log has as muted, by module path and offset. A copy that
    /// `tracer_snapshot` has made has that log, and no records.
    logged: FxHashSet<(Vec<u8>, u64)>,
    /// Those that a stored plan has as muted, by build id and offset. Processes only log them as they start.
    planned: FxHashSet<(Vec<u8>, u64)>,
    /// By function: whether it is muted from its first call on.
    pub starts_muted: Vec<bool>,
    /// The functions that were muted later, in that order.
    muted: Vec<FunctionId>,
    /// These are throttled already, or must never be.
    settled: FxHashMap<FunctionId, Standing>,
}

impl Verdicts {
    /// `None` if everything is to be kept. What `trace` says was left out so far is left out from here on too.
    pub fn new(trace: &Trace, log: Log, throttle: Option<Policy>) -> Option<Verdicts> {
        let rules = Rules::from_record(&trace.selection);
        // A damaged log can give one entry millions of times.
        let entries: FxHashSet<_> = log.all(Kind::Muted).map(|it| (it.word(0) as u32, it.word(1))).collect();
        let place = |(file, offset)| Some((Module::from_log(log, file)?.0.path, offset));
        let logged: FxHashSet<_> = entries.into_iter().filter_map(place).collect();
        let planned: FxHashSet<_> = (trace.status.choices.iter())
            .flat_map(|it| it.muted.keys().map(|&offset| (it.module.build_id.clone(), offset)))
            .collect();
        let has_muted = !trace.throttled.is_empty() || !logged.is_empty() || !planned.is_empty();
        if rules.keeps_all() && !has_muted && throttle.is_none() {
            return None;
        }
        let mut known = Trace::new();
        (known.modules, known.functions) = (trace.modules.clone(), trace.functions.clone());
        let is_function = |&id: &FunctionId| id != UNKNOWN_FUNCTION && (id as usize) < known.functions.len();
        let muted: Vec<_> = trace.throttled.iter().map(|it| it.function).filter(is_function).collect();
        let (settled, starts_muted) = (muted.iter().map(|&id| (id, Standing::Muted)).collect(), Vec::new());
        let budget =
            throttle.as_ref().and_then(|policy| Some(Budget::new(policy.budget?, policy.switches_off)));
        let mut verdicts = Verdicts {
            known,
            rules,
            throttle,
            budget,
            logged: FxHashSet::default(),
            planned: FxHashSet::default(),
            starts_muted,
            muted,
            settled,
        };
        // The log only counts for functions that are new, as the trace's own records cover the others.
        verdicts.judge_new_functions(&mut Vec::new());
        (verdicts.logged, verdicts.planned) = (logged, planned);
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

    /// One for a worker, if anything is to be throttled.
    pub fn new_throttle(&self) -> Option<Throttle> {
        self.throttle.as_ref().map(|policy| Throttle::new(policy.limits, policy.budget.is_some()))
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
                        || self.planned.contains(&(module.build_id.clone(), offset))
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
                    self.settled.entry(id).or_insert(Standing::Kept);
                }
            }
        }
    }

    pub fn never_throttle(&mut self, function: FunctionId) {
        self.settled.entry(function).or_insert(Standing::Kept);
    }

    /// Mutes a function that a worker has found hot and tiny, unless it is settled. Returns whether it did.
    pub fn throttle(&mut self, function: FunctionId) -> bool {
        let is_new = !self.settled.contains_key(&function);
        if is_new {
            self.settled.insert(function, Standing::Muted);
            self.muted.push(function);
        }
        is_new
    }

    /// Charges the budget, and mutes and returns the functions that it drops.
    pub fn charge(&mut self, thread: ThreadId, usage: &Usage, rings: &Rings) -> Vec<Throttled> {
        let Some(budget) = &mut self.budget else { return Vec::new() };
        let measured_ps = Some(rings.region().header().hook_cost_ps.load(Relaxed)).filter(|&cost| cost > 1);
        let readings = Readings {
            now: rings.now(),
            hook_ns: measured_ps.map_or(UNMEASURED_HOOK_NS, |ps| f64::from(ps) / 1e3),
            cpu_ns: &|(pid, tid)| {
                if rings.has_other_pid_namespace() { None } else { os::thread_cpu_ns(pid, tid) }
            },
            standing: &|function| self.settled.get(&function).copied().unwrap_or(Standing::Droppable),
            mutings: self.muted.len(),
        };
        let mut dropped = budget.charge(thread, usage, &readings);
        dropped.retain(|it| self.throttle(it.function));
        dropped
    }

    /// The patterns that have matched nothing so far, and why the budget has not been met.
    pub fn warnings(&self) -> Vec<String> {
        let patterns = self.rules.patterns().chain(self.throttle.iter().flat_map(Policy::patterns));
        let mut warnings = unmatched(patterns, &self.known);
        if let Some(budget) = &self.budget {
            warnings.extend(budget.obstacles().into_iter().map(|obstacle| self.explain(budget, obstacle)));
        }
        warnings
    }

    fn explain(&self, budget: &Budget, obstacle: Obstacle) -> String {
        let (share, cause) = match obstacle {
            Obstacle::Kept(share) => {
                let most_called = budget.most_called(|id| self.settled.get(&id) == Some(&Standing::Kept));
                // Names are only looked up this early where there are patterns.
                let named = most_called.and_then(|id| self.known.functions.get(id as usize));
                let name = named.filter(|function| function.symbol.is_some()).map(|function| {
                    format!(", above all {}", Names::of_one(&self.known, function, NameStyle::Short))
                });
                let cause = format!(
                    "functions that are never throttled{}. Name fewer in --keep, --trigger, --focus and --prune, use fewer spans, or raise --budget",
                    name.unwrap_or_default()
                );
                (share, cause)
            }
            Obstacle::NotSwitchedOff(share) if budget.can_switch_off() => (
                share,
                "hooks of throttled or hidden functions that could not be switched off. Leave the hottest that `info` lists out of --patch=PATTERN or of the build with hooks, or raise --budget".into(),
            ),
            Obstacle::NotSwitchedOff(share) => (
                share,
                "hooks of throttled or hidden functions, which --no-patch and --lttng leave running. Record without those".into(),
            ),
        };
        format!(
            "the budget was not met, in part because {} of a busy thread's time went to {cause}",
            share.roughly()
        )
    }
}
