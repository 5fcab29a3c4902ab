//! The instructions by which a function is entered and left.

use std::ops::Range;

use addr2line::gimli::{CfaRule, X86_64};
use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{LOOKBACK, decode, is_switch};
use crate::binary::image::{Image, Part};

/// A function with more pieces than this is not what a compiler has made.
const MAX_PARTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Return,
    /// To another function, if the condition is met.
    Jump(ConditionCode),
    /// To the address in a register, which may be in the same function.
    JumpTo(Register),
}

/// Whether the unwind table says that the stack holds more than the return address at an instruction.
pub fn has_frame(image: &Image, address: u64) -> bool {
    image
        .cfa_rule(address)
        .is_some_and(|rule| rule != CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 })
}

/// Past the marker for indirect calls, which changes nothing and is slow to step over.
pub fn first_instruction(image: &Image, function: u64) -> u64 {
    match decode(image, &(function..u64::MAX)).next() {
        Some(first) if first.mnemonic() == Mnemonic::Endbr64 => first.next_ip(),
        _ => function,
    }
}

/// A function's entry and exits, and the code between them.
pub struct Outline {
    pub entry: u64,
    /// Whether it has a jump to there.
    pub loops: bool,
    /// Those of its main part first, by address.
    pub exits: Vec<(u64, Exit)>,
    pub body: Vec<Range<u64>>,
}

impl Outline {
    pub fn of(image: &Image, main: Range<u64>) -> Result<Outline, String> {
        let entry = first_instruction(image, main.start);
        let mut outline = Outline { entry, loops: false, exits: Vec::new(), body: vec![main] };
        let mut next = 0;
        while let Some(range) = outline.body.get(next).cloned() {
            // The instructions since the last that does not go on to the next.
            let mut in_line = Vec::new();
            for instruction in decode(image, &range) {
                if instruction.is_invalid() {
                    let address = instruction.ip();
                    return Err(format!(
                        "its function has data or an unknown instruction at {address:#x}, so its exits cannot be found"
                    ));
                }
                let exit = outline.follow(image, &instruction, &in_line);
                outline.exits.extend(exit.map(|exit| (instruction.ip(), exit)));
                match instruction.flow_control() {
                    FlowControl::Next | FlowControl::ConditionalBranch => in_line.push(instruction),
                    _ => in_line.clear(),
                }
            }
            next += 1;
        }
        Ok(outline)
    }

    fn follow(&mut self, image: &Image, instruction: &Instruction, earlier: &[Instruction]) -> Option<Exit> {
        // Only a jump that leaves nothing on the stack but the return address can be a tail call.
        let has_frame = || has_frame(image, instruction.ip());
        match instruction.flow_control() {
            FlowControl::Return => Some(Exit::Return),
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                let target = instruction.near_branch_target();
                self.loops |= (self.body[0].start..=self.entry).contains(&target);
                if self.body.iter().any(|part| part.contains(&target)) {
                    return None;
                }
                let has_frame = has_frame();
                match image
                    .part_at(target)
                    .filter(|part| self.body.len() < MAX_PARTS && (has_frame || self.owns(image, part)))
                {
                    Some(part) => self.body.push(part.range.clone()),
                    None if has_frame => {}
                    None => return Some(Exit::Jump(instruction.condition_code())),
                }
                None
            }
            FlowControl::IndirectBranch if has_frame() => None,
            FlowControl::IndirectBranch if instruction.op0_kind() == OpKind::Register => {
                let register = instruction.op0_register();
                let earlier = earlier.iter().rev().take(LOOKBACK).copied();
                (!is_switch(register, earlier)).then_some(Exit::JumpTo(register))
            }
            FlowControl::IndirectBranch => {
                (!self.has_own_table(image, instruction)).then_some(Exit::Jump(ConditionCode::None))
            }
            _ => None,
        }
    }

    /// Whether a jump goes through a table of addresses in this function.
    fn has_own_table(&self, image: &Image, jump: &Instruction) -> bool {
        let table = jump.memory_displacement64();
        let first = image.bytes_from(table).first_chunk().map(|entry| u64::from_le_bytes(*entry));
        let is_own = |target: u64| {
            self.body.iter().any(|part| part.contains(&target))
                || image.part_at(target).is_some_and(|part| self.owns(image, part))
        };
        jump.memory_base() == Register::None
            && jump.memory_index() != Register::None
            && first.is_some_and(is_own)
    }

    /// Whether a part that this function jumps to is a piece of it. Without symbols, a jump back tells.
    fn owns(&self, image: &Image, part: &Part) -> bool {
        let inside = self.entry + 1..self.body[0].end;
        part.is_cold
            || decode(image, &part.range)
                .any(|it| !it.is_call_near() && inside.contains(&it.near_branch_target()))
    }
}
