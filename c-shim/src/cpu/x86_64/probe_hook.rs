//! The hook that a stub calls for an entry or a return that has values. Like the other hooks of stubs, it changes no
//! register and no flag.
//!
//! The stub is the same as for those, but has put the address of a [recipe](tracer_rt::recipe) in `rdi`.

use core::arch::naked_asm;
use core::mem::offset_of;

use tracer_rt::plan::RED_ZONE;
use tracer_rt::recipe::register::{FLOAT_ARGUMENTS, XMM0};

use crate::os;

/// A thread's registers as they were before the stub.
#[repr(C)]
pub struct SavedRegisters {
    vectors: [[u64; 2]; 16],
    /// By DWARF's numbers. `rbx` and `rbp` are not saved, as any function leaves them alone.
    integers: [u64; 12],
}

impl SavedRegisters {
    #[inline(always)]
    pub fn get(&self, number: u8) -> Option<u64> {
        match number {
            0..=2 | 4 | 5 | 7..=11 => Some(self.integers[usize::from(number)]),
            _ if (XMM0..XMM0 + FLOAT_ARGUMENTS).contains(&number) => {
                Some(self.vectors[usize::from(number - XMM0)][0])
            }
            _ => None,
        }
    }
}

/// The shim is compiled for SSE2, whose instructions leave the upper parts of wider vectors alone.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn probe_hook() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "push rbp; .cfi_adjust_cfa_offset 8; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "pushfq",
        "cld",
        "sub rsp, {size}",
        "and rsp, -16",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps [rsp + 16 * \\n], xmm\\n; .endr",
        "mov [rsp + {integers}], rax",
        "mov [rsp + {integers} + 8], rdx",
        "mov [rsp + {integers} + 8 * 2], rcx",
        "mov [rsp + {integers} + 8 * 4], rsi",
        ".irp n, 8,9,10,11; mov [rsp + {integers} + 8 * \\n], r\\n; .endr",
        // Above our frame are the way back to the stub, the `rdi` that it has pushed, and the red zone.
        "mov rax, [rbp + 16]",
        "mov [rsp + {integers} + 8 * 5], rax",
        "lea rax, [rbp + 24 + {red_zone}]",
        "mov [rsp + {integers} + 8 * 7], rax",
        "mov rsi, rsp",
        "call {hit}",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps xmm\\n, [rsp + 16 * \\n]; .endr",
        "mov rax, [rsp + {integers}]",
        "mov rdx, [rsp + {integers} + 8]",
        "mov rcx, [rsp + {integers} + 8 * 2]",
        "mov rsi, [rsp + {integers} + 8 * 4]",
        ".irp n, 8,9,10,11; mov r\\n, [rsp + {integers} + 8 * \\n]; .endr",
        "lea rsp, [rbp - 8]",
        "popfq",
        "pop rbp; .cfi_def_cfa rsp, 8; .cfi_restore rbp",
        "mov rdi, [rsp + 8]",
        "ret {red_zone} + 8",
        ".cfi_endproc",
        size = const size_of::<SavedRegisters>(),
        integers = const offset_of!(SavedRegisters, integers),
        red_zone = const RED_ZONE,
        hit = sym os::patching::hit_probe,
    )
}
