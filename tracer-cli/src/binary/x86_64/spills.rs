//! Follows the first instructions of an unoptimized function, which copy its parameters to their places on the stack.
//!
//! Debug information only names those places. For a language without a fixed convention, the copying is all that tells
//! where the parameters arrive.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use tracer_rt::recipe::register::{ARGUMENTS, FLOAT_ARGUMENTS, RSP, XMM0};

use super::decode;
use crate::binary::Image;
use crate::binary::types::{Home, Piece};

const MAX_INSTRUCTIONS: usize = 1024;

#[derive(Clone, Copy)]
enum Content {
    /// This many low bytes are as they were at that home, at the entry.
    FromEntry(Home, u64),
    /// An address, at this offset from the return address.
    Stack(i64),
}

struct Store {
    at: i64,
    bytes: u64,
    content: Option<Content>,
}

impl Store {
    fn overlaps(&self, at: i64, bytes: u64) -> bool {
        self.at < at.saturating_add_unsigned(bytes) && at < self.at.saturating_add_unsigned(self.bytes)
    }
}

pub struct Spills {
    /// By DWARF's numbers.
    registers: [Option<Content>; 33],
    stores: Vec<Store>,
}

/// The registers that a function reads before it writes them, on its way to the first call or jump, as bits by DWARF's
/// numbers. Its callers must have put something there.
pub fn registers_read_first(image: &Image, address: u64) -> u64 {
    let (mut factory, mut read, mut written) = (InstructionInfoFactory::new(), 0, 0);
    for instruction in decode(image, &image.function_at(address).unwrap_or_default()).take(MAX_INSTRUCTIONS) {
        let mut newly_written = 0;
        for used in factory.info(&instruction).used_registers() {
            let Some(bit) = number_of(used.register()).map(|number| 1 << number) else { continue };
            // An instruction that fills part of a vector keeps the rest, without any use for it. A push may only align the stack.
            let is_use = used.access() == OpAccess::Read
                || (used.access() == OpAccess::ReadWrite && used.register().is_gpr());
            read |= if is_use && instruction.mnemonic() != Mnemonic::Push { bit & !written } else { 0 };
            newly_written |= if used.access() == OpAccess::Read { 0 } else { bit };
        }
        written |= newly_written;
        if !matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch) {
            break;
        }
    }
    read
}

