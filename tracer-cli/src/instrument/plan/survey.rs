//! The first pass, over all of a binary's code: which parts make up each function, and at which addresses control
//! can arrive from elsewhere.
//!
//! To find too many such addresses only costs coverage. To miss one would let a thread land inside a patch.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;

use super::code::{Code, Role};
use super::cpu;
use super::instruction::{Flow, Instruction};
use super::refusal::Refusal;

/// The parts that one core takes at a time.
const BATCH: usize = 512;
/// Code between functions is decoded in pieces of this size, which bounds the memory that it takes.
const GAP_PIECE: u64 = 1 << 16;
/// Padding beyond this is out of a function's reach.
const MAX_PADDING: u64 = 256;
/// Reading a jump table stops here. The function is then refused.
const MAX_TABLE_ENTRIES: usize = 1 << 16;

pub struct Function {
    pub address: u64,
    /// Indices of [`Code::parts`], in order.
    pub parts: Vec<usize>,
    pub refusal: Option<Refusal>,
}

pub struct Survey {
    /// By address.
    pub functions: Vec<Function>,
    /// The addresses in code that a pointer, a table or an instruction's operand holds. Sorted, as are the next.
    indirect_targets: Vec<u64>,
    /// Those that tables of offsets hold.
    table_targets: Vec<u64>,
    /// For each part, how many bytes of padding follow it that nothing refers to.
    pub padding: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum ReferenceKind {
    Call,
    Jump,
    Table,
    Address,
    /// The instruction reads or writes what is there.
    Data,
}

/// A reference to code. `from` is a part, or `None` for code that belongs to none.
#[derive(Clone, Copy)]
struct Edge {
    from: Option<usize>,
    to: u64,
    via: ReferenceKind,
}

#[derive(Default)]
struct Findings {
    edges: Vec<Edge>,
    /// Addresses of data that may be a jump table, and the part that names each.
    tables: Vec<(u64, usize)>,
    padding: Vec<u32>,
}

fn within<'a>(sorted: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    let rest = &sorted[sorted.partition_point(|&address| address < range.start)..];
    &rest[..rest.partition_point(|&address| address < range.end)]
}

impl Survey {
    pub fn of(code: &Code) -> Survey {
        let is_called: Vec<_> = code.parts.iter().map(|_| AtomicBool::new(false)).collect();
        let firsts: Vec<_> = (0..code.parts.len()).step_by(BATCH).collect();
        let mut all = Findings::default();
        let scan = |&first: &usize| scan_parts(code, first..code.parts.len().min(first + BATCH), &is_called);
        for findings in firsts.par_iter().map(scan).collect::<Vec<_>>() {
            all.edges.extend(findings.edges);
            all.tables.extend(findings.tables);
            all.padding.extend(findings.padding);
        }
        for text in &code.text {
            let end = code.parts[code.parts.partition_point(|part| part.range.start < text.start)..]
                .first()
                .map_or(text.end, |part| part.range.start.min(text.end));
            scan_gap(code, text.start..end, &is_called, &mut all.edges);
        }
        let mut groups = Groups::new(code, is_called.into_iter().map(AtomicBool::into_inner).collect());
        read_tables(code, &mut all, &mut groups);

        let targets = |wanted: &dyn Fn(&Edge) -> bool, more: &[u64]| {
            let mut targets: Vec<_> = all.edges.iter().filter(|it| wanted(it)).map(|edge| edge.to).collect();
            targets.extend(more);
            targets.sort_unstable();
            targets.dedup();
            targets
        };
        let indirect_targets =
            targets(&|edge| matches!(edge.via, ReferenceKind::Table | ReferenceKind::Address), code.pointers);
        let table_targets = targets(&|edge| edge.via == ReferenceKind::Table, &[]);
        let pads: Vec<_> = code.parts.iter().flat_map(|part| part.landing_pads.iter().copied()).collect();
        let referenced = targets(&|_| true, &[code.pointers, &pads].concat());
        for (part, padding) in code.parts.iter().zip(&mut all.padding) {
            let end = part.range.end;
            if let Some(first) = within(&referenced, &(end..end + u64::from(*padding))).first() {
                *padding = (first - end) as u32;
            }
        }
        Survey {
            functions: groups.into_functions(&all.edges),
            indirect_targets,
            table_targets,
            padding: all.padding,
        }
    }

    pub fn indirect_targets(&self, range: &Range<u64>) -> &[u64] {
        within(&self.indirect_targets, range)
    }

