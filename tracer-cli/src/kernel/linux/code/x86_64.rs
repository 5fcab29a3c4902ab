//! The registers of x86-64, and the instructions by which a function is left.

use std::ops::Range;

use addr2line::gimli::{CfaRule, X86_64};
use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};

use super::{Code, Part};

pub const BREAKPOINTS: usize = 4;
/// `rax` to the flags, and `r8` to `r15`, in the numbers of asm/perf_regs.h.
pub const REGISTER_MASK: u64 = 0xff_03ff;
/// The unwind rule at a function's first instruction.
pub const FRAMELESS: CfaRule<usize> = CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 };

/// A sample's registers, in its order.
const SAMPLED: [&str; 18] = [
    "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "rip", "flags", "r8", "r9", "r10", "r11", "r12",
    "r13", "r14", "r15",
];
/// The place in a sample of each register, by DWARF's numbers and by those in instructions.
const BY_DWARF: [usize; 16] = [0, 3, 2, 1, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17];
const BY_ENCODING: [usize; 16] = [0, 2, 3, 1, 7, 6, 4, 5, 10, 11, 12, 13, 14, 15, 16, 17];
/// A function with more pieces than this is not what a compiler has made.
const MAX_PARTS: usize = 64;

/// A register, by its place in a sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampled(usize);

impl Sampled {
    pub const ARGUMENTS: [Sampled; 6] =
        [Sampled(5), Sampled(4), Sampled(3), Sampled(2), Sampled(10), Sampled(11)];
    pub const RESULT: Sampled = Sampled(0);

    pub fn from_dwarf(number: u16) -> Option<Sampled> {
        BY_DWARF.get(usize::from(number)).copied().map(Sampled)
    }

    pub fn name(self) -> &'static str {
        SAMPLED[self.0]
    }
}

pub struct Registers([u64; SAMPLED.len()]);

impl Registers {
    pub fn from_sample(words: &[[u8; 8]]) -> Option<Registers> {
        words.first_chunk().map(|words| Registers(words.map(u64::from_ne_bytes)))
    }

    pub fn get(&self, register: Sampled) -> u64 {
        self.0[register.0]
    }

    pub fn sp(&self) -> u64 {
        self.0[7]
    }

    pub fn pc(&self) -> u64 {
        self.0[8]
    }

    fn meets(&self, condition: ConditionCode) -> bool {
        use ConditionCode::{a, ae, b, be, e, g, ge, l, le, ne, no, np, ns, o, p, s};
        let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| self.0[9] >> bit & 1 != 0);
        let holds = match condition {
            o | no => overflow,
            b | ae => carry,
            e | ne => zero,
            be | a => carry || zero,
            s | ns => sign,
            p | np => parity,
            l | ge => sign != overflow,
            le | g => zero || sign != overflow,
            ConditionCode::None => true,
        };
        holds != matches!(condition, no | ae | ne | a | ns | np | ge | g)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Return,
    /// To another function, if the condition is met.
    Jump(ConditionCode),
    /// To the address in a register, which may be in the same function.
    JumpTo(Sampled),
}

impl Exit {
    pub fn leaves(self, registers: &Registers, is_inside: impl Fn(u64) -> bool) -> bool {
        match self {
            Exit::Return => true,
            Exit::Jump(condition) => registers.meets(condition),
            Exit::JumpTo(register) => !is_inside(registers.get(register)),
        }
    }
}

fn decode<'a>(code: &'a Code, range: &Range<u64>) -> impl Iterator<Item = Instruction> + use<'a> {
    Decoder::with_ip(64, code.code(range), range.start, DecoderOptions::NONE).into_iter()
}

/// A uprobe in mid-instruction changes what the program does, and a breakpoint there is never hit.
pub fn check_boundary(code: &Code, start: u64, address: u64) -> Result<(), String> {
    let mut instructions = decode(code, &(start..address.saturating_add(16)));
    match instructions.find(|it| it.is_invalid() || it.next_ip() > address) {
        Some(found) if !found.is_invalid() && found.ip() == address => Ok(()),
        Some(found) if !found.is_invalid() => Err(format!(
            "that address is in the middle of an instruction; the nearest start at {:#x} and {:#x} in the file",
            found.ip(),
            found.next_ip()
        )),
        _ => Err("there is data or an unknown instruction at or before that address, so it may not be an instruction's start".into()),
    }
}

/// Past the marker for indirect calls, which changes nothing and is slow to step over.
pub fn first_instruction(code: &Code, function: u64) -> u64 {
    let first = decode(code, &(function..function.saturating_add(16))).next();
    first.filter(|it| it.mnemonic() == Mnemonic::Endbr64).map_or(function, |marker| marker.next_ip())
}

