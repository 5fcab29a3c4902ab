//! A call tree as a flamegraph, cut down to what fits a screen.

use std::cmp::Reverse;

use serde::Serialize;

use crate::analysis::tree::{Node, ROOT, Tree};
use crate::trace::FunctionId;

/// Frames that are narrower than one part in this many are merged.
pub const RESOLUTION: u64 = 1500;

/// Its times are of the graph's weight.
#[derive(Default, Serialize)]
pub struct FlameFrame {
    pub depth: usize,
    /// The frame's distance from the left edge of the graph.
    pub offset_ns: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    /// A frame without a function stands for several that are too narrow to draw, and this is their number.
    /// A path that only samples have taken has none, nor has one of an inverted graph.
    pub calls: Option<u64>,
    pub function: Option<FunctionId>,
    pub throttled: bool,
    /// It stands for the samples in the tracer's own code, and has no function either.
    pub overhead: bool,
    #[serde(skip)]
    pub node: Option<u32>,
}

/// The widths of a tree's nodes.
pub struct Flame {
    pub totals: Vec<u64>,
    /// Each node's children, widest first.
    children: Vec<Vec<u32>>,
}

impl Flame {
    pub fn new(tree: &Tree, weight: impl Fn(&Node) -> u64) -> Flame {
        let (totals, mut children) = (tree.totals(weight), vec![Vec::new(); tree.nodes.len()]);
        (0..).zip(&tree.nodes).skip(1).for_each(|(index, node)| children[node.parent as usize].push(index));
        children.iter_mut().for_each(|nodes| nodes.sort_by_key(|&node: &u32| Reverse(totals[node as usize])));
        Flame { totals, children }
    }

    /// The frames along `path` as far as the tree has it, and all below the last of them. Callers come first.
    /// They have only their places, their functions and their nodes.
    pub fn frames(&self, tree: &Tree, path: &[FunctionId]) -> Vec<FlameFrame> {
        let (function, total) =
            (|node: u32| tree.nodes[node as usize].label.function(), |node: u32| self.totals[node as usize]);
        let frame = |node: u32, depth, offset_ns| FlameFrame {
            depth,
            offset_ns,
            total_ns: total(node),
            function: function(node),
            node: Some(node),
            ..FlameFrame::default()
        };
        let (mut frames, mut root) = (Vec::new(), ROOT);
        for &wanted in path {
            let children = self.children[root as usize].iter();
            let Some(next) = children.copied().find(|&child| function(child) == Some(wanted)) else { break };
            frames.push(frame(next, frames.len(), 0));
            root = next;
        }
        let (least, mut pending) = ((total(root) / RESOLUTION).max(1), vec![(root, frames.len(), 0)]);
        while let Some((parent, depth, mut offset_ns)) = pending.pop() {
            let children = &self.children[parent as usize];
            let (wide, narrow) = children.split_at(children.partition_point(|&child| total(child) >= least));
            for &child in wide {
                frames.push(frame(child, depth, offset_ns));
                pending.push((child, depth + 1, offset_ns));
                offset_ns = offset_ns.saturating_add(total(child));
            }
            let narrow = &narrow[..narrow.partition_point(|&child| total(child) > 0)];
            if !narrow.is_empty() {
                let (total_ns, calls) =
                    (narrow.iter().map(|&child| total(child)).sum(), Some(narrow.len() as u64));
                frames.push(FlameFrame { depth, offset_ns, total_ns, calls, ..FlameFrame::default() });
            }
        }
        frames
    }
}