fn number_of(register: Register) -> Option<usize> {
    // iced counts rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi.
    const LOW: [usize; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
    let number = register.full_register().number();
    if register.is_gpr() {
        return Some(LOW.get(number).copied().unwrap_or(number));
    }
    (register.is_vector_register() && number < 16).then(|| usize::from(XMM0) + number)
}

impl Spills {
    pub fn of(image: &Image, address: u64) -> Spills {
        let mut spills = Spills { registers: [None; _], stores: Vec::new() };
        for register in ARGUMENTS.into_iter().chain(XMM0..XMM0 + FLOAT_ARGUMENTS) {
            spills.registers[usize::from(register)] = Some(Content::FromEntry(Home::Register(register), 8));
        }
        spills.registers[usize::from(RSP)] = Some(Content::Stack(0));
        let (mut factory, mut has_stored) = (InstructionInfoFactory::new(), false);
        for instruction in decode(image, &(address..u64::MAX)).take(MAX_INSTRUCTIONS) {
            let moves_sp = instruction.is_stack_instruction() || instruction.op0_register() == Register::RSP;
            // The frame is complete by the first store. What moves the stack pointer after that prepares a call.
            if instruction.flow_control() != FlowControl::Next || (moves_sp && has_stored) {
                break;
            }
            has_stored |= instruction.op0_kind() == OpKind::Memory;
            spills.follow(&instruction, &mut factory);
        }
        if !has_stored {
            spills.registers[usize::from(RSP)] = None;
        }
        spills
    }

    /// For a register that points into the frame once that is complete.
    pub fn stack_offset_in(&self, register: u8) -> Option<i64> {
        let Content::Stack(offset) = (*self.registers.get(usize::from(register))?)? else { return None };
        Some(offset)
    }

    /// Where the bytes came from that were first stored from `at` on.
    pub fn sources(&self, at: i64, bytes: u64) -> Vec<Piece> {
        let source = |(index, store): (usize, &Store)| {
            let Content::FromEntry(home, valid) = store.content? else { return None };
            let is_first =
                !self.stores[..index].iter().any(|earlier| earlier.overlaps(store.at, store.bytes));
            let offset =
                u64::try_from(store.at.checked_sub(at)?).ok().filter(|&offset| offset < bytes && is_first)?;
            Some(Piece { offset, bytes: valid.min(store.bytes), home })
        };
        self.stores.iter().enumerate().filter_map(source).collect()
    }

    fn content_of(&self, register: Register) -> Option<Content> {
        if matches!(register, Register::AH | Register::BH | Register::CH | Register::DH) {
            return None;
        }
        match self.registers[number_of(register)?]? {
            Content::FromEntry(home, bytes) => {
                Some(Content::FromEntry(home, bytes.min(register.size() as u64)))
            }
            stack => register.is_gpr64().then_some(stack),
        }
    }

    fn stack_address(&self, instruction: &Instruction) -> Option<i64> {
        let Content::Stack(base) = self.content_of(instruction.memory_base())? else { return None };
        (instruction.memory_index() == Register::None)
            .then(|| base.wrapping_add(instruction.memory_displacement64() as i64))
    }

    fn load(&self, instruction: &Instruction) -> Option<Content> {
        let (at, bytes) = (self.stack_address(instruction)?, instruction.memory_size().size() as u64);
        match self.stores.iter().rev().find(|store| store.overlaps(at, bytes)) {
            Some(&Store { at: start, content: Some(Content::FromEntry(home, valid)), bytes: stored })
                if start == at =>
            {
                Some(Content::FromEntry(home, valid.min(stored).min(bytes)))
            }
            Some(_) => None,
            None => (at >= 8).then_some(Content::FromEntry(Home::Memory(RSP, at), bytes)),
        }
    }

    /// What the instruction puts into its first operand, if that is known.
    fn result_of(&self, instruction: &Instruction) -> Option<Content> {
        use Mnemonic::{And, Lea, Mov, Movaps, Movd, Movq, Movsd, Movss, Movsx, Movups, Movzx, Sub};
        let (own, constant) =
            (self.content_of(instruction.op0_register()), instruction.try_immediate(1).ok());
        match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mov | Movzx | Movsx | Movd | Movq | Movss | Movsd | Movaps | Movups, OpKind::Register) => {
                self.content_of(instruction.op1_register())
            }
            (Mov | Movzx | Movsx | Movd | Movq | Movss | Movsd | Movaps | Movups, OpKind::Memory) => {
                self.load(instruction)
            }
            (Lea, _) => self.stack_address(instruction).map(Content::Stack),
            // This is how a `bool` is stored.
            (And, _) if constant == Some(1) && instruction.op0_register().is_gpr8() => own,
            (Sub, _) => match own? {
                Content::Stack(offset) => Some(Content::Stack(offset.wrapping_sub(constant? as i64))),
                Content::FromEntry(..) => None,
            },
            _ => None,
        }
    }

    fn follow(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        let (content, info) = (self.result_of(instruction), factory.info(instruction));
        let writes = |access| {
            !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
        };
        if instruction.op0_kind() == OpKind::Memory
            && writes(info.op0_access())
            && let Some(at) = self.stack_address(instruction)
        {
            self.stores.push(Store { at, bytes: instruction.memory_size().size() as u64, content });
        }
        let sp_before = self.stack_offset_in(RSP);
        for number in info
            .used_registers()
            .iter()
            .filter(|it| writes(it.access()))
            .filter_map(|it| number_of(it.register()))
        {
            self.registers[number] = None;
        }
        if instruction.mnemonic() == Mnemonic::Push {
            self.registers[usize::from(RSP)] = sp_before.map(|offset| Content::Stack(offset - 8));
        } else if let (Some(content), Some(number)) = (content, number_of(instruction.op0_register())) {
            let register = instruction.op0_register();
            self.registers[number] = Some(content);
            // Only as much as the register holds has been copied.
            self.registers[number] = self.content_of(register);
        }
    }
}
