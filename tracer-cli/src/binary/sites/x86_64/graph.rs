//! Every way into and through a unit. An edge too many only costs a proof; one too few would give a false one.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Survey;
use super::step::{Op, Unit, Value};
use crate::binary::image::{Area, Part};

/// Steps are named by their index.
pub struct Graph {
    pub nodes: Vec<Node>,
    /// Where the unit is called.
    pub entries: Vec<usize>,
    /// Where control may come from in a way that is not known.
    pub side_doors: Vec<usize>,
    pub tables: FxHashMap<u64, Vec<usize>>,
    /// All that an indirect jump may reach: the targets of the tables, and labels whose address is in data.
    pub labels: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
pub struct Node {
    pub starts_block: bool,
    /// The step after it is in another part.
    pub ends_part: bool,
    /// The target of its jump, or the landing pad of its call.
    pub edge: Option<u32>,
}

fn within<'a>(sorted: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    &sorted[sorted.partition_point(|&it| it < range.start)..sorted.partition_point(|&it| it < range.end)]
}

struct Builder<'a> {
    survey: &'a Survey<'a>,
    parts: &'a [&'a Part],
    unit: &'a Unit,
    graph: Graph,
}

impl Graph {
    /// `None` if the code is not as compilers write it.
    pub fn new(survey: &Survey, parts: &[&Part], unit: &Unit) -> Option<Graph> {
        let graph = Graph {
            nodes: vec![Node::default(); unit.steps.len()],
            entries: Vec::new(),
            side_doors: Vec::new(),
            tables: FxHashMap::default(),
            labels: Vec::new(),
        };
        let mut builder = Builder { survey, parts, unit, graph };
        if unit.is_obscure {
            return None;
        }
        let continued = builder.add_jumps()?;
        builder.add_landings()?;
        builder.add_indirect_jumps()?;
        builder.add_entries(&continued);

        let Builder { mut graph, .. } = builder;
        let edges: Vec<_> = graph.nodes.iter().filter_map(|node| Some(node.edge? as usize)).collect();
        for &index in edges.iter().chain(&graph.entries).chain(&graph.side_doors).chain(&graph.labels) {
            graph.nodes[index].starts_block = true;
        }
        let mut after_end = true;
        for (step, node) in unit.steps.iter().zip(&mut graph.nodes) {
            let is_padding = matches!(step.op, Op::Padding);
            node.starts_block |= after_end && !is_padding;
            after_end = (after_end && !node.starts_block) || !step.op.goes_on() || node.ends_part;
        }
        Some(graph)
    }
}