    pub fn table_targets(&self, range: &Range<u64>) -> &[u64] {
        within(&self.table_targets, range)
    }
}

fn scan_parts(code: &Code, indices: Range<usize>, is_called: &[AtomicBool]) -> Findings {
    let (mut findings, mut instructions) = (Findings::default(), Vec::new());
    for index in indices {
        let range = &code.parts[index].range;
        instructions.clear();
        cpu::decode(code, range.start, code.bytes(range), &mut instructions);
        note_edges(code, Some(index), &instructions, is_called, &mut findings.edges);
        // A table's address may be loaded in another part of the function than that of the jump.
        let has_jump = instructions.iter().any(|it| matches!(it.flow, Flow::IndirectJump(_)));
        for instruction in instructions.iter().filter(|it| it.takes_address) {
            if code.table_entries(instruction.operand).next().is_some()
                && (has_jump || instruction.relative_field != 0)
            {
                findings.tables.push((instruction.operand, index));
            }
        }
        let text_end = code.text_at(range.start).map_or(range.end, |text| text.end);
        let gap =
            range.end..code.parts.get(index + 1).map_or(text_end, |next| next.range.start.min(text_end));
        let is_padding = scan_gap(code, gap.clone(), is_called, &mut findings.edges);
        findings.padding.push(if is_padding { (gap.end - gap.start).min(MAX_PADDING) as u32 } else { 0 });
    }
    findings
}

/// Notes the references of code that no unwind data describes. Returns whether it is all padding.
fn scan_gap(code: &Code, mut gap: Range<u64>, is_called: &[AtomicBool], edges: &mut Vec<Edge>) -> bool {
    let (mut instructions, mut is_padding) = (Vec::new(), true);
    while !gap.is_empty() {
        let piece = gap.start..gap.end.min(gap.start + GAP_PIECE);
        instructions.clear();
        cpu::decode(code, piece.start, code.bytes(&piece), &mut instructions);
        // The last one may have been cut short, so the next piece starts with it.
        let cut = if piece.end < gap.end { instructions.pop() } else { None };
        gap.start = cut.map_or(piece.end, |last| last.address);
        is_padding &= instructions.iter().all(Instruction::is_filler);
        note_edges(code, None, &instructions, is_called, edges);
    }
    is_padding
}

fn note_edges(
    code: &Code,
    from: Option<usize>,
    instructions: &[Instruction],
    is_called: &[AtomicBool],
    edges: &mut Vec<Edge>,
) {
    let own = from.map_or(0..0, |part| code.parts[part].range.clone());
    for instruction in instructions {
        let to = instruction.operand;
        if to == 0 || (instruction.is_direct_jump() && own.contains(&to)) || code.text_at(to).is_none() {
            continue;
        }
        let via = match instruction.flow {
            Flow::Call => ReferenceKind::Call,
            // A compiler points at the end of a function for a case that cannot happen.
            Flow::Jump | Flow::Branch if to == own.end && !code.is_frameless(instruction.address) => continue,
            Flow::Jump | Flow::Branch | Flow::Unsupported => ReferenceKind::Jump,
            _ if instruction.takes_address => ReferenceKind::Address,
            _ => ReferenceKind::Data,
        };
        match code.part_at(to) {
            Some(part) if via == ReferenceKind::Call && code.parts[part].range.start == to => {
                is_called[part].store(true, Relaxed)
            }
            _ => edges.push(Edge { from, to, via }),
        }
    }
}

/// Tries each address that may be a table of offsets as one. Tables of whole addresses are among the pointers.
fn read_tables(code: &Code, findings: &mut Findings, groups: &mut Groups) {
    findings.tables.sort_unstable();
    findings.tables.dedup();
    let tables = &findings.tables;
    for &(table, part) in tables {
        let next = tables[tables.partition_point(|&(other, _)| other <= table)..].first();
        let own = &code.parts[part].range;
        for (index, to) in code.table_entries(table).enumerate() {
            // Another table most likely starts here. But the address may be one that an index is yet to be added to.
            let is_past_next = next.is_some_and(|&(next, _)| table + 4 * index as u64 >= next);
            if is_past_next && !(own.start..=own.end).contains(&to) {
                break;
            }
            if index == MAX_TABLE_ENTRIES {
                groups.refusals[part] = Some(Refusal::UnknownJump);
                break;
            }
            if to != own.end {
                findings.edges.push(Edge { from: Some(part), to, via: ReferenceKind::Table });
            }
        }
    }
}

