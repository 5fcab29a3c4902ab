//! x86-64.

#[cfg(target_os = "linux")]
pub mod generated;
#[cfg(target_os = "linux")]
pub mod linux;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
mod sysv_hooks;
#[cfg(windows)]
pub mod windows;
#[cfg(windows)]
mod windows_hooks;

use core::arch::asm;

use tracer_rt::record::Position;

#[cfg(target_os = "linux")]
pub use sysv_hooks::local;
#[cfg(windows)]
pub use windows_hooks::local;

/// Aligns what holds it to a page.
#[repr(align(4096))]
pub struct PageAligned;

/// Steps the thread's position in one instruction, and returns what it was.
#[inline(always)]
pub fn reserve() -> Position {
    let mut word = Position::STEP;
    // SAFETY: the word is this thread's own, so the instruction needs no lock.
    unsafe { asm!("xadd [{}], {}", in(reg) local().position.as_ptr(), inout(reg) word, options(nostack)) };
    Position(word)
}

#[inline(always)]
pub fn counter() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

#[inline(always)]
pub fn stack_pointer() -> u64 {
    let sp;
    // SAFETY: copies a register.
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(nomem, nostack, preserves_flags)) };
    sp
}

/// Overflows the stack now if fewer than `BYTES` are left, which must be less than a guard page.
#[inline(always)]
pub fn probe_stack<const BYTES: usize>() {
    // SAFETY: reads memory that the stack is about to grow into, and puts the stack pointer back.
    unsafe { asm!("sub rsp, {bytes}", "test byte ptr [rsp], 0", "add rsp, {bytes}", bytes = const BYTES) };
}

pub fn trap() -> ! {
    // SAFETY: raises SIGILL.
    unsafe { asm!("ud2", options(noreturn)) }
}
