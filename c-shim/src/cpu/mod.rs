//! All that depends on registers, with one module for each CPU.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

use tracer_rt::record::Position;

/// Steps the thread's position, and returns what it was.
#[inline(always)]
pub fn reserve() -> Position {
    Position(fetch_add_unlocked(&local().position, Position::STEP))
}

/// Defines `tracer_local`, the thread's [`Local`](crate::thread::Local), in initial-exec storage. `thread_local!` would
/// reach it through the loader, which can allocate.
#[cfg(target_os = "linux")]
mod storage {
    core::arch::global_asm!(
        ".section .tdata, \"awT\", @progbits",
        ".balign 8",
        ".globl tracer_local",
        ".hidden tracer_local",
        "tracer_local: .quad {guard}",
        ".zero {size} - 8",
        ".text",
        guard = const crate::thread::GUARD,
        size = const size_of::<crate::thread::Local>(),
    );
}

/// Exports `$name` as these lines of assembly alone, with unwind information. The operands follow the semicolon.
#[cfg(target_os = "linux")]
macro_rules! naked_export {
    ($name:ident: $($line:expr),+; $($operands:tt)*) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(".cfi_startproc", $($line,)+ ".cfi_endproc", $($operands)*)
        }
    };
}
#[cfg(target_os = "linux")]
pub(crate) use naked_export;
