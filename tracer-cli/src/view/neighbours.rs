//! The functions that call one, and those that it calls.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::profile::Profile;
use crate::analysis::tree::ROOT;
use crate::trace::FunctionId;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Neighbour {
    /// The caller of an outermost call is none.
    pub function: Option<FunctionId>,
    /// The calls from the one to the other, and their weight, which counts once under recursion.
    pub calls: u64,
    pub total_ns: u64,
}

/// The callers and the callees, each with the heaviest first.
pub fn of(profile: &Profile, function: FunctionId) -> [Vec<Neighbour>; 2] {
    let (nodes, mut sides) = (&profile.tree.nodes, [FxHashMap::default(), FxHashMap::default()]);
    // For each depth, the pair of caller and callee if the path has it there for the first time.
    let (mut path, mut on_path) = (Vec::new(), FxHashSet::default());
    for (index, depth) in profile.tree.in_order(|_| true, |_| ()) {
        path.drain(depth..).flatten().for_each(|pair| _ = on_path.remove(&pair));
        let (node, total_ns) = (&nodes[index as usize], profile.flame.totals[index as usize]);
        let caller = if node.parent == ROOT { None } else { nodes[node.parent as usize].label.function() };
        let pair = (caller, node.label.function());
        let is_outermost = on_path.insert(pair);
        path.push(is_outermost.then_some(pair));
        for (side, (own, other)) in sides.iter_mut().zip([(pair.1, pair.0), pair]) {
            if own == Some(function) && (node.calls > 0 || total_ns > 0) {
                let neighbour =
                    side.entry(other).or_insert(Neighbour { function: other, ..Neighbour::default() });
                neighbour.calls += node.calls;
                neighbour.total_ns =
                    neighbour.total_ns.saturating_add(if is_outermost { total_ns } else { 0 });
            }
        }
    }
    sides.map(|side| {
        let mut neighbours: Vec<_> = side.into_values().collect();
        neighbours.sort_by_key(|it| (Reverse((it.total_ns, it.calls)), it.function));
        neighbours
    })
}
