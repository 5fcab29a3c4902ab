//! The figures that are shown: those that were recorded, as the mean of a side's runs.

use super::measure::Place;
use crate::analysis::compare::Figures;
use crate::analysis::tree::{Label, ROOT, Tree};
use crate::analysis::weight::Weight;

/// The weight that figures in nanoseconds have.
fn clock_of(weight: Weight) -> Weight {
    if weight == Weight::Cpu { Weight::Cpu } else { Weight::Time }
}

/// By place, the mean figures of some runs. Each run is its tree and the places of its functions.
pub fn mean_figures<'a>(
    runs: impl ExactSizeIterator<Item = (&'a Tree, &'a [Place])>,
    weight: Weight,
    count: usize,
) -> Vec<Figures> {
    let (mut all, divisor, clock) = (vec![Figures::default(); count], runs.len() as u64, clock_of(weight));
    for (tree, places) in runs {
        let totals = tree.totals(|node| clock.of(node));
        for ((node, total_ns), is_outermost) in tree.nodes.iter().zip(totals).zip(tree.outermost()) {
            let Some(id) = node.label.function() else { continue };
            let total_ns = if is_outermost { total_ns } else { 0 };
            all[places[id as usize] as usize].add(Figures {
                calls: node.calls,
                total_ns,
                self_ns: clock.of(node),
            });
        }
    }
    let mean = |sum: Figures| Figures {
        calls: sum.calls.div_ceil(divisor),
        total_ns: sum.total_ns / divisor,
        self_ns: sum.self_ns / divisor,
    };
    all.into_iter().map(mean).collect()
}

/// The mean tree of the same, with places for labels. A folded function's time goes to its caller, if it has one.
pub fn mean_tree<'a>(
    runs: impl ExactSizeIterator<Item = (&'a Tree, &'a [Place])>,
    weight: Weight,
    is_folded: &[bool],
) -> Tree {
    let (mut mean, divisor, clock) = (Tree::default(), runs.len() as u64, clock_of(weight));
    for (tree, places) in runs {
        let mut ours = vec![ROOT];
        for node in &tree.nodes[1..] {
            let caller = ours[node.parent as usize];
            let Some(place) = node.label.function().map(|id| places[id as usize]) else {
                // The tracer's own samples are no part of the program.
                ours.push(caller);
                continue;
            };
            if is_folded[place as usize] && caller != ROOT && !mean.nodes[caller as usize].context {
                mean.add(caller, 0, clock.of(node));
                ours.push(caller);
            } else {
                let own = mean.child(caller, Label::Function(place));
                mean.add(own, node.calls, clock.of(node));
                mean.nodes[own as usize].context |= node.context;
                ours.push(own);
            }
        }
    }
    for node in &mut mean.nodes {
        (node.calls, node.self_ns) = (node.calls.div_ceil(divisor), node.self_ns / divisor);
    }
    mean
}
