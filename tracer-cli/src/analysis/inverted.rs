//! Call trees upside down: from functions out to their callers.

use rustc_hash::FxHashMap;

use super::tree::{DEFAULT_DEPTH, Label, Node, ROOT, Tree};

/// Each path is followed on its own, so under deep recursion the steps grow with the square of the depth. Past
/// this many, paths stop short.
const MAX_STEPS: usize = 50_000_000;

pub struct Inverted {
    pub tree: Tree,
    /// The depth at which paths stop, if some went further.
    pub cut_at: Option<u64>,
}

fn depth_limit(paths: usize) -> usize {
    // Processes and threads may be frames too.
    (MAX_STEPS / paths.max(1)).max(DEFAULT_DEPTH + 2)
}

/// All paths turned around, with `weight` as their self time. A path is only followed out to its callers
/// while those that share it weigh `least`, which keeps the result no larger than a picture needs.
pub fn reversed(tree: &Tree, weight: impl Fn(&Node) -> u64, least: u64) -> Inverted {
    let mut reversed = Tree::default();
    // The next caller of each path, where the path is in the new tree, and its weight.
    let mut paths: Vec<_> =
        (0..).zip(&tree.nodes).skip(1).map(|(at, node)| (at, ROOT, weight(node))).collect();
    let (limit, mut cut_at) = (depth_limit(paths.len()), None);
    for depth in 0..=limit {
        let mut sums: FxHashMap<(u32, Label), u64> = FxHashMap::default();
        for &(next, at, weight) in &paths {
            let sum = sums.entry((at, tree.nodes[next as usize].label)).or_default();
            *sum = sum.saturating_add(weight);
        }
        paths.retain_mut(|(next, at, weight)| {
            let node = &tree.nodes[*next as usize];
            let goes_on = *next != ROOT && *weight > 0 && (*at == ROOT || sums[&(*at, node.label)] >= least);
            if goes_on && depth < limit {
                (*next, *at) = (node.parent, reversed.child(*at, node.label));
                return true;
            }
            cut_at = cut_at.or(goes_on.then_some(limit as u64));
            reversed.add(*at, 0, *weight);
            false
        });
        if paths.is_empty() {
            break;
        }
    }
    Inverted { tree: reversed, cut_at }
}

/// From the functions that are `wanted` out to their callers. A node has the calls of such a function through
/// that path, and the totals are its `weight`, counted once under recursion.
pub fn callers(tree: &Tree, wanted: &[bool], weight: impl Fn(&Node) -> u64) -> Inverted {
    let (totals, outermost) = (tree.totals(weight), tree.outermost());
    let is_wanted = |&node: &usize| tree.nodes[node].label.function().is_some_and(|it| wanted[it as usize]);
    let starts: Vec<_> = (0..tree.nodes.len()).filter(is_wanted).collect();
    let (limit, mut cut_at, mut callers) = (depth_limit(starts.len()), None, Tree::default());
    for start in starts {
        let (mut path, mut at) = (tree.path(start as u32), ROOT);
        for caller in path.by_ref().take(limit) {
            at = callers.child(at, caller.label);
            callers.add(at, tree.nodes[start].calls, 0);
        }
        callers.add(at, 0, if outermost[start] { totals[start] } else { 0 });
        cut_at = cut_at.or(path.next().map(|_| limit as u64));
    }
    Inverted { tree: callers.compact(), cut_at }
}
