//! Reading x86-64 code.

// Only probes use them, and Windows has none.
#[cfg_attr(windows, allow(dead_code))]
pub mod exits;

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction};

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
