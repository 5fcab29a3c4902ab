//! What changed between two builds, by function and by path. Functions are matched by name.
//!
//! The figures are as they were recorded. Whether a change is more than noise is judged apart from those: each run is
//! [`measure`]d, and of each [`pair`] of runs the [`stalls`] and the machine's [`drift`] are taken out.

mod drift;
mod estimate;
mod functions;
mod gate;
mod means;
mod measure;
mod pair;
mod slices;
mod stalls;
#[cfg(test)]
mod tests;
mod trend;

use std::cmp::Reverse;

use rayon::prelude::*;

pub use estimate::{ENOUGH_RUNS, Estimate};
pub use gate::{Finding, Outcome, Verdict};
pub use trend::Trend;

use super::compare::{Comparison, Figures, change};
use super::tree::Tree;
use super::weight::Weight;
use crate::select::Query;
use crate::trace::{FunctionId, NameStyle, Names};
use estimate::{Estimates, margin_of_mean};
use functions::Functions;
use means::{mean_figures, mean_tree};
use measure::{Measurement, Place};
use pair::{Pair, Source};

/// Less than a scheduler's time slice says nothing about the program.
const MIN_CHANGE_NS: f64 = 1e6;

/// A trace as it was selected, and its call tree for the weight.
pub struct Run<'a> {
    pub query: Query<'a>,
    pub tree: Tree,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub weight: Weight,
    pub names: NameStyle,
    /// No change within this fraction of the earlier weight counts.
    pub noise: f64,
    /// The fraction by which the machine may be slower in one run than in another.
    pub drift: f64,
    /// No change within this fraction of the whole run counts.
    pub min_share: f64,
}

impl Options {
    pub fn new(weight: Weight) -> Options {
        let (noise, min_share) = if weight == Weight::Calls { (0.0, 0.01) } else { (0.05, 0.02) };
        Options { weight, names: NameStyle::Short, noise, drift: 0.5, min_share }
    }
}

/// Tells a change from what two runs of one program differ by.
#[derive(Clone, Copy)]
pub struct Noise {
    /// No change within this fraction of the earlier weight counts, nor one below `floor`.
    pub fraction: f64,
    pub floor: f64,
}

impl Noise {
    /// The largest change that does not count.
    pub fn of(self, estimate: &Estimate) -> f64 {
        self.least(estimate.before).max(estimate.noise())
    }

    fn least(self, before: f64) -> f64 {
        self.floor.max(self.fraction * before)
    }

    pub fn covers(self, estimate: &Estimate) -> bool {
        estimate.change().abs() <= self.of(estimate) && !self.has_tail(estimate)
    }

    /// Whether new slow calls are beyond noise, and not made up for by the other calls.
    fn has_tail(self, estimate: &Estimate) -> bool {
        let is_made_up_for = estimate.change() + estimate.noise() < estimate.tail / 2.0;
        estimate.tail > self.least(estimate.before).max(estimate.tail_margin) && !is_made_up_for
    }
}

/// What was taken out of the times before they were judged.
#[derive(Clone, Copy, Default)]
pub struct Machine {
    /// By how much most functions' calls took longer in the later runs, as a fraction.
    pub drift: f64,
    /// Whether that is too much, or too regular, to be the machine's doing. It was then left in.
    pub drift_is_programs: bool,
    /// The share of each side's time that seems to have gone to preemption of which the traces have no record.
    pub stalled: [f64; 2],
}

