//! The hot path, and the thread-local storage that it uses.

use core::arch::{asm, global_asm, naked_asm};
use core::mem::offset_of;

use tracer_rt::record::{ENTRY, EXIT, Position};

use crate::hooks;
use crate::process::{GATE, UNFORKED, Unforked};
use crate::thread::Local;

// Initial-exec storage. `thread_local!` would call `__tls_get_addr`, which can allocate.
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
    let address: *const Local;
    // SAFETY: adds the variable's offset to the thread pointer. Zeroed memory is a valid `Local`, and no caller
    // keeps the reference beyond the thread.
    unsafe {
        asm!(
            "mov {0}, [rip + tracer_local@GOTTPOFF]",
            "add {0}, fs:[0]",
            out(reg) address,
            options(nostack, readonly, pure),
        );
        &*address
    }
}

/// The same steps as [`hooks::write`]. Each way out passes function, caller, site, sp and one more value.
macro_rules! hook {
    ($name:ident, $kind:expr) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                ".p2align 6",
                "mov rax, [rip + {gate}]",
                "cmp dword ptr [rax], 0",
                "jne 2f",
                "mov r9, [rip + tracer_local@GOTTPOFF]",
                "movabs r8, {step}",
                "rdtsc",
                "xadd fs:[r9 + {position}], r8",
                "js 3f",
                "add edx, [rip + {unforked} + {salt}]",
                "cmp edx, fs:[r9 + {fast_epoch}]",
                "jne 4f",
                "and r8, [rip + {slot_mask}]",
                ".if {kind} == {entry}",
                "mov edx, [rsp]",
                "mov [r8], rdi",
                "mov [r8 + 6], dx",
                "lea ecx, [rsp + 8]",
                "and ecx, -16",
                "or ecx, fs:[r9 + {tags}]",
                ".else",
                // A reader or an earlier lap has had these lines. Asking for them early measured 1.5% faster.
                "prefetchw [r8 + 1024]",
                "neg rdi",
                "mov [r8], rdi",
                "mov ecx, fs:[r9 + {tags} + 4]",
                ".endif",
                "mov [r8 + 12], eax",
                "mov [r8 + 8], ecx",
                "cmp dword ptr fs:[r9 + {has_holes}], 0",
                "jne 5f",
                "ret",
                "2: mov r8d, [rax]; mov rdx, [rsp]; lea rcx, [rsp + 8]; jmp {gated}",
                "3: mov rdx, [rsp]; lea rcx, [rsp + 8]; jmp {unwritten}",
                "4: mov rdx, [rsp]; lea rcx, [rsp + 8]; jmp {stale}",
                "5: .if {kind} != {entry}; neg rdi; .endif",
                "mov rdx, [rsp]; lea rcx, [rsp + 8]; jmp {written}",
                ".cfi_endproc",
                gate = sym GATE,
                unforked = sym UNFORKED,
                slot_mask = sym SLOT_MASK,
                salt = const offset_of!(Unforked, salt),
                position = const offset_of!(Local, position),
                fast_epoch = const offset_of!(Local, fast_epoch),
                has_holes = const offset_of!(Local, has_holes),
                step = const Position::STEP,
                tags = const offset_of!(Local, tags),
                kind = const $kind,
                entry = const ENTRY,
                gated = sym hooks::gated::<{ $kind }>,
                unwritten = sym hooks::unwritten::<{ $kind }>,
                stale = sym hooks::stale::<{ $kind }>,
                written = sym hooks::written::<{ $kind }>,
            )
        }
    };
}

static SLOT_MASK: u64 = Position::SLOT_MASK;

hook!(__cyg_profile_func_enter, ENTRY);
hook!(__cyg_profile_func_exit, EXIT);
