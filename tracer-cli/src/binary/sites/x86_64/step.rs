//! Instructions, reduced to what they do to addresses and to the flow of control.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

use super::{Survey, constant_in_code};
use crate::binary::image::{Area, Part};
use crate::binary::sites::callee::{Callee, callee_in_slot};
use crate::binary::sites::{Hook, Patch, Site};

/// A general register, by its number in the encoding.
pub type Reg = usize;
pub const RSP: Reg = 4;
pub const RBP: Reg = 5;
pub const RDI: Reg = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Unknown,
    Address(u32),
    /// What this entry of the offset table holds.
    Slot(u32),
    /// Relative to the stack pointer at the function's entry.
    Stack(i32),
    /// One of the targets of the jump table that is there.
    Case(u32),
}

/// A register plus a constant.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub base: Reg,
    pub offset: i32,
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    /// What fills the gaps between blocks.
    Padding,
    /// Changes these registers, one bit each, and this many bytes of memory, to who knows what.
    Clobber(u16, Option<(Place, u32)>),
    Set(Reg, Value),
    Point(Reg, Place),
    /// A conditional move.
    Choose(Reg, Reg),
    Add(Reg, Reg),
    Load(Reg, Place),
    Store(Place, Reg),
    StoreValue(Place, Value),
    Push,
    Pop(Reg),
    Leave,
    AlignStack,
    Call {
        returns: bool,
    },
    Jump(u64),
    Branch(u64),
    JumpTo(Reg),
    /// Through memory. The address is that of a table of whole addresses, if it is in the instruction.
    JumpThrough(Option<u64>),
    Stop,
}

pub struct Step {
    pub address: u64,
    pub op: Op,
    /// An index into the unit's sites.
    pub site: Option<u32>,
}

/// A unit's code, by address.
#[derive(Default)]
pub struct Unit {
    pub steps: Vec<Step>,
    pub sites: Vec<Site>,
    /// It has bytes that are no instruction, or one whose effect on the flow of control is not known here.
    pub is_obscure: bool,
}

impl Op {
    pub fn goes_on(self) -> bool {
        !matches!(
            self,
            Op::Call { returns: false } | Op::Jump(_) | Op::JumpTo(_) | Op::JumpThrough(_) | Op::Stop
        )
    }
}

fn general(register: Register) -> Option<Reg> {
    register.is_gpr().then(|| register.full_register().number())
}

fn bit(register: Register) -> u16 {
    general(register).map_or(0, |number| 1 << number)
}

fn place(instruction: &Instruction) -> Option<Place> {
    let base = instruction.memory_base();
    let is_plain =
        base.is_gpr64() && instruction.memory_index() == Register::None && !instruction.has_segment_prefix();
    is_plain.then(|| Place { base: base.number(), offset: instruction.memory_displacement64() as i32 })
}

/// A call becomes a `test` of the same length, which only changes the flags, and a tail jump a `ret`.
fn patch(instruction: &[u8]) -> Option<Patch> {
    let replacement = match instruction {
        [0xe8, _, _, _, _] => 0xa9,
        [0xff, 0x15, _, _, _, _] => 0x85,
        [0xe9, _, _, _, _] | [0xff, 0x25, _, _, _, _] => 0xc3,
        _ => return None,
    };
    let mut bytes = [0; 6];
    bytes[..instruction.len()].copy_from_slice(instruction);
    Some(Patch { bytes, len: instruction.len() as u8, replacement })
}

pub struct Reader<'a> {
    survey: &'a Survey<'a>,
    details: InstructionInfoFactory,
}

