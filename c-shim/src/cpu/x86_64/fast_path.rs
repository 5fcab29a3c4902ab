//! The instructions that the compiler's hooks and the stubs' hooks have in common, as text for `naked_asm!`.
//!
//! Whoever uses them supplies the operands that they name, and the labels that they jump to.

use tracer_rt::record::Position;

pub static SLOT_MASK: u64 = Position::SLOT_MASK;

/// Reads the gate into `r8d`, and jumps to label 2 unless it is open. Changes `rax` and `$scratch`.
macro_rules! check_gate {
    ($scratch:literal) => {
        concat!(
            concat!("lea ", $scratch, ", [rip + {gate}]\n"),
            "mov rax, [rip + {gate} + {distance}]\n",
            concat!("mov r8d, [", $scratch, " + rax]\n"),
            "test r8d, r8d\n",
            "jnz 2f",
        )
    };
}

/// Leaves the clock's low half in `eax` and the address of a reserved slot in `r8`, and changes `rdx`. `$local` holds
/// the offset of the thread's storage. If the chunk is full or the epoch has changed, it jumps to label 3 with the old
/// position in `r8`.
macro_rules! reserve_slot {
    ($local:literal) => {
        concat!(
            "movabs r8, {step}\n",
            "rdtsc\n",
            concat!("xadd fs:[", $local, " + {position}], r8\n"),
            "js 3f\n",
            "add edx, [rip + {unforked} + {salt}]\n",
            concat!("cmp edx, fs:[", $local, " + {fast_epoch}]\n"),
            "jne 3f\n",
            "and r8, [rip + {slot_mask}]",
        )
    };
}

pub(super) use {check_gate, reserve_slot};
