//! Machine code as the planner's [`Instruction`]s.

use std::ops::Range;

use iced_x86::{Code as Opcode, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use crate::binary::{Image, x86_64};
use crate::instrument::plan::code::Code;
use crate::instrument::plan::instruction::{Flow, Instruction, Target};

/// The kernel checks for this number before the abort handler of a restartable sequence.
const RSEQ_SIGNATURE: u64 = 0x5305_3053;

type Decoded = iced_x86::Instruction;

/// Appends the instructions of `bytes`, which are at `address`.
pub fn decode(code: &Code, address: u64, bytes: &[u8], out: &mut Vec<Instruction>) {
    let (mut decoder, first) = (Decoder::with_ip(64, bytes, address, DecoderOptions::NONE), out.len());
    let mut decoded = Decoded::default();
    while decoder.can_decode() {
        decoder.decode_out(&mut decoded);
        let mut instruction = Instruction {
            address: decoded.ip(),
            len: decoded.len() as u8,
            flow: flow_of(&decoded),
            operand: 0,
            relative_field: 0,
            is_movable: true,
            takes_address: false,
            always_faults: stores_to_first_page(&decoded),
        };
        if decoded.op0_kind() == OpKind::NearBranch64 {
            instruction.operand = decoded.near_branch64();
        } else if decoded.is_ip_rel_memory_operand() {
            instruction.operand = decoded.ip_rel_memory_address();
            instruction.relative_field = decoder.get_constant_offsets(&decoded).displacement_offset() as u8;
            instruction.takes_address = decoded.mnemonic() == Mnemonic::Lea;
            instruction.is_movable =
                decoded.memory_base() == Register::RIP && code.is_near(instruction.operand);
        } else if code.is_fixed {
            instruction.operand = absolute_address(&decoded);
            instruction.takes_address = instruction.operand != 0;
        }
        if let Flow::IndirectJump(target) = &mut instruction.flow {
            *target = target_of(&decoded, &out[first..], address, bytes);
        }
        instruction.is_movable &= is_movable(&decoded, instruction.flow);
        out.push(instruction);
    }
}

fn flow_of(decoded: &Decoded) -> Flow {
    match decoded.flow_control() {
        FlowControl::Next => match decoded.mnemonic() {
            Mnemonic::Nop | Mnemonic::Ud1 if decoded.memory_displacement32() == RSEQ_SIGNATURE as u32 => {
                Flow::Unsupported
            }
            Mnemonic::Nop => Flow::Padding,
            Mnemonic::Endbr64 => Flow::Marker,
            Mnemonic::Hlt => Flow::Stop,
            Mnemonic::Wrfsbase => Flow::Unsupported,
            Mnemonic::Mov | Mnemonic::Xchg | Mnemonic::Pop if decoded.op0_register() == Register::RSP => {
                Flow::LoadsStackPointer
            }
            _ => Flow::Next,
        },
        FlowControl::Return if decoded.mnemonic() == Mnemonic::Ret => Flow::Return,
        FlowControl::UnconditionalBranch => Flow::Jump,
        FlowControl::ConditionalBranch => Flow::Branch,
        FlowControl::IndirectBranch if decoded.code() == Opcode::Jmp_rm64 => {
            Flow::IndirectJump(Target::Loaded)
        }
        FlowControl::Call if decoded.is_call_near() => Flow::Call,
        FlowControl::IndirectCall if decoded.code() == Opcode::Call_rm64 => Flow::IndirectCall,
        // System calls.
        FlowControl::Call => Flow::Next,
        FlowControl::Interrupt if decoded.code() == Opcode::Int3 => Flow::Trap,
        FlowControl::Interrupt => Flow::Next,
        FlowControl::XbeginXabortXend if decoded.mnemonic() != Mnemonic::Xbegin => Flow::Next,
        FlowControl::Exception if decoded.is_invalid() => Flow::Invalid,
        FlowControl::Exception if decoded.memory_displacement32() != RSEQ_SIGNATURE as u32 => Flow::Stop,
        _ => Flow::Unsupported,
    }
}

fn stores_to_first_page(decoded: &Decoded) -> bool {
    decoded.mnemonic() == Mnemonic::Mov
        && decoded.op0_kind() == OpKind::Memory
        && [decoded.segment_prefix(), decoded.memory_base(), decoded.memory_index()] == [Register::None; 3]
        && decoded.memory_displacement64() < 4096
}

/// A call's return address must stay, and so must the address at which a thread waits in the kernel or traps.
fn is_movable(decoded: &Decoded, flow: Flow) -> bool {
    match flow {
        Flow::Next | Flow::Padding | Flow::LoadsStackPointer => decoded.flow_control() == FlowControl::Next,
        Flow::Return | Flow::Jump => true,
        // `loop` and `jrcxz` have no form that reaches far.
        Flow::Branch => decoded.is_jcc_short_or_near(),
        // A stub reads the target with the stack pointer moved, and without a segment.
        Flow::IndirectJump(_) => {
            let has_other_prefix = ![Register::None, Register::DS].contains(&decoded.segment_prefix())
                || decoded.memory_base().is_gpr32()
                || decoded.memory_index().is_gpr32();
            decoded.memory_base() != Register::RSP
                && decoded.op0_register() != Register::RSP
                && !has_other_prefix
        }
        _ => false,
    }
}

/// A number in the instruction that may be an address, in a program that is always loaded at the same place.
fn absolute_address(decoded: &Decoded) -> u64 {
    for operand in 0..decoded.op_count() {
        if let OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 = decoded.op_kind(operand)
        {
            return decoded.immediate(operand);
        }
    }
    decoded.memory_displacement64()
}

/// Tells by the instructions `before` a jump, which are among `bytes` at `start`, how it gets its target.
fn target_of(jump: &Decoded, before: &[Instruction], start: u64, bytes: &[u8]) -> Target {
    if jump.is_ip_rel_memory_operand() {
        return Target::Variable;
    }
    let register = jump.op0_register();
    if register == Register::None {
        return Target::Loaded;
    }
    let in_line = |it: &&Instruction| matches!(it.flow, Flow::Next | Flow::Padding | Flow::Branch);
    let earlier = before.iter().rev().take(x86_64::LOOKBACK).take_while(in_line).map(|it| {
        Decoder::with_ip(64, &bytes[(it.address - start) as usize..], it.address, DecoderOptions::NONE)
            .decode()
    });
    let Some(last) = earlier.clone().find(|it| x86_64::writes(it, register)) else { return Target::Loaded };
    match last.mnemonic() {
        Mnemonic::Add if x86_64::is_switch(register, earlier) => Target::Switch,
        Mnemonic::Lea if last.is_ip_rel_memory_operand() => Target::Loaded,
        Mnemonic::Add | Mnemonic::Sub | Mnemonic::Lea => Target::Computed,
        _ => Target::Loaded,
    }
}

/// By how many bytes the instruction in `bytes` grows the stack. `None` if it does anything else to it.
pub fn stack_growth(bytes: &[u8]) -> Option<i32> {
    let decoded = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    let names_stack_pointer =
        (0..decoded.op_count()).any(|operand| decoded.op_register(operand).full_register() == Register::RSP);
    match decoded.code() {
        Opcode::Push_r64 => Some(8),
        Opcode::Sub_rm64_imm8 if names_stack_pointer => {
            Some(decoded.immediate8to64() as i32).filter(|&it| it > 0)
        }
        Opcode::Mov_rm64_r64 | Opcode::Mov_r64_rm64 if decoded.op0_register() != Register::RSP => Some(0),
        _ if names_stack_pointer || decoded.is_stack_instruction() => None,
        _ => Some(0),
    }
}

/// Whether it calls a fixed address, or through one, in a form that a direct call of a stub can take the place of.
pub fn is_plain_call(instruction: &Instruction, bytes: &[u8]) -> bool {
    // A linker makes the third form of the second, for a callee that turns out to be in the same module.
    instruction.is_call()
        && matches!(bytes, [0xe8, _, _, _, _] | [0xff, 0x15, _, _, _, _] | [0x67, 0xe8, _, _, _, _])
}

/// The entries of a PLT, each with the slot that it jumps through. They are 8 or 16 bytes long.
pub fn plt_entries(image: &Image, plt: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    plt.step_by(8).filter_map(|entry| Some((entry, x86_64::slot_of_stub(image, entry)?)))
}
