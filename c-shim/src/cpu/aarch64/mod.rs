//! 64-bit Arm, on Linux.

mod hooks;
pub mod jit;
pub mod linux;
mod memory;

use core::arch::asm;

pub use hooks::{fetch_add_unlocked, local};

/// Aligns what holds it to the largest page that a kernel may use.
#[repr(align(65536))]
pub struct PageAligned;

#[inline(always)]
pub fn counter() -> u64 {
    let ticks;
    // SAFETY: Linux lets every program read the virtual counter.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    ticks
}

#[inline(always)]
pub fn stack_pointer() -> u64 {
    let sp;
    // SAFETY: copies a register.
    unsafe { asm!("mov {}, sp", out(reg) sp, options(nomem, nostack, preserves_flags)) };
    sp
}

/// Overflows the stack now if fewer than `BYTES` are left, which must be less than a guard page.
#[inline(always)]
pub fn probe_stack<const BYTES: usize>() {
    // SAFETY: reads memory that the stack is about to grow into.
    unsafe { asm!("sub {0}, sp, {bytes}", "ldr xzr, [{0}]", out(reg) _, bytes = const BYTES) };
}

pub fn trap() -> ! {
    // SAFETY: raises SIGILL.
    unsafe { asm!("udf 0", options(noreturn)) }
}
