//! The second pass, over one function: its instructions, how control reaches each, and where it leaves.

use std::ops::Range;

use super::code::{Code, Import};
use super::cpu;
use super::instruction::{Flow, Instruction, Target};
use super::refusal::Refusal;
use super::survey::{Function, Survey};

/// An instruction, and its place in the function's control flow.
pub struct Node {
    pub instruction: Instruction,
    /// Control can arrive here in a way that cannot be redirected, so this address must go on working.
    pub is_pinned: bool,
    /// A table, a pointer or an exception can lead here.
    pub is_indirect_target: bool,
    /// The node that a direct jump goes to, if that is in this function.
    pub target: Option<usize>,
    pub exit: Exit,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Never,
    /// The function ends here, or for a conditional jump when that is taken.
    Always,
    /// An indirect jump, which ends the function unless its target turns out to be inside it.
    IfOutside,
}

pub struct Body {
    pub address: u64,
    /// The ranges of its parts.
    pub ranges: Vec<Range<u64>>,
    /// By address, without the padding that is never run.
    pub nodes: Vec<Node>,
    /// The first node after any marker for indirect calls.
    pub entry: usize,
    /// The padding that is never run, inside its parts and after them.
    pub padding: Vec<Range<u64>>,
    /// The target and source of each direct jump within the function, sorted.
    jumps: Vec<(usize, usize)>,
}

impl Body {
    pub fn of(code: &Code, survey: &Survey, function: &Function) -> Result<Body, Refusal> {
        if let Some(refusal) = function.refusal {
            return Err(refusal);
        }
        let ranges: Vec<_> = function.parts.iter().map(|&part| code.parts[part].range.clone()).collect();
        let mut instructions = Vec::new();
        for range in &ranges {
            cpu::decode(code, range.start, code.bytes(range), &mut instructions);
        }
        let mut indirect: Vec<u64> = Vec::new();
        for &part in &function.parts {
            indirect.extend(survey.indirect_targets(&code.parts[part].range));
            indirect.extend(&code.parts[part].landing_pads);
        }
        indirect.sort_unstable();
        let mut body = Body {
            address: function.address,
            ranges,
            nodes: Vec::with_capacity(instructions.len()),
            entry: 0,
            padding: Vec::new(),
            jumps: Vec::new(),
        };
        body.add_nodes(&instructions, &indirect);
        for &part in &function.parts {
            body.check_end(code.parts[part].range.end, survey.padding[part])?;
            if code.parts[part].landing_pads.iter().any(|&pad| body.node_at(pad).is_none()) {
                return Err(Refusal::Undecodable);
            }
        }
        body.entry = body.node_at(function.address).ok_or(Refusal::Undecodable)?;
        if body.nodes[body.entry].instruction.flow == Flow::Marker {
            body.entry = body.node_at(body.nodes[body.entry].instruction.end()).ok_or(Refusal::NoRoom)?;
            let address = body.nodes[body.entry].instruction.address;
            if !survey.table_targets(&(address..address + 1)).is_empty() {
                return Err(Refusal::UnknownJump);
            }
            body.nodes[body.entry].is_pinned = true;
        }
        body.find_exits(code, survey)?;
        Ok(body)
    }

    fn add_nodes(&mut self, instructions: &[Instruction], indirect: &[u64]) {
        let mut direct: Vec<_> =
            instructions.iter().filter(|it| it.is_direct_jump()).map(|it| it.operand).collect();
        direct.sort_unstable();
        let mut is_reached = true;
        for &instruction in instructions {
            let address = instruction.address;
            let starts_part = self.ranges.binary_search_by_key(&address, |range| range.start).is_ok();
            let is_indirect_target = indirect.binary_search(&address).is_ok();
            is_reached =
                is_reached || starts_part || is_indirect_target || direct.binary_search(&address).is_ok();
            if !is_reached && instruction.is_filler() {
                self.padding.push(address..instruction.end());
                continue;
            }
            let follows_call = self.nodes.last().is_some_and(|before| before.instruction.is_call());
            // Code that nothing is known to reach is reached in some way that was not found.
            let is_pinned = starts_part || is_indirect_target || follows_call || !is_reached;
            self.nodes.push(Node {
                instruction,
                is_pinned,
                is_indirect_target,
                target: None,
                exit: Exit::Never,
            });
            is_reached = instruction.falls_through();
        }
    }