pub struct Shape {
    pub entry: u64,
    /// Whether it has a jump to there.
    pub loops: bool,
    /// Those of its main part first, by address.
    pub exits: Vec<(u64, Exit)>,
    pub body: Vec<Range<u64>>,
}

impl Shape {
    pub fn of(code: &Code, main: &Part) -> Result<Shape, String> {
        let entry = first_instruction(code, main.range.start);
        let mut shape = Shape { entry, loops: false, exits: Vec::new(), body: vec![main.range.clone()] };
        let mut next = 0;
        while let Some(range) = shape.body.get(next).cloned() {
            let mut previous = Instruction::default();
            for instruction in decode(code, &range) {
                if instruction.is_invalid() {
                    let address = instruction.ip();
                    return Err(format!(
                        "its function has data or an unknown instruction at {address:#x}, so its exits cannot be found"
                    ));
                }
                let exit = shape.follow(code, &instruction, &previous);
                shape.exits.extend(exit.map(|exit| (instruction.ip(), exit)));
                previous = instruction;
            }
            next += 1;
        }
        Ok(shape)
    }

    fn follow(&mut self, code: &Code, instruction: &Instruction, previous: &Instruction) -> Option<Exit> {
        // Only a jump that leaves nothing on the stack but the return address can be a tail call.
        let has_frame = || code.has_frame(instruction.ip()) == Some(true);
        match instruction.flow_control() {
            FlowControl::Return => Some(Exit::Return),
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                let target = instruction.near_branch_target();
                self.loops |= (self.body[0].start..=self.entry).contains(&target);
                if self.body.iter().any(|part| part.contains(&target)) {
                    return None;
                }
                let has_frame = has_frame();
                match code
                    .part_at(target)
                    .filter(|part| self.body.len() < MAX_PARTS && (has_frame || self.owns(code, part)))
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
                // A switch adds an entry of its table to the table's address.
                let is_switch = previous.mnemonic() == Mnemonic::Add
                    && previous.op1_kind() == OpKind::Register
                    && previous.op0_register() == register;
                (!is_switch).then(|| Exit::JumpTo(Sampled(BY_ENCODING[register.number() % 16])))
            }
            FlowControl::IndirectBranch => {
                (!self.is_switch(code, instruction)).then_some(Exit::Jump(ConditionCode::None))
            }
            _ => None,
        }
    }

    /// Whether a jump goes through a table of addresses in this function.
    fn is_switch(&self, code: &Code, jump: &Instruction) -> bool {
        let table = jump.memory_displacement64();
        let first = code
            .code(&(table..table.saturating_add(8)))
            .first_chunk()
            .map(|entry| u64::from_le_bytes(*entry));
        let is_own = |target: u64| {
            self.body.iter().any(|part| part.contains(&target))
                || code.part_at(target).is_some_and(|part| self.owns(code, part))
        };
        jump.memory_base() == Register::None
            && jump.memory_index() != Register::None
            && first.is_some_and(is_own)
    }

    /// Whether a part that this function jumps to is a piece of it. Without symbols, a jump back tells.
    fn owns(&self, code: &Code, part: &Part) -> bool {
        let inside = self.entry + 1..self.body[0].end;
        part.is_cold
            || decode(code, &part.range)
                .any(|it| !it.is_call_near() && inside.contains(&it.near_branch_target()))
    }
}

#[cfg(test)]
#[test]
fn conditions_are_those_of_a_comparison() {
    use ConditionCode::{a, ae, b, be, e, g, ge, l, le, ne};
    for (x, y) in [(1i8, 2i8), (2, 1), (3, 3), (-1, 1), (1, -1), (-128, 1), (127, -1)] {
        let (difference, overflow) = x.overflowing_sub(y);
        let mut registers = Registers([0; 18]);
        let flags = [((x as u8) < y as u8, 0), (difference == 0, 6), (difference < 0, 7), (overflow, 11)];
        registers.0[9] = flags.into_iter().map(|(is_set, bit)| u64::from(is_set) << bit).sum();
        assert_eq!(
            [l, le, g, ge, e, ne].map(|it| registers.meets(it)),
            [x < y, x <= y, x > y, x >= y, x == y, x != y]
        );
        let (x, y) = (x as u8, y as u8);
        assert_eq!([b, be, a, ae].map(|it| registers.meets(it)), [x < y, x <= y, x > y, x >= y]);
    }
}
