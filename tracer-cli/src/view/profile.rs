//! The flamegraph and the function table of a range, cut down to what fits a screen.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::analysis::tree::{ROOT, Tree};
use crate::trace::FunctionId;

/// Frames that are narrower than one part in this many are merged.
const RESOLUTION: u64 = 1500;

#[derive(Clone, Copy, Default, Serialize)]
pub struct FunctionRow {
    pub id: FunctionId,
    pub calls: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    pub wait_ns: u64,
}

#[derive(Serialize)]
pub struct FlameFrame {
    pub depth: usize,
    /// The frame's distance from the left edge of the graph.
    pub offset_ns: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    /// A frame without a function stands for several that are too narrow to draw, and this is their number.
    pub calls: u64,
    pub function: Option<FunctionId>,
}

pub struct Profile {
    tree: Tree,
    totals: Vec<u64>,
    /// Each node's children, widest first.
    children: Vec<Vec<u32>>,
    pub functions: Vec<FunctionRow>,
}

impl Profile {
    pub fn new(tree: Tree) -> Profile {
        let totals = tree.totals(|node| node.self_ns);
        let mut children = vec![Vec::new(); tree.nodes.len()];
        let (mut rows, outermost) = (FxHashMap::<FunctionId, FunctionRow>::default(), tree.outermost());
        for (index, _) in tree.in_order(|_| true, |node| Reverse(totals[node as usize])) {
            let node = &tree.nodes[index as usize];
            children[node.parent as usize].push(index);
            let Some(id) = node.label.function() else { continue };
            let row = rows.entry(id).or_default();
            if outermost[index as usize] {
                row.total_ns = row.total_ns.saturating_add(totals[index as usize]);
            }
            (row.id, row.calls) = (id, row.calls + node.calls);
            (row.self_ns, row.wait_ns) =
                (row.self_ns.saturating_add(node.self_ns), row.wait_ns.saturating_add(node.wait_ns));
        }
        Profile { tree, totals, children, functions: rows.into_values().collect() }
    }

    pub fn total_ns(&self) -> u64 {
        self.totals[0]
    }

    /// The frames along `path` as far as the tree has it, and all below the last of them. Callers come first.
    pub fn flame(&self, path: &[FunctionId]) -> Vec<FlameFrame> {
        let frame = |node: u32, depth, offset_ns| {
            let (total_ns, node) = (self.totals[node as usize], &self.tree.nodes[node as usize]);
            FlameFrame {
                depth,
                offset_ns,
                total_ns,
                self_ns: node.self_ns,
                calls: node.calls,
                function: node.label.function(),
            }
        };
        let (mut frames, mut root) = (Vec::new(), ROOT);
        for &function in path {
            let is_next = |child: &&u32| self.tree.nodes[**child as usize].label.function() == Some(function);
            let Some(&next) = self.children[root as usize].iter().find(is_next) else { break };
            frames.push(frame(next, frames.len(), 0));
            root = next;
        }
        let (least, mut pending) =
            ((self.totals[root as usize] / RESOLUTION).max(1), vec![(root, frames.len(), 0)]);
        while let Some((parent, depth, mut offset_ns)) = pending.pop() {
            let children = &self.children[parent as usize];
            let (wide, narrow) =
                children.split_at(children.partition_point(|&child| self.totals[child as usize] >= least));
            for &child in wide {
                frames.push(frame(child, depth, offset_ns));
                pending.push((child, depth + 1, offset_ns));
                offset_ns = offset_ns.saturating_add(self.totals[child as usize]);
            }
            let total_ns = narrow.iter().map(|&child| self.totals[child as usize]).sum();
            let rest = FlameFrame {
                depth,
                offset_ns,
                total_ns,
                self_ns: 0,
                calls: narrow.len() as u64,
                function: None,
            };
            if total_ns > 0 {
                frames.push(rest);
            }
        }
        frames
    }
}
