//! Joins the call trees of a parallel walk into the one that a single core would have built.

use std::ops::Range;

use super::tree::{ROOT, Tree};

/// What one worker has built.
pub struct TreePart {
    pub tree: Tree,
    /// The number of each slice that it has read, and how many nodes its tree had before that.
    pub slices: Vec<(usize, usize)>,
}

impl TreePart {
    /// The number of each slice, and the nodes that it added.
    fn new_nodes(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let ends = self.slices.iter().skip(1).map(|&(_, start)| start).chain([self.tree.nodes.len()]);
        self.slices.iter().zip(ends).map(|(&(number, start), end)| (number, start..end))
    }
}

/// The first slice that takes a path adds it to its worker's tree. So adding the new nodes of each slice in turn gives
/// the same order, whichever worker had which slice.
pub fn join(mut parts: Vec<TreePart>) -> Tree {
    parts.retain(|part| !part.slices.is_empty());
    if parts.len() == 1 {
        return parts.remove(0).tree;
    }
    let parts: Vec<_> = parts.into_iter().map(|it| TreePart { tree: it.tree.compact(), ..it }).collect();
    let mut slices = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        slices.extend(part.new_nodes().map(|(number, nodes)| (number, index, nodes)));
    }
    slices.sort_unstable_by_key(|&(number, ..)| number);

    // For each part, where its nodes are in the joined tree.
    let (mut joined, mut places) = (Tree::default(), vec![vec![ROOT]; parts.len()]);
    for (_, part, nodes) in slices {
        for node in &parts[part].tree.nodes[nodes] {
            let place = joined.child(places[part][node.parent as usize], node.label);
            joined.add_weights(place, node);
            places[part].push(place);
        }
    }
    for TreePart { tree, .. } in parts {
        joined.cut_calls += tree.cut_calls;
        joined.cut_samples += tree.cut_samples;
        tree.thread_ns.into_iter().for_each(|(thread, ns)| joined.add_thread_time(thread, ns));
    }
    joined
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::tree::Label;
    use crate::trace::testing::seeded;

    /// Each slice is its worker, and the paths that it calls.
    fn build(slices: &[(usize, Vec<Vec<u32>>)], workers: usize) -> Vec<(Label, u32, u64)> {
        let mut parts =
            Vec::from_iter((0..workers).map(|_| TreePart { tree: Tree::default(), slices: Vec::new() }));
        for (number, (worker, paths)) in slices.iter().enumerate() {
            let TreePart { tree, slices } = &mut parts[worker % workers];
            slices.push((number, tree.nodes.len()));
            for path in paths {
                let node =
                    path.iter().fold(ROOT, |node, &function| tree.child(node, Label::Function(function)));
                tree.add(node, 1, 0);
            }
        }
        join(parts).nodes.iter().map(|node| (node.label, node.parent, node.calls)).collect()
    }

    #[test]
    fn nodes_come_in_one_order_whoever_read_which_slice() {
        let paths = prop::collection::vec(prop::collection::vec(0..4u32, 1..4), 0..5);
        proptest!(seeded(), |(slices in prop::collection::vec((0..3usize, paths), 0..8))| {
            prop_assert_eq!(build(&slices, 3), build(&slices, 1));
        });
    }
}