    /// Checks that control cannot run past the `end` of a part, and adds the `padding` there.
    fn check_end(&mut self, end: u64, padding: u32) -> Result<(), Refusal> {
        let before = &self.nodes[..self.nodes.partition_point(|node| node.instruction.address < end)];
        let mut instructions = before.iter().rev().map(|node| node.instruction);
        // A compiler may put padding after a call that never returns.
        let last = instructions.find(|it| it.flow != Flow::Padding).ok_or(Refusal::FallsThrough)?;
        let never_goes_on =
            last.is_call() || last.always_faults || matches!(last.flow, Flow::Stop | Flow::Trap);
        if before.last().is_some_and(|node| !node.instruction.falls_through()) {
            self.padding.push(end..end + u64::from(padding));
        } else if last.flow == Flow::Invalid {
            return Err(Refusal::Undecodable);
        } else if last.falls_through() && !never_goes_on {
            return Err(Refusal::FallsThrough);
        }
        Ok(())
    }

    fn find_exits(&mut self, code: &Code, survey: &Survey) -> Result<(), Refusal> {
        let is_label = |node: &Node| node.is_indirect_target && node.instruction.address != self.address;
        let has_labels = self.nodes.iter().any(is_label);
        let has_table = self.ranges.iter().any(|range| !survey.table_targets(range).is_empty());
        let takes_label = self.nodes.iter().any(|Node { instruction, .. }| {
            instruction.takes_address
                && instruction.operand != self.address
                && self.node_at(instruction.operand).is_some()
        });
        for index in 0..self.nodes.len() {
            let instruction = self.nodes[index].instruction;
            if code.import_used_by(&instruction).is_some_and(|(_, import)| import == Import::SetsLandingPad) {
                return Err(Refusal::Unwinder);
            }
            let is_frameless = || code.is_frameless(instruction.address);
            self.nodes[index].exit = match instruction.flow {
                Flow::Invalid => return Err(Refusal::Undecodable),
                Flow::Unsupported => return Err(Refusal::Unsupported),
                Flow::LoadsStackPointer if !code.has_frame_pointer(instruction.address) => {
                    return Err(Refusal::IrregularFrame);
                }
                Flow::Return if is_frameless() => Exit::Always,
                Flow::Return => return Err(Refusal::IrregularFrame),
                Flow::Jump | Flow::Branch => self.follow_jump(code, index)?,
                Flow::IndirectJump(Target::Switch) if has_table => Exit::Never,
                Flow::IndirectJump(Target::Switch) => return Err(Refusal::UnknownJump),
                // It may add an offset to the address of a label.
                Flow::IndirectJump(Target::Computed) if takes_label || !has_table => {
                    return Err(Refusal::UnknownJump);
                }
                Flow::IndirectJump(Target::Variable) if is_frameless() && !takes_label => Exit::Always,
                Flow::IndirectJump(_) => match (is_frameless(), has_labels) {
                    (true, true) => Exit::IfOutside,
                    (true, false) => Exit::Always,
                    (false, true) => Exit::Never,
                    (false, false) => return Err(Refusal::UnknownJump),
                },
                _ => Exit::Never,
            };
        }
        self.jumps.sort_unstable();
        Ok(())
    }

    fn follow_jump(&mut self, code: &Code, index: usize) -> Result<Exit, Refusal> {
        let Instruction { address, operand: to, .. } = self.nodes[index].instruction;
        // A jump to the function's start is a loop, unless it follows an epilogue or goes to a marker, which the
        // entry's event comes after. Then it is a tail call.
        let calls_itself = to == self.address
            && (self.nodes[self.entry].instruction.address != to
                || (self.adjoins_previous(index) && !code.is_frameless(address - 1)));
        if self.ranges.iter().any(|range| range.contains(&to)) && !calls_itself {
            let target = self.node_at(to).ok_or(Refusal::Undecodable)?;
            self.nodes[index].target = Some(target);
            self.jumps.push((target, index));
            Ok(Exit::Never)
        } else if !code.is_near(to) {
            Err(Refusal::UnknownJump)
        } else if code.is_frameless(address) {
            Ok(Exit::Always)
        } else if self.ranges.iter().any(|range| range.end == to) {
            Ok(Exit::Never)
        } else {
            Err(Refusal::IrregularFrame)
        }
    }

    pub fn node_at(&self, address: u64) -> Option<usize> {
        self.nodes.binary_search_by_key(&address, |node| node.instruction.address).ok()
    }

    /// The direct jumps of this function that go to a node.
    pub fn jumps_to(&self, node: usize) -> impl Iterator<Item = usize> {
        let rest = &self.jumps[self.jumps.partition_point(|&(target, _)| target < node)..];
        rest.iter().take_while(move |&&(target, _)| target == node).map(|&(_, source)| source)
    }

    /// Whether a node starts where the one before it ends.
    pub fn adjoins_previous(&self, node: usize) -> bool {
        node > 0
            && node < self.nodes.len()
            && self.nodes[node - 1].instruction.end() == self.nodes[node].instruction.address
    }
}