/// Joins the parts that belong to one function, as a disjoint-set forest.
struct Groups<'a> {
    code: &'a Code<'a>,
    parents: Vec<usize>,
    /// Whether a part is known to be entered as a function.
    is_called: Vec<bool>,
    refusals: Vec<Option<Refusal>>,
}

impl<'a> Groups<'a> {
    fn new(code: &'a Code<'a>, is_called: Vec<bool>) -> Groups<'a> {
        let count = code.parts.len();
        Groups { code, parents: (0..count).collect(), is_called, refusals: vec![None; count] }
    }

    fn root(&mut self, mut part: usize) -> usize {
        while self.parents[part] != part {
            self.parents[part] = self.parents[self.parents[part]];
            part = self.parents[part];
        }
        part
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.parents[a.max(b)] = a.min(b);
    }

    /// Whether each part is a piece that the compiler has moved out of a function.
    fn find_fragments(&mut self, edges: &[Edge]) -> Vec<bool> {
        let (code, parts) = (self.code, &self.code.parts);
        // Without a frame or a name, gcc's cold part looks like a function. But its unwind record follows that of its
        // function, it lies before that, and nothing else refers to it.
        let mut is_cold_part: Vec<Option<bool>> = vec![None; parts.len()];
        for edge in edges {
            let Some(to) = code.part_at(edge.to) else { continue };
            let follows = |from: usize| parts[to].order == parts[from].order + 1 && to < from;
            if matches!(edge.via, ReferenceKind::Jump | ReferenceKind::Table)
                && edge.from.is_some_and(follows)
            {
                is_cold_part[to].get_or_insert(true);
            } else if edge.to == parts[to].range.start && edge.via != ReferenceKind::Table {
                is_cold_part[to] = Some(false);
            }
        }
        let is_fragment = |(index, part): (usize, &super::code::Part)| match part.role {
            Role::Fragment => true,
            Role::Unnamed => {
                is_cold_part[index] == Some(true)
                    && !self.is_called[index]
                    && code.pointers.binary_search(&part.range.start).is_err()
            }
            _ => false,
        };
        parts.iter().enumerate().map(is_fragment).collect()
    }

    fn into_functions(mut self, edges: &[Edge]) -> Vec<Function> {
        let (code, is_fragment) = (self.code, self.find_fragments(edges));
        for edge in edges {
            let Some(to) = code.part_at(edge.to) else { continue };
            let is_inside = is_fragment[to] || edge.to != code.parts[to].range.start;
            match (edge.via, edge.from) {
                (ReferenceKind::Jump, Some(from)) if is_inside => self.join(from, to),
                (ReferenceKind::Table, Some(from)) if is_fragment[to] => self.join(from, to),
                (ReferenceKind::Jump | ReferenceKind::Call, _) if is_inside => {
                    self.refusals[to] = Some(Refusal::SharedCode)
                }
                (ReferenceKind::Data, Some(_)) => self.refusals[to] = Some(Refusal::Undecodable),
                _ => {}
            }
        }
        for (index, part) in code.parts.iter().enumerate() {
            for to in part.landing_pads.iter().filter_map(|&pad| code.part_at(pad)) {
                self.join(index, to);
            }
            if is_fragment[index] && self.is_called[index] {
                self.refusals[index] = Some(Refusal::IrregularFrame);
            }
            self.refusals[index] = part.refusal.or(self.refusals[index]);
        }
        let mut members = vec![Vec::new(); code.parts.len()];
        for part in 0..code.parts.len() {
            members[self.root(part)].push(part);
        }
        let mut functions = Vec::new();
        for parts in members {
            let entries: Vec<_> = parts.iter().copied().filter(|&part| !is_fragment[part]).collect();
            let refusal = parts.iter().find_map(|&part| self.refusals[part]);
            match entries[..] {
                [entry] if code.parts[entry].role == Role::StartUp => {}
                [entry] => {
                    functions.push(Function { address: code.parts[entry].range.start, parts, refusal })
                }
                _ => functions.extend(entries.iter().map(|&entry| Function {
                    address: code.parts[entry].range.start,
                    parts: vec![entry],
                    refusal: Some(Refusal::SharedCode),
                })),
            }
        }
        functions.sort_unstable_by_key(|function| function.address);
        functions
    }
}
