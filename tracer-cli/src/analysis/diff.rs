//! What changed between two runs, by function and by path. Functions are matched by name.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::compare::{Comparison, Figures, change};
use super::histogram::Histogram;
use super::statistics;
use super::tree::{Label, Tree};
use crate::select::Query;
use crate::trace::Names;

/// Less than a scheduler's time slice says nothing about the program.
const MIN_CHANGE_NS: u64 = 1_000_000;

/// The time that the slowest few calls took beyond the next slowest, which is what being preempted adds to a
/// function. One call in each thousand counts as an outlier, and none of a function with fewer than ten.
fn outlier_ns(durations: &Histogram) -> u64 {
    durations.excess_of_greatest(if durations.count() < 10 { 0 } else { durations.count().div_ceil(1000) })
}

/// Tells a change of time from what two runs of one program differ by.
#[derive(Clone, Copy)]
pub struct Noise {
    /// A change counts if it is more than this fraction of the earlier time.
    pub fraction: f64,
    /// No change below this counts.
    pub floor_ns: u64,
}

impl Noise {
    pub fn covers(self, before: u64, after: u64) -> bool {
        before.abs_diff(after) <= self.floor_ns.max((before as f64 * self.fraction) as u64)
    }
}

pub struct FunctionChange {
    pub name: String,
    /// The figures of the earlier run, and those of the later one.
    pub figures: [Figures; 2],
    pub total_is_noise: bool,
    pub self_is_noise: bool,
    /// The later run's total time, without that of outliers.
    steady_after_ns: u64,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PathChange {
    Appeared,
    Vanished,
    /// Its number of calls has changed, or its self time has by more than noise.
    Changed,
}

pub struct Diff {
    /// The function labels of `paths` are indices in this list.
    pub functions: Vec<FunctionChange>,
    pub paths: Comparison,
    pub noise: Noise,
}

impl Diff {
    pub fn new(queries: [&Query; 2], trees: [&Tree; 2], names: &[Names; 2], noise_fraction: f64) -> Diff {
        let (mut places, mut functions) = (FxHashMap::default(), Vec::<FunctionChange>::new());
        // The time of outliers in each function's total time and in its self time, for each run.
        let mut outliers = Vec::<[[u64; 2]; 2]>::new();
        for side in 0..2 {
            for (id, it) in statistics::with_self_times(queries[side]) {
                let name = &names[side][id];
                let place = *places.entry(name).or_insert(functions.len());
                if place == functions.len() {
                    let figures = Default::default();
                    functions.push(FunctionChange {
                        name: name.into(),
                        figures,
                        total_is_noise: true,
                        self_is_noise: true,
                        steady_after_ns: 0,
                    });
                    outliers.push([[0; 2]; 2]);
                }
                functions[place].figures[side] =
                    Figures { calls: it.calls, total_ns: it.total_ns, self_ns: it.self_ns };
                outliers[place][0][side] = outlier_ns(&it.durations);
                outliers[place][1][side] = outlier_ns(&it.self_times);
            }
        }
        let common = |side: usize, label: Label| {
            label.function().map_or(label, |id| Label::Function(places[&names[side][id]] as u32))
        };
        let paths = Comparison::new(trees, common);
        let noise = Noise {
            fraction: noise_fraction,
            floor_ns: MIN_CHANGE_NS.max(paths.figures[0][0].total_ns / 100),
        };
        for (function, [in_total, in_own]) in functions.iter_mut().zip(outliers) {
            let [before, after] = function.figures;
            let steady = |mut times: [u64; 2], outliers: [u64; 2]| {
                let (slower, faster) = if times[1] > times[0] { (1, 0) } else { (0, 1) };
                let spared = outliers[slower].saturating_sub(outliers[faster]);
                times[slower] = times[slower].saturating_sub(spared).max(times[faster]);
                times
            };
            let (totals, own) = (
                steady([before.total_ns, after.total_ns], in_total),
                steady([before.self_ns, after.self_ns], in_own),
            );
            (function.total_is_noise, function.self_is_noise) =
                (noise.covers(totals[0], totals[1]), noise.covers(own[0], own[1]));
            function.steady_after_ns = totals[1];
        }
        Diff { functions, paths, noise }
    }

    /// The time in traced calls, before and after.
    pub fn whole(&self) -> [u64; 2] {
        self.paths.figures[0].map(|side| side.total_ns)
    }

    /// Whether a path's self time has really changed.
    pub fn is_beyond_noise(&self, node: usize) -> bool {
        let [before, after] = self.paths.figures[node];
        let function =
            self.paths.paths.nodes[node].label.function().map(|place| &self.functions[place as usize]);
        // A function's time can also move between paths, and then their calls change.
        let accident = before.calls.abs_diff(after.calls) <= before.calls / 2
            && function.is_some_and(|function| function.self_is_noise);
        !accident && !self.noise.covers(before.self_ns, after.self_ns)
    }

    /// The paths that differ, largest change first. Below one that appeared or vanished, none is listed.
    pub fn changed_paths(&self) -> Vec<(u32, PathChange)> {
        let (figures, nodes) = (&self.paths.figures, &self.paths.paths.nodes);
        let kind = |node: usize| {
            let ([before, after], parent) = (figures[node], nodes[node].parent as usize);
            match () {
                () if parent != 0 && figures[parent].iter().any(|side| side.is_absent()) => None,
                () if before.is_absent() != after.is_absent() => {
                    Some(if before.is_absent() { PathChange::Appeared } else { PathChange::Vanished })
                }
                () => {
                    (before.calls != after.calls || self.is_beyond_noise(node)).then_some(PathChange::Changed)
                }
            }
        };
        let mut paths: Vec<_> =
            (1..nodes.len()).filter_map(|node| Some((node as u32, kind(node)?))).collect();
        paths.sort_by_key(|&(node, kind)| Reverse(self.time_change(node, kind).abs()));
        paths
    }

    /// The change in a path's self time. For a path that appeared or vanished, its callees' time is included.
    pub fn time_change(&self, node: u32, kind: PathChange) -> i64 {
        let time = |side: Figures| if kind == PathChange::Changed { side.self_ns } else { side.total_ns };
        let [before, after] = self.paths.figures[node as usize].map(time);
        change(before, after)
    }

    pub fn path_names(&self, node: u32) -> Vec<&str> {
        self.paths.functions(node).into_iter().map(|place| &*self.functions[place as usize].name).collect()
    }

    /// What has grown by more than `fraction` and beyond noise: functions by name, or the whole run as `None`.
    /// A new function has nothing to be compared with, and counts in its callers.
    pub fn regressions(&self, fraction: f64) -> Vec<(Option<&str>, [u64; 2])> {
        let (has_grown, [before, after]) =
            (|from: u64, to: u64| to as f64 > from as f64 * (1.0 + fraction), self.whole());
        let whole = (!self.noise.covers(before, after) && has_grown(before, after))
            .then_some((None, [before, after]));
        let functions = self.functions.iter().filter(|it| !it.total_is_noise && !it.figures[0].is_absent());
        let functions = functions.filter(|it| has_grown(it.figures[0].total_ns, it.steady_after_ns));
        let mut grown: Vec<_> = functions
            .map(|it| (Some(&*it.name), it.figures.map(|side| side.total_ns)))
            .chain(whole)
            .collect();
        grown.sort_by_key(|(_, [before, after])| u128::from(*before) * 1_000_000 / u128::from(*after));
        grown
    }
}
