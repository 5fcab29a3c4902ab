//! Goes on where unwind tables and the known registers do not. The frames that it adds are marked as guesses.

use addr2line::gimli::{CfaRule, X86_64};
use iced_x86::{Code as Opcode, Decoder, DecoderOptions, FlowControl, Register};

use super::Target;
use super::code::Loaded;
use crate::binary::image::Area;
use crate::binary::unwinder::{Backtrace, FoundBy, MachineFrame, Registers};

/// How much of the stack is searched for a return address.
const SEARCHED_WORDS: u64 = 128;

/// How far below its frame pointer a function keeps its stack pointer, going by its prologue.
fn frame_bytes(function: &[u8]) -> Option<u64> {
    let mut instructions = Decoder::new(64, function, DecoderOptions::NONE).into_iter();
    instructions.find(|it| {
        matches!(it.code(), Opcode::Mov_rm64_r64 | Opcode::Mov_r64_rm64)
            && (it.op0_register(), it.op1_register()) == (Register::RBP, Register::RSP)
    })?;
    let mut bytes = 0u64;
    for instruction in instructions.take_while(|it| it.flow_control() == FlowControl::Next) {
        let changes_sp = instruction.op0_register() == Register::RSP;
        bytes = match instruction.code() {
            Opcode::Push_r64 => bytes.wrapping_add(8),
            Opcode::Sub_rm64_imm8 | Opcode::Sub_rm64_imm32 if changes_sp => {
                bytes.wrapping_add(instruction.immediate(1))
            }
            Opcode::Add_rm64_imm8 if changes_sp => bytes.wrapping_sub(instruction.immediate(1)),
            _ if changes_sp => return None,
            _ => bytes,
        };
    }
    Some(bytes)
}

impl Target {
    fn has_table(&self, address: u64) -> bool {
        self.code
            .at(address)
            .is_some_and(|it| it.file.image.unwind_entry(address.wrapping_sub(it.bias)).is_some())
    }

    /// The frames from the instruction at `address` on.
    fn unwind_at(&self, address: u64, sp: u64, frame_pointer: Option<u64>) -> Backtrace {
        let mut registers = Registers::default();
        registers.set(X86_64::RA, Some(address));
        registers.set(X86_64::RSP, Some(sp));
        registers.set(X86_64::RBP, frame_pointer);
        self.code.unwind_from(registers, &self.memory)
    }

    /// For a thread that cannot be asked for its frame pointer, and whose last frame needs it.
    pub fn guess_frame_pointer(&self, backtrace: &mut Backtrace) {
        let Some(&MachineFrame { address, sp, cfa: None, .. }) = backtrace.frames.last() else { return };
        let Some(Loaded { bias, file, .. }) = self.code.at(address) else { return };
        let (image, offset) = (&file.image, address.wrapping_sub(bias));
        if !matches!(image.cfa_rule(offset), Some(CfaRule::RegisterAndOffset { register: X86_64::RBP, .. })) {
            return;
        }
        let Some(bytes) = image.part_at(offset).and_then(|part| frame_bytes(image.code(&part.range)?)) else {
            return;
        };
        let mut rest = self.unwind_at(address, sp, sp.checked_add(bytes));
        // A wrong pointer, as after `alloca`, would hardly lead to the start of the thread.
        let is_plausible = |last: &MachineFrame| rest.is_complete || !self.has_table(last.address);
        if rest.frames.len() > 1 && rest.frames.last().is_some_and(is_plausible) {
            rest.frames[0].caller = FoundBy::FramePointer;
            backtrace.frames.pop();
            backtrace.frames.append(&mut rest.frames);
            backtrace.is_complete = rest.is_complete;
        }
    }

    /// For a thread that is in a library without tables, such as musl: looks for the return address of a call into
    /// that, from code that has them. Returns whether there is one.
    pub fn guess_caller(&self, backtrace: &mut Backtrace) -> bool {
        let [only] = &mut backtrace.frames[..] else { return false };
        if self.code.at(only.address).is_none() || self.has_table(only.address) {
            return false;
        }
        let slots = (0..SEARCHED_WORDS).map(|index| only.sp.wrapping_add(8 * index));
        let mut words = slots.map_while(|slot| Some((slot, self.memory.read::<u64>(slot).ok()?)));
        let Some((slot, address)) = words.find(|&(_, word)| self.follows_call_without_table(word)) else {
            return false;
        };
        only.caller = FoundBy::FramePointer;
        let mut rest = self.unwind_at(address - 1, slot + 8, None);
        backtrace.frames.append(&mut rest.frames);
        backtrace.is_complete = rest.is_complete;
        true
    }

    /// Whether the instruction before `address` has a table, and calls another module or code that has none.
    fn follows_call_without_table(&self, address: u64) -> bool {
        let Some(Loaded { bias, file, .. }) = self.code.at(address) else { return false };
        let callee = match self.memory.read_array::<u8, 6>(address.wrapping_sub(6)) {
            _ if !self.has_table(address - 1) => return false,
            // It calls through the offset table.
            Some([0xff, 0x15, ..]) => return true,
            Some([_, 0xe8, distance @ ..]) => {
                address.wrapping_add_signed(i32::from_le_bytes(distance).into())
            }
            _ => return false,
        };
        match file.image.area(callee.wrapping_sub(bias)) {
            Some(Area::Stubs) => true,
            Some(Area::Code) => !self.has_table(callee),
            _ => false,
        }
    }
}

#[cfg(test)]
#[test]
fn a_frame_has_a_size_unless_it_is_realigned() {
    let (set_up, push_rbx, call) = ([0x55, 0x48, 0x89, 0xe5], [0x53], [0xe8, 0, 0, 0, 0]);
    let (subtract_40, align) = ([0x48, 0x83, 0xec, 40], [0x48, 0x83, 0xe4, 0xe0]);
    assert_eq!(frame_bytes(&[&set_up[..], &push_rbx, &subtract_40, &call, &push_rbx].concat()), Some(48));
    assert_eq!(frame_bytes(&[&set_up[..], &align, &call].concat()), None);
    assert_eq!(frame_bytes(&call), None);
}
