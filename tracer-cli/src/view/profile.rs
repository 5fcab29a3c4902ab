//! The flamegraph and the function table of a range, cut down to what fits a screen.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::analysis::tree::{Label, Labels, ROOT, Tree};
use crate::analysis::weight::Weight;
use crate::trace::FunctionId;

/// Frames that are narrower than one part in this many are merged.
const RESOLUTION: u64 = 1500;

#[derive(Clone, Copy, Default, Serialize)]
pub struct FunctionRow {
    pub id: FunctionId,
    /// A function that was only sampled has none.
    pub calls: Option<u64>,
    pub total_ns: u64,
    pub self_ns: u64,
    pub wait_ns: u64,
    pub total_cpu_ns: u64,
    pub self_cpu_ns: u64,
    /// Its calls and wall-clock times are lower bounds.
    pub throttled: bool,
}

/// Its times are of the profile's weight.
#[derive(Default, Serialize)]
pub struct FlameFrame {
    pub depth: usize,
    /// The frame's distance from the left edge of the graph.
    pub offset_ns: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    /// A frame without a function stands for several that are too narrow to draw, and this is their number.
    /// A path that only samples have taken has none.
    pub calls: Option<u64>,
    pub function: Option<FunctionId>,
    pub throttled: bool,
    /// It stands for the samples in the tracer's own code, and has no function either.
    pub overhead: bool,
}

pub struct Profile {
    tree: Tree,
    weight: Weight,
    totals: Vec<u64>,
    /// Each node's children, widest first.
    children: Vec<Vec<u32>>,
    pub functions: Vec<FunctionRow>,
}

impl Profile {
    pub fn new(tree: Tree, weight: Weight, labels: &Labels) -> Profile {
        let totals = tree.totals(|node| weight.of(node));
        let (wall, cpu) = (tree.totals(|node| node.self_ns), tree.totals(|node| node.cpu_ns));
        let is_only_sampled =
            |node: u32| cpu[node as usize] > 0 && tree.nodes[node as usize].is_only_sampled();
        let mut children = vec![Vec::new(); tree.nodes.len()];
        let (mut rows, outermost) = (FxHashMap::<FunctionId, FunctionRow>::default(), tree.outermost());
        for (index, _) in tree.in_order(
            |node| weight == Weight::Cpu || wall[node as usize] > 0 || !is_only_sampled(node),
            |node| Reverse(totals[node as usize]),
        ) {
            let node = &tree.nodes[index as usize];
            children[node.parent as usize].push(index);
            let Some(id) = node.label.function() else { continue };
            let row = rows.entry(id).or_default();
            if outermost[index as usize] {
                row.total_ns = row.total_ns.saturating_add(wall[index as usize]);
                row.total_cpu_ns = row.total_cpu_ns.saturating_add(cpu[index as usize]);
            }
            if !is_only_sampled(index) {
                row.calls = Some(row.calls.unwrap_or(0) + node.calls);
            }
            (row.id, row.throttled) = (id, labels.is_throttled(node.label));
            row.self_cpu_ns = row.self_cpu_ns.saturating_add(node.cpu_ns);
            (row.self_ns, row.wait_ns) =
                (row.self_ns.saturating_add(node.self_ns), row.wait_ns.saturating_add(node.wait_ns));
        }
        Profile { tree, weight, totals, children, functions: rows.into_values().collect() }
    }

    pub fn total_ns(&self) -> u64 {
        self.totals[0]
    }

    /// The frames along `path` as far as the tree has it, and all below the last of them. Callers come first.
    pub fn flame(&self, path: &[FunctionId], labels: &Labels) -> Vec<FlameFrame> {
        let frame = |node: u32, depth, offset_ns| {
            let (total_ns, node) = (self.totals[node as usize], &self.tree.nodes[node as usize]);
            FlameFrame {
                depth,
                offset_ns,
                total_ns,
                self_ns: self.weight.of(node),
                calls: Some(node.calls).filter(|_| self.weight != Weight::Cpu || !node.is_only_sampled()),
                function: node.label.function(),
                throttled: labels.is_throttled(node.label),
                overhead: node.label == Label::Overhead,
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
                calls: Some(narrow.len() as u64),
                ..FlameFrame::default()
            };
            if total_ns > 0 {
                frames.push(rest);
            }
        }
        frames
    }
}