#[derive(Clone, Copy)]
pub struct FunctionChange {
    /// Its id in [`Diff::names`].
    pub place: FunctionId,
    /// The figures of the earlier runs, and those of the later ones. Each is a mean.
    pub figures: [Figures; 2],
    /// Some run has throttled it, so its calls are not known.
    pub is_throttled: bool,
    /// It is throttled, and no samples bring it back, so it is judged as part of its callers.
    pub is_folded: bool,
    pub own: Estimate,
    pub total: Estimate,
    pub total_is_noise: bool,
    pub self_is_noise: bool,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PathChange {
    Appeared,
    Vanished,
    /// Its number of calls has changed, or its self time has by more than noise.
    Changed,
}

pub struct Diff<'a> {
    /// The functions of all runs go by their *places* in one list, here and in the labels of `paths`.
    pub names: Names<'a>,
    /// For each run, the place of each function that is in its tree.
    pub places: Vec<Vec<FunctionId>>,
    selected: usize,
    /// These are by place.
    figures: [Vec<Figures>; 2],
    estimates: Estimates,
    is_throttled: Vec<bool>,
    is_folded: Vec<bool>,
    /// They lack the functions that are folded. Under `Weight::Cpu`, all times here are CPU times. The tree's self
    /// times are the later side's own weights, as its picture is drawn from them.
    pub paths: Comparison,
    /// For each path, its weight with that of its callees.
    path_totals: Vec<[u64; 2]>,
    pub whole: Estimate,
    pub noise: Noise,
    pub machine: Machine,
    pub weight: Weight,
    pub is_sampled: bool,
    /// Whether all runs tell when their threads were preempted.
    pub has_switches: bool,
    /// How many runs each side has.
    pub runs: [usize; 2],
}

