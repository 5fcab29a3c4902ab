//! What a function does to the stack before it calls the entry hook.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use object::Architecture;

#[derive(Debug, PartialEq)]
pub struct Prologue {
    /// The return address of its first call.
    pub site: u64,
    /// From the caller's stack pointer down to its own. Alignment and `alloca` only add to it.
    pub frame_bytes: u32,
}

/// `None` unless the code runs straight into a call.
pub fn read(architecture: Architecture, code: &[u8], address: u64) -> Option<Prologue> {
    if architecture != Architecture::X86_64 {
        return None;
    }
    let mut frame_bytes = 8i64;
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().take(256) {
        let moves_sp = instruction.op0_register() == Register::RSP;
        let constant = instruction.try_immediate(1).ok().map(|value| value as i64);
        match instruction.mnemonic() {
            Mnemonic::Call => {
                return Some(Prologue {
                    site: instruction.next_ip(),
                    frame_bytes: frame_bytes.try_into().ok()?,
                });
            }
            Mnemonic::Push => frame_bytes += 8,
            Mnemonic::Sub if moves_sp => frame_bytes += constant.unwrap_or(0),
            Mnemonic::Add if moves_sp => frame_bytes -= constant?,
            Mnemonic::And if moves_sp => {}
            Mnemonic::INVALID | Mnemonic::Jmp | Mnemonic::Ret | Mnemonic::Pop | Mnemonic::Leave => {
                return None;
            }
            _ if moves_sp || instruction.op0_kind() == OpKind::NearBranch64 => return None,
            _ => {}
        }
    }
    None
}