impl Builder<'_> {
    fn part_at(&self, address: u64) -> Option<usize> {
        let index = self.parts.partition_point(|part| part.range.start <= address).checked_sub(1)?;
        self.parts[index].range.contains(&address).then_some(index)
    }

    fn step_at(&self, address: u64) -> Option<usize> {
        self.unit.steps.binary_search_by_key(&address, |step| step.address).ok()
    }

    fn steps_in(&self, range: &Range<u64>) -> Range<usize> {
        let first = |address| self.unit.steps.partition_point(|step| step.address < address);
        first(range.start)..first(range.end)
    }

    /// Returns for each part whether another jumps to its start.
    fn add_jumps(&mut self) -> Option<Vec<bool>> {
        let mut continued = vec![false; self.parts.len()];
        for (from, part) in self.parts.iter().enumerate() {
            let steps = self.steps_in(&part.range);
            self.graph.nodes[steps.end.checked_sub(1)?].ends_part = true;
            for index in steps {
                let (Op::Jump(target) | Op::Branch(target)) = self.unit.steps[index].op else { continue };
                let Some(to) = self.part_at(target) else { continue };
                self.graph.nodes[index].edge = Some(self.step_at(target)? as u32);
                continued[to] |= to != from && target == self.parts[to].range.start;
            }
        }
        Some(continued)
    }

    fn add_landings(&mut self) -> Option<()> {
        for part in self.parts {
            let mut last_end = 0;
            for landing in self.survey.image.landings(part)? {
                if std::mem::replace(&mut last_end, landing.calls.end) > landing.calls.start {
                    return None;
                }
                let (pad, steps) = (self.step_at(landing.pad)?, self.steps_in(&landing.calls));
                let calls: Vec<_> =
                    steps.filter(|&index| matches!(self.unit.steps[index].op, Op::Call { .. })).collect();
                // As with -fnon-call-exceptions.
                self.graph.side_doors.extend(calls.is_empty().then_some(pad));
                calls.into_iter().for_each(|index| self.graph.nodes[index].edge = Some(pad as u32));
            }
        }
        Some(())
    }

    fn add_indirect_jumps(&mut self) -> Option<()> {
        let (image, steps) = (self.survey.image, &self.unit.steps);
        let jumps_indirectly = steps.iter().any(|step| matches!(step.op, Op::JumpTo(_) | Op::JumpThrough(_)));
        for Part { range, .. } in self.parts {
            let inside = range.start + 1..range.end;
            let stored =
                within(image.code_pointers(), &inside).iter().filter_map(|&label| self.step_at(label));
            self.graph.labels.extend(stored.collect::<Vec<_>>());
            let taken =
                within(&self.survey.referenced, &inside).iter().filter_map(|&label| self.step_at(label));
            let taken: Vec<_> = taken.collect();
            // Any instruction may be reached by adding to the address of a label.
            if jumps_indirectly && !taken.is_empty() && !image.is_fixed {
                return None;
            }
            self.graph.side_doors.extend(taken);
        }
        for step in steps.iter().filter(|_| jumps_indirectly) {
            let (table, is_relative) = match step.op {
                Op::Set(_, Value::Address(table)) => (table.into(), true),
                Op::JumpThrough(Some(table)) => (table, false),
                _ => continue,
            };
            if image.area(table) == Some(Area::Data) && !self.graph.tables.contains_key(&table) {
                let targets =
                    if is_relative { self.relative_table(table) } else { self.absolute_table(table) };
                self.graph.labels.extend(&targets);
                self.graph.tables.insert(table, targets);
            }
        }
        self.graph.tables.retain(|_, targets| !targets.is_empty());
        self.graph.labels.sort_unstable();
        self.graph.labels.dedup();
        Some(())
    }

    /// Nothing gives a table's length. It ends at the next thing that code refers to, or where it stops making sense.
    fn relative_table(&self, table: u64) -> Vec<usize> {
        let (image, referenced) = (self.survey.image, &self.survey.referenced);
        let next = referenced.get(referenced.partition_point(|&address| address <= table));
        let entries = image
            .bytes_from(table)
            .as_chunks()
            .0
            .iter()
            .take(next.map_or(usize::MAX, |next| (next - table) as usize / 4));
        let targets = entries.map(|entry| table.wrapping_add_signed(i32::from_le_bytes(*entry).into()));
        // clang points the cases that cannot occur at the end of the function.
        let targets = targets.take_while(|target| {
            [*target, target.wrapping_sub(1)].iter().any(|&it| image.area(it) == Some(Area::Code))
        });
        targets.filter_map(|target| self.step_at(target)).collect()
    }

    /// If this stops short, the rest are still among the labels.
    fn absolute_table(&self, table: u64) -> Vec<usize> {
        let entries = self.survey.image.bytes_from(table).as_chunks().0.iter();
        entries.map_while(|entry| self.step_at(u64::from_le_bytes(*entry))).collect()
    }

    /// A part that is only reached from another is a cold piece of that one, and no function.
    fn add_entries(&mut self, continued: &[bool]) {
        let starts = self.parts.iter().map(|part| part.range.start);
        let is_known = |start: u64| {
            [&self.survey.referenced, self.survey.image.code_pointers()]
                .iter()
                .any(|all| all.binary_search(&start).is_ok())
        };
        let mut entries: Vec<_> = starts
            .clone()
            .zip(continued)
            .filter(|&(start, continued)| !continued || is_known(start))
            .map(|it| it.0)
            .collect();
        if entries.is_empty() {
            entries.extend(starts);
        }
        self.graph.entries = entries.into_iter().filter_map(|start| self.step_at(start)).collect();
    }
}