impl<'a> Diff<'a> {
    /// Each side has at least one run. Under `Weight::Cpu`, all runs have samples or none has.
    pub fn new(sides: [&[Run<'a>]; 2], options: Options) -> Diff<'a> {
        let Options { weight, .. } = options;
        let runs: Vec<_> = sides.into_iter().flatten().collect();
        let deep_tree = |run: &&Run| {
            let is_cut = run.tree.cut_calls > 0 || run.tree.cut_samples > 0;
            is_cut.then(|| Tree::build(&weight.query(&run.query), false, usize::MAX))
        };
        let deep_trees: Vec<_> = runs.iter().map(deep_tree).collect();
        let trees: Vec<_> =
            runs.iter().zip(&deep_trees).map(|(run, deep)| deep.as_ref().unwrap_or(&run.tree)).collect();
        // What the machine did shows in the rest of a run, so that is measured even if it is out of focus.
        let has_focus = runs.iter().any(|run| !run.query.rules.focus.is_empty());
        let unfocused: Vec<_> = (runs.iter().filter(|_| has_focus))
            .map(|run| Query { rules: run.query.rules.without_focus(), ..run.query.clone() })
            .collect();
        let whole_tree = |query| Tree::build(&weight.query(query), false, usize::MAX).compact();
        let known =
            Functions::new(&runs, &trees, &Vec::from_iter(unfocused.iter().map(whole_tree)), options.names);
        let measure = |(query, places): (&Query, &Vec<Place>)| {
            Measurement::new(query, weight, places, &known.is_throttled)
        };
        let measurements: Vec<_> =
            runs.par_iter().map(|run| &run.query).zip(&known.places).map(measure).collect();
        let whole_runs: Vec<_> = unfocused.iter().zip(&known.places).map(measure).collect();
        let is_folded = known.folded(&measurements);

        let is_sampled = weight.is_sampled(runs[0].query.trace);
        let source = match weight {
            Weight::Calls => Source::Calls,
            _ if is_sampled => Source::Samples,
            _ => Source::Gaps,
        };
        let witnesses = if has_focus { &whole_runs } else { &measurements };
        let [selected, witnesses] = [&measurements, witnesses].map(|all| all.split_at(sides[0].len()).into());
        let (estimates, machine) = judge(selected, witnesses, source, is_folded.len(), options.drift);
        drop((measurements, whole_runs));
        let least = if weight == Weight::Calls { 0.0 } else { MIN_CHANGE_NS };
        let noise =
            Noise { fraction: options.noise, floor: least.max(options.min_share * estimates.whole.before) };

        let indices = [0..sides[0].len(), sides[0].len()..runs.len()];
        let path_trees = indices.clone().into_iter().map(|side| {
            mean_tree(side.map(|run| (&runs[run].tree, &known.places[run][..])), weight, &is_folded).compact()
        });
        let figures_of = |side: std::ops::Range<usize>| {
            mean_figures(side.map(|run| (trees[run], &known.places[run][..])), weight, is_folded.len())
        };
        let (mut paths, figures) =
            rayon::join(|| Comparison::new(path_trees, |_, label| label), || indices.map(figures_of));
        paths.paths = paths.paths.compact();
        let mut path_totals: Vec<_> =
            paths.figures.iter().map(|it| it.map(|side| own_weight(weight, side))).collect();
        for (index, node) in paths.paths.nodes.iter_mut().enumerate().skip(1).rev() {
            node.self_ns = own_weight(weight, paths.figures[index][1]);
            let (inner, outer) = (path_totals[index], path_totals[node.parent as usize]);
            path_totals[node.parent as usize] = [0, 1].map(|side| outer[side].saturating_add(inner[side]));
        }
        Diff {
            names: known.names,
            places: known.places,
            selected: known.selected,
            figures,
            is_throttled: known.is_throttled,
            is_folded,
            paths,
            path_totals,
            whole: estimates.whole,
            estimates,
            noise,
            machine,
            weight,
            is_sampled,
            has_switches: runs.iter().all(|run| run.query.trace.has_waiting()),
            runs: sides.map(<[Run]>::len),
        }
    }

    pub fn function(&self, place: FunctionId) -> FunctionChange {
        let at = place as usize;
        let (own, total, is_folded) = (self.estimates.own[at], self.estimates.total[at], self.is_folded[at]);
        let [before, after] = self.figures.each_ref().map(|side| side[at]);
        // The corrections alone must not make a change of times that were recorded alike.
        let is_unchanged = |before: u64, after: u64| {
            self.weight != Weight::Calls && (before.abs_diff(after) as f64) < MIN_CHANGE_NS
        };
        FunctionChange {
            place,
            figures: [before, after],
            is_throttled: self.is_throttled[at],
            is_folded,
            own,
            total,
            total_is_noise: is_folded
                || self.noise.covers(&total)
                || is_unchanged(before.total_ns, after.total_ns),
            self_is_noise: is_folded
                || self.noise.covers(&own)
                || is_unchanged(before.self_ns, after.self_ns),
        }
    }

    /// Those that any run selects.
    pub fn functions(&self) -> impl ExactSizeIterator<Item = FunctionChange> {
        (0..self.selected as FunctionId).map(|place| self.function(place))
    }

    /// The weight of the whole run as it was recorded, before and after.
    pub fn whole_weights(&self) -> [u64; 2] {
        self.path_totals[0]
    }

    /// A function's own weight and its total as they were recorded, each before and after.
    pub fn weights(&self, function: &FunctionChange) -> [[u64; 2]; 2] {
        if self.weight == Weight::Calls {
            return [function.own, function.total]
                .map(|it| [it.before, it.after].map(|calls| calls.ceil() as u64));
        }
        [function.figures.map(|side| side.self_ns), function.figures.map(|side| side.total_ns)]
    }

    /// A path's own weight, before and after.
    pub fn own_weights(&self, node: usize) -> [u64; 2] {
        self.paths.figures[node].map(|side| own_weight(self.weight, side))
    }

    /// Whether a path's own weight has really changed.
    pub fn is_beyond_noise(&self, node: usize) -> bool {
        let [before, after] = self.paths.figures[node];
        let function = self.paths.paths.nodes[node].label.function().map(|place| self.function(place));
        // A function's time can also move between paths, and then their calls change.
        let accident = before.calls.abs_diff(after.calls) <= before.calls / 2
            && function.is_some_and(|function| function.self_is_noise);
        let [before, after] = self.own_weights(node);
        !accident && before.abs_diff(after) as f64 > self.noise.least(before as f64)
    }

    /// The paths that differ, largest change first. Below one that appeared or vanished, none is listed.
    pub fn changed_paths(&self) -> Vec<(u32, PathChange)> {
        let (figures, nodes) = (&self.paths.figures, &self.paths.paths.nodes);
        let is_throttled =
            |node: usize| nodes[node].label.function().is_some_and(|place| self.is_throttled[place as usize]);
        let kind = |node: usize| {
            let ([before, after], parent) = (figures[node], nodes[node].parent as usize);
            // Samples meet a rare path in one run and miss it in the next.
            let is_chance = self.is_sampled
                && before.calls.max(after.calls) == 0
                && before.total_ns.max(after.total_ns) as f64 <= self.noise.floor;
            match () {
                () if is_chance => None,
                () if parent != 0 && figures[parent].iter().any(|side| side.is_absent()) => None,
                () if before.is_absent() != after.is_absent() => {
                    Some(if before.is_absent() { PathChange::Appeared } else { PathChange::Vanished })
                }
                () => {
                    let has_other_calls = before.calls != after.calls && !is_throttled(node);
                    (has_other_calls || self.is_beyond_noise(node)).then_some(PathChange::Changed)
                }
            }
        };
        let mut paths: Vec<_> =
            (1..nodes.len()).filter_map(|node| Some((node as u32, kind(node)?))).collect();
        paths.sort_by_cached_key(|&(node, kind)| Reverse(self.path_change(node, kind).abs()));
        paths
    }

    /// The change in a path's own weight. For a path that appeared or vanished, that of its callees is included.
    pub fn path_change(&self, node: u32, kind: PathChange) -> i64 {
        let [before, after] = match kind {
            PathChange::Changed => self.own_weights(node as usize),
            _ => self.path_totals[node as usize],
        };
        change(before, after)
    }
}

fn own_weight(weight: Weight, figures: Figures) -> u64 {
    if weight == Weight::Calls { figures.calls } else { figures.self_ns }
}

/// Pairs the runs of the two sides in their order, and starts the shorter side again when it runs out.
/// `witnesses` are the same runs without a focus.
fn judge(
    sides: [&[Measurement]; 2],
    witnesses: [&[Measurement]; 2],
    source: Source,
    places: usize,
    drift: f64,
) -> (Estimates, Machine) {
    let (count, independent) = (sides[0].len().max(sides[1].len()), sides[0].len().min(sides[1].len()));
    let pair = |index: usize| {
        let [runs, witnesses] = [sides, witnesses].map(|all| all.map(|side| &side[index % side.len()]));
        Pair::new(runs, witnesses, source, places)
    };
    let pairs: Vec<_> = (0..count).map(pair).collect();
    let mean = |of: &dyn Fn(&Pair) -> f64| pairs.iter().map(of).sum::<f64>() / count as f64;

    let (limit, common) = (drift.ln_1p(), mean(&|pair| pair.drift.common()));
    let drifts: Vec<_> = pairs.iter().map(|pair| pair.drift.common()).collect();
    let is_regular = independent >= ENOUGH_RUNS && common.abs() > margin_of_mean(&drifts, independent);
    let drift_is_programs = is_regular || pairs.iter().all(|pair| pair.drift.exceeds(limit));
    let of_program = if drift_is_programs { common } else { 0.0 };
    let estimates: Vec<_> = pairs.iter().map(|pair| pair.estimates(of_program, limit)).collect();
    let stalled = |side: usize| 1.0 - mean(&|pair| 1.0 / (1.0 + pair.stalls[side].rate));
    let machine = match source {
        Source::Gaps => Machine { drift: common.exp_m1(), drift_is_programs, stalled: [0, 1].map(stalled) },
        Source::Samples => Machine { drift: common.exp_m1(), drift_is_programs, stalled: [0.0; 2] },
        Source::Calls => Machine::default(),
    };
    (Estimates::mean(estimates, independent), machine)
}
