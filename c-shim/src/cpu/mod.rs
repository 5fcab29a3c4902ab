//! All that depends on registers, with one module for each CPU.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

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
