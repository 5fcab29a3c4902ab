//! The hot path, and the thread-local storage that it uses.

use core::arch::{asm, naked_asm};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, compiler_fence};

use tracer_rt::pool::SharedSlot;
use tracer_rt::record::{ENTRY, EXIT, Slot, Sp};

use crate::process::UNFORKED;
use crate::thread::Local;
use crate::{cpu, gate, hooks};

#[inline(always)]
pub fn local() -> &'static Local {
    let (thread, offset): (usize, usize);
    // SAFETY: adds the variable's offset to the thread pointer. Any bytes are a valid `Local`, and no caller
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

/// Adds to a word that only this thread uses, and returns what it was. A signal in between makes the store fail.
#[inline(always)]
pub fn fetch_add_unlocked(word: &AtomicU64, value: u64) -> u64 {
    let old;
    // SAFETY: a live word.
    unsafe {
        asm!(
            "2: ldxr {old}, [{word}]",
            "add {sum}, {old}, {value}",
            "stxr {failed:w}, {sum}, [{word}]",
            "cbnz {failed:w}, 2b",
            word = in(reg) word.as_ptr(),
            value = in(reg) value,
            old = out(reg) old,
            sum = out(reg) _,
            failed = out(reg) _,
            options(nostack, preserves_flags),
        );
    }
    old
}

/// The same steps as [`hooks::write`]. Each way out is a jump, so this needs no frame.
extern "C" fn hook<const KIND: u64>(function: u64, caller: u64, site: u64, sp: u64) {
    let gate = gate::read();
    if gate != 0 {
        return hooks::gated::<KIND>(function, caller, site, sp, gate);
    }
    let (local, ticks, position) = (local(), super::counter(), cpu::reserve());
    let epoch = ((ticks >> 32) as u32).wrapping_add(UNFORKED.salt.load(Relaxed));
    if position.room() == 0 || epoch != local.fast_epoch.load(Relaxed) {
        return hooks::refused::<KIND>(function, caller, site, sp, position.0);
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
