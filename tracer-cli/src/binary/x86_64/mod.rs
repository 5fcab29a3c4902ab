//! Reading x86-64 code.

pub mod exits;
pub mod spills;

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::Image;

/// The instructions that start in `range`, as far as its section goes.
pub fn decode<'a>(image: &'a Image, range: &Range<u64>) -> impl Iterator<Item = Instruction> + use<'a> {
    let (decoder, end) =
        (Decoder::with_ip(64, image.bytes_from(range.start), range.start, DecoderOptions::NONE), range.end);
    decoder.into_iter().take_while(move |instruction| instruction.ip() < end)
}

/// The entry of the offset table that a PLT stub jumps through, after an `endbr64` and, in mold's, a `mov` to r11.
pub fn slot_of_stub(image: &Image, stub: u64) -> Option<u64> {
    let jump = decode(image, &(stub..u64::MAX)).take(3).find(|it| it.flow_control() != FlowControl::Next)?;
    (jump.code() == Code::Jmp_rm64 && jump.is_ip_rel_memory_operand()).then(|| jump.ip_rel_memory_address())
}

/// How many instructions before an indirect jump are searched for the origin of its target.
pub const LOOKBACK: usize = 12;

pub fn writes(instruction: &Instruction, register: Register) -> bool {
    instruction.op0_register().full_register() == register
        && !matches!(instruction.mnemonic(), Mnemonic::Test | Mnemonic::Cmp | Mnemonic::Push)
}

/// Whether a jump to `register` is that of a `switch`, which adds an entry of its table to the table's address.
/// `earlier` has the instructions that lead up to it, latest first.
pub fn is_switch(register: Register, earlier: impl Iterator<Item = Instruction>) -> bool {
    let mut writers = earlier.filter(|it| writes(it, register));
    let (Some(sum), Some(load)) = (writers.next(), writers.next()) else { return false };
    sum.mnemonic() == Mnemonic::Add
        && sum.op1_kind() == OpKind::Register
        && load.mnemonic() == Mnemonic::Movsxd
        && load.memory_index_scale() == 4
        && load.memory_base() == sum.op1_register()
        && load.memory_displacement64() == 0
}

/// The functions whose addresses an ifunc's resolver takes. There are none if it calls through a pointer, as the
/// C library's do to find a function in the vDSO: it may then choose any code at all.
pub fn implementations(image: &Image, resolver: u64) -> Vec<u64> {
    let mut found = Vec::new();
    for instruction in decode(image, &image.function_at(resolver).unwrap_or_default()) {
        let operand = instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address());
        let is_import = operand.is_some_and(|slot| image.import(slot).is_some());
        if instruction.flow_control() == FlowControl::IndirectCall && !is_import {
            return Vec::new();
        }
        let taken = match (instruction.mnemonic(), operand) {
            (Mnemonic::Call, _) => None,
            (Mnemonic::Lea, _) => operand,
            (_, Some(slot)) => image.own_function(slot),
            (Mnemonic::Mov, None) if image.is_fixed => instruction.try_immediate(1).ok(),
            _ => None,
        };
        found.extend(taken.filter(|&address| address != resolver && image.function_at(address).is_some()));
    }
    found.sort_unstable();
    found.dedup();
    found
}
