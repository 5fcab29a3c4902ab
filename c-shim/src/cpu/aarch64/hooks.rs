//! The hot path, and the thread-local storage that it uses.

use core::arch::{asm, global_asm, naked_asm};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::compiler_fence;

use tracer_rt::pool::SharedSlot;
use tracer_rt::record::{ENTRY, EXIT, Position, Slot, Sp};

use crate::hooks;
use crate::process::{self, UNFORKED};
use crate::thread::Local;

// Initial-exec storage. `thread_local!` would use a descriptor, whose first use can allocate.
global_asm!(
    ".section .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl tracer_local",
    ".hidden tracer_local",
    "tracer_local: .zero {size}",
    ".text",
    size = const size_of::<Local>(),
);

#[inline(always)]
pub fn local() -> &'static Local {
    let (thread, offset): (usize, usize);
    // SAFETY: adds the variable's offset to the thread pointer. Zeroed memory is a valid `Local`, and no caller
    // keeps the reference beyond the thread.
    unsafe {
        asm!(
            "mrs {0}, tpidr_el0",
            "adrp {1}, :gottprel:tracer_local",
            "ldr {1}, [{1}, :gottprel_lo12:tracer_local]",
            out(reg) thread,
            out(reg) offset,
            options(nostack, readonly, pure, preserves_flags),
        );
        &*(thread.wrapping_add(offset) as *const Local)
    }
}

/// Steps the thread's position, and returns what it was. A signal in between makes the store fail.
#[inline(always)]
pub fn reserve() -> Position {
    let word;
    // SAFETY: the thread's own word.
    unsafe {
        asm!(
            "2: ldxr {word}, [{position}]",
            "add {sum}, {word}, {step}",
            "stxr {failed:w}, {sum}, [{position}]",
            "cbnz {failed:w}, 2b",
            position = in(reg) local().position.as_ptr(),
            step = in(reg) Position::STEP,
            word = out(reg) word,
            sum = out(reg) _,
            failed = out(reg) _,
            options(nostack, preserves_flags),
        );
    }
    Position(word)
}

/// The same steps as [`hooks::write`]. Each way out is a jump, so this needs no frame.
extern "C" fn hook<const KIND: u64>(function: u64, caller: u64, site: u64, sp: u64) {
    let gate = process::gate();
    if gate != 0 {
        return hooks::gated::<KIND>(function, caller, site, sp, gate);
    }
    let (local, ticks, position) = (local(), super::counter(), reserve());
    if position.room() == 0 {
        return hooks::unwritten::<KIND>(function, caller, site, sp);
    }
    if ((ticks >> 32) as u32).wrapping_add(UNFORKED.salt.load(Relaxed)) != local.fast_epoch.load(Relaxed) {
        return hooks::stale::<KIND>(function, caller, site, sp, position.0);
    }
    let slot = Slot::event(KIND, function, site, Sp::of(sp)).at(ticks);
    // SAFETY: this hook has reserved the slot, and its chunk is not reused until it is written.
    unsafe { &*(position.address() as *const SharedSlot) }.write(slot, position.lap());
    compiler_fence(SeqCst);
    if local.has_holes.load(Relaxed) != 0 {
        hooks::written::<KIND>(function, caller, site, sp, position.address());
    }
}

macro_rules! entry_point {
    ($name:ident, $kind:expr) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(".cfi_startproc", "mov x2, x30", "mov x3, sp", "b {}", ".cfi_endproc", sym hook::<{ $kind }>)
        }
    };
}

entry_point!(__cyg_profile_func_enter, ENTRY);
entry_point!(__cyg_profile_func_exit, EXIT);
