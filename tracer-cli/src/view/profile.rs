//! The flamegraphs and the function table of a range.

use std::cmp::Reverse;
use std::sync::OnceLock;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::ended::Ended;
use super::flame::{self, Flame, FlameFrame};
use crate::analysis::inverted;
use crate::analysis::tree::{Label, Labels, Tree};
use crate::analysis::weight::Weight;
use crate::trace::{FunctionId, Names};

/// The inverted graph has all the callers that show at this magnification.
const INVERTED_ZOOM: u64 = 200;

#[derive(Clone, Copy, Default, Serialize)]
pub struct FunctionRow {
    pub id: FunctionId,
    /// A function that was only sampled has none.
    pub calls: Option<u64>,
    pub total_ns: u64,
    pub self_ns: u64,
    pub wait_ns: u64,
    pub total_wait_ns: u64,
    pub total_cpu_ns: u64,
    pub self_cpu_ns: u64,
    /// The mean of the whole calls that ended in the range.
    pub mean_ns: Option<u64>,
    /// Its calls and wall-clock times are lower bounds.
    pub throttled: bool,
}

impl FunctionRow {
    /// Its own time of that kind, and its total.
    pub fn times(&self, weight: Weight) -> (u64, u64) {
        match weight {
            Weight::Cpu => (self.self_cpu_ns, self.total_cpu_ns),
            Weight::Wait => (self.wait_ns, self.total_wait_ns),
            Weight::Time | Weight::Calls => (self.self_ns, self.total_ns),
        }
    }
}

pub struct Profile {
    pub tree: Tree,
    pub weight: Weight,
    pub flame: Flame,
    inverted: OnceLock<(Tree, Flame)>,
    pub functions: Vec<FunctionRow>,
}

impl Profile {
    pub fn new(tree: Tree, ended: &FxHashMap<FunctionId, Ended>, weight: Weight, labels: &Labels) -> Profile {
        let [wall, cpu, wait] =
            [Weight::Time, Weight::Cpu, Weight::Wait].map(|it| tree.totals(|node| it.of(node)));
        let (mut functions, mut places, outermost) = (Vec::new(), FxHashMap::default(), tree.outermost());
        for (index, node) in tree.nodes.iter().enumerate() {
            let Some(id) = node.label.function() else { continue };
            let is_only_sampled = cpu[index] > 0 && node.is_only_sampled();
            if weight != Weight::Cpu && wall[index] == 0 && is_only_sampled {
                continue;
            }
            let place = *places.entry(id).or_insert_with(|| {
                functions.push(FunctionRow {
                    id,
                    mean_ns: ended.get(&id).and_then(|calls| calls.mean_ns()),
                    throttled: labels.is_throttled(node.label),
                    ..FunctionRow::default()
                });
                functions.len() as u32 - 1
            });
            let row = &mut functions[place as usize];
            if outermost[index] {
                row.total_ns = row.total_ns.saturating_add(wall[index]);
                row.total_cpu_ns = row.total_cpu_ns.saturating_add(cpu[index]);
                row.total_wait_ns = row.total_wait_ns.saturating_add(wait[index]);
            }
            if !is_only_sampled {
                row.calls = Some(row.calls.unwrap_or(0) + node.calls);
            }
            row.self_ns = row.self_ns.saturating_add(node.self_ns);
            row.self_cpu_ns = row.self_cpu_ns.saturating_add(node.cpu_ns);
            row.wait_ns = row.wait_ns.saturating_add(node.wait_ns);
        }
        let flame = Flame::new(&tree, |node| weight.of(node));
        Profile { tree, weight, flame, inverted: OnceLock::new(), functions }
    }

    pub fn total_ns(&self) -> u64 {
        self.flame.totals[0]
    }

    /// The flamegraph, zoomed in through `path`.
    pub fn frames(&self, path: &[FunctionId], is_inverted: bool, labels: &Labels) -> Vec<FlameFrame> {
        let invert = || {
            let least = self.total_ns() / (flame::RESOLUTION * INVERTED_ZOOM);
            let tree = inverted::reversed(&self.tree, |node| self.weight.of(node), least).tree;
            let flame = Flame::new(&tree, |node| node.self_ns);
            (tree, flame)
        };
        let (tree, flame) = match is_inverted.then(|| self.inverted.get_or_init(invert)) {
            Some((tree, flame)) => (tree, flame),
            None => (&self.tree, &self.flame),
        };
        let mut frames = flame.frames(tree, path);
        for frame in &mut frames {
            let Some(node) = frame.node.map(|node| &tree.nodes[node as usize]) else { continue };
            (frame.throttled, frame.overhead) =
                (labels.is_throttled(node.label), node.label == Label::Overhead);
            if !is_inverted {
                frame.self_ns = self.weight.of(node);
                frame.calls =
                    Some(node.calls).filter(|_| self.weight != Weight::Cpu || !node.is_only_sampled());
            }
        }
        frames
    }

    /// Keeps `limit` rows, with the greatest first and equals in the order of their names, or all that in `reverse`.
    pub fn keep_first(
        &self,
        limit: usize,
        rows: &mut Vec<&FunctionRow>,
        column: &str,
        reverse: bool,
        names: &Names,
    ) -> Result<()> {
        let key: fn(&FunctionRow, Weight) -> u64 = match column {
            "" | "self" => |row, weight| row.times(weight).0,
            "total" => |row, weight| row.times(weight).1,
            "calls" => |row, _| row.calls.unwrap_or(0),
            "mean" => |row, _| row.mean_ns.unwrap_or(0),
            "wait" => |row, _| row.wait_ns,
            "name" => |_, _| 0,
            _ => bail!("`sort` is one of self, total, calls, mean, wait and name"),
        };
        let key = |row: &FunctionRow| key(row, self.weight);
        rows.sort_by_cached_key(|row| Reverse(key(row)));
        // Only the rows that may be kept need their names.
        if rows.len() > limit && reverse {
            let last = key(rows[rows.len() - limit]);
            rows.retain(|row| key(row) <= last);
        } else if rows.len() > limit {
            let last = key(rows[limit - 1]);
            rows.retain(|row| key(row) >= last);
        }
        match column {
            "name" => names.sort(rows, |row| row.id),
            _ => names.sort_ties(rows, |a, b| key(a) == key(b), |row| row.id),
        }
        if reverse {
            rows.reverse();
        }
        rows.truncate(limit);
        Ok(())
    }
}