impl<'a> Reader<'a> {
    pub fn new(survey: &'a Survey<'a>) -> Reader<'a> {
        Reader { survey, details: InstructionInfoFactory::new() }
    }

    pub fn read(&mut self, parts: &[&Part]) -> Unit {
        let (mut unit, mut instruction) = (Unit::default(), Instruction::default());
        for Part { range, .. } in parts {
            let code = self.survey.image.code(range).unwrap_or_default();
            let mut decoder = Decoder::with_ip(64, code, range.start, DecoderOptions::NONE);
            while decoder.can_decode() {
                let start = decoder.position();
                decoder.decode_out(&mut instruction);
                let (op, hook) = match instruction.flow_control() {
                    FlowControl::Next => (Some(self.effect(&instruction)), None),
                    _ => self.control(&instruction),
                };
                let (address, site) = (instruction.ip(), hook.map(|_| unit.sites.len() as u32));
                unit.sites.extend(hook.map(|hook| Site {
                    address,
                    hook,
                    owner: None,
                    patch: patch(&code[start..decoder.position()]),
                }));
                unit.is_obscure |= op.is_none();
                unit.steps.push(Step { address, op: op.unwrap_or(Op::Stop), site });
            }
        }
        unit
    }

    fn control(&self, instruction: &Instruction) -> (Option<Op>, Option<Hook>) {
        let target = (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64());
        let callee = match target {
            Some(target) => self.survey.callee(target),
            None if instruction.is_ip_rel_memory_operand() => {
                callee_in_slot(self.survey.image, instruction.ip_rel_memory_address())
            }
            None => Callee::Other,
        };
        let hook = if let Callee::Hook(hook) = callee { Some(hook) } else { None };
        let op = match instruction.flow_control() {
            FlowControl::Call | FlowControl::IndirectCall => {
                Some(Op::Call { returns: callee != Callee::NeverReturns })
            }
            FlowControl::UnconditionalBranch => target.map(Op::Jump),
            // `loop` changes a register as well.
            FlowControl::ConditionalBranch if instruction.is_loop() || instruction.is_loopcc() => None,
            FlowControl::ConditionalBranch => target.map(Op::Branch),
            FlowControl::IndirectBranch if hook.is_some() => Some(Op::Stop),
            FlowControl::IndirectBranch => Some(general(instruction.op0_register()).map_or_else(
                || {
                    Op::JumpThrough(
                        (instruction.memory_base() == Register::None)
                            .then(|| instruction.memory_displacement64()),
                    )
                },
                Op::JumpTo,
            )),
            FlowControl::Return => Some(Op::Stop),
            FlowControl::Interrupt if instruction.mnemonic() == Mnemonic::Int3 => Some(Op::Padding),
            FlowControl::Interrupt => Some(Op::Call { returns: true }),
            FlowControl::Exception if !instruction.is_invalid() => Some(Op::Stop),
            _ => None,
        };
        (op, hook)
    }

    fn effect(&mut self, instruction: &Instruction) -> Op {
        self.known_effect(instruction).unwrap_or_else(|| self.clobber(instruction))
    }

    fn known_effect(&self, instruction: &Instruction) -> Option<Op> {
        let image = self.survey.image;
        let (to, from) = (general(instruction.op0_register()), general(instruction.op1_register()));
        let is_wide = instruction.op0_register().is_gpr64();
        let relative = || u32::try_from(instruction.ip_rel_memory_address()).ok();
        let constant =
            || u32::try_from(constant_in_code(image, instruction).filter(|_| image.is_fixed)?).ok();
        let moved = |by: i64| Some(Op::Point(to?, Place { base: to?, offset: by.try_into().ok()? }));
        Some(match (instruction.mnemonic(), instruction.code()) {
            (Mnemonic::Nop, _) => Op::Padding,
            (Mnemonic::Cmp | Mnemonic::Test, _) => Op::Clobber(0, None),
            (Mnemonic::Mov, Code::Mov_r64_rm64 | Code::Mov_rm64_r64) => match (to, from) {
                (Some(to), Some(from)) => Op::Point(to, Place { base: from, offset: 0 }),
                (None, _) => Op::Store(place(instruction)?, from?),
                _ if instruction.is_ip_rel_memory_operand() => {
                    let slot = relative().filter(|&slot| image.area(slot.into()) == Some(Area::OffsetTable));
                    Op::Set(to?, slot.map_or(Value::Unknown, Value::Slot))
                }
                _ => Op::Load(to?, place(instruction)?),
            },
            (Mnemonic::Mov, _) if to.is_some() => {
                Op::Set(to?, constant().map_or(Value::Unknown, Value::Address))
            }
            (Mnemonic::Mov, Code::Mov_rm64_imm32) => {
                Op::StoreValue(place(instruction)?, Value::Address(constant()?))
            }
            (Mnemonic::Lea, _) if is_wide && instruction.is_ip_rel_memory_operand() => {
                Op::Set(to?, Value::Address(relative()?))
            }
            (Mnemonic::Lea, _) if is_wide => Op::Point(to?, place(instruction)?),
            (_, Code::Add_rm64_imm8 | Code::Add_rm64_imm32) => moved(instruction.immediate(1) as i64)?,
            (_, Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32) => moved(-(instruction.immediate(1) as i64))?,
            (_, Code::Add_rm64_r64 | Code::Add_r64_rm64) => Op::Add(to?, from?),
            (_, Code::And_rm64_imm8 | Code::And_rm64_imm32) if to == Some(RSP) => Op::AlignStack,
            (Mnemonic::Push, _) if instruction.stack_pointer_increment() == -8 => Op::Push,
            (_, Code::Pop_r64) => Op::Pop(to?),
            (_, Code::Leaveq) => Op::Leave,
            (Mnemonic::Cmove | Mnemonic::Cmovne, _) if is_wide => Op::Choose(to?, from?),
            // The commonest of the rest, which are slow to ask the details of.
            (Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd | Mnemonic::Lea, _)
            | (Mnemonic::Add | Mnemonic::Sub | Mnemonic::And | Mnemonic::Or | Mnemonic::Xor, _)
            | (Mnemonic::Shl | Mnemonic::Shr | Mnemonic::Sar, _) => Op::Set(to?, Value::Unknown),
            _ => return None,
        })
    }

    fn clobber(&mut self, instruction: &Instruction) -> Op {
        let details = self.details.info(instruction);
        let writes = |access| {
            !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
        };
        let registers = details.used_registers().iter().filter(|used| writes(used.access()));
        let store = details.used_memory().iter().find(|used| writes(used.access())).and_then(|used| {
            // With an index it is to an array, which is never where the compiler keeps a register.
            let base = general(used.base()).filter(|_| used.index() == Register::None)?;
            Some((
                Place { base, offset: used.displacement() as i32 },
                used.memory_size().size().max(1) as u32,
            ))
        });
        Op::Clobber(registers.fold(0, |all, used| all | bit(used.register())), store)
    }
}
