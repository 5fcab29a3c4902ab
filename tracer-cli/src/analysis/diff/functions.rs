//! Matches the functions of several runs by name.

use rustc_hash::FxHashMap;

use super::Run;
use super::measure::{Measurement, Place};
use crate::analysis::tree::Tree;
use crate::trace::{NameStyle, Names, omissions};

/// The functions of all runs.
#[derive(Default)]
pub struct Functions {
    pub names: Vec<String>,
    /// For each run, the place in `names` of each function id.
    pub places: Vec<Vec<Place>>,
    /// For each run, the places that it has throttled.
    throttled: Vec<Vec<Place>>,
    /// By place: whether any run has.
    pub is_throttled: Vec<bool>,
}

impl Functions {
    /// `trees` have every function that the runs' queries select. All others get the first place, and are not met.
    pub fn new(runs: &[&Run], trees: &[&Tree], style: NameStyle) -> Functions {
        Functions::default().with_those_of(runs, trees, style)
    }

    /// Those that it has keep their places. `trees` have at least the functions that the earlier ones had.
    pub fn with_those_of(self, runs: &[&Run], trees: &[&Tree], style: NameStyle) -> Functions {
        let all_names = Names::across(&runs.iter().map(|run| run.query.trace).collect::<Vec<_>>(), style);
        let mut by_name: FxHashMap<_, _> = self.names.iter().map(String::as_str).zip(0..).collect();
        let (mut names, mut places) = (self.names.clone(), Vec::new());
        for ((run, tree), own_names) in runs.iter().zip(trees).zip(&all_names) {
            let mut own = vec![None; run.query.trace.functions.len()];
            for id in tree.nodes.iter().filter_map(|node| node.label.function()) {
                own[id as usize].get_or_insert_with(|| {
                    *by_name.entry(&own_names[id]).or_insert_with(|| {
                        names.push(own_names[id].to_owned());
                        names.len() as Place - 1
                    })
                });
            }
            places.push(own.into_iter().map(|place| place.unwrap_or(0)).collect());
        }
        let throttled_in = |(run, names): (&&Run, &Names)| {
            let ids = omissions::throttled(run.query.trace).into_iter();
            ids.filter_map(|(id, _)| by_name.get(&names[id]).copied()).collect()
        };
        let throttled: Vec<Vec<_>> = runs.iter().zip(&all_names).map(throttled_in).collect();
        let mut is_throttled = vec![false; names.len().max(1)];
        throttled.iter().flatten().for_each(|&place| is_throttled[place as usize] = true);
        Functions { names, places, throttled, is_throttled }
    }

    /// By place: whether a function is judged as part of its callers. Samples bring a throttled function back, unless
    /// it was inlined.
    pub fn folded(&self, measurements: &[Measurement]) -> Vec<bool> {
        let mut is_folded = vec![false; self.is_throttled.len()];
        for (throttled, run) in self.throttled.iter().zip(measurements) {
            for place in throttled.iter().filter(|place| !run.unwound.contains(place)) {
                is_folded[*place as usize] = true;
            }
        }
        is_folded
    }
}
