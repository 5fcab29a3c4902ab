//! The hooks that the stubs of a plan call. They change no register and no flag, and leave the red zone alone.
//!
//! A stub steps over the red zone, pushes `rdi`, puts the function's address there, and calls. The hook undoes all
//! three as it returns.

use core::arch::naked_asm;
use core::mem::offset_of;

use tracer_rt::injection::THREAD_ID_OFFSET;
use tracer_rt::plan::{ALIGNED_SITE, RED_ZONE};
use tracer_rt::record::{ENTRY, EXIT, Position};

use super::fast_path::{SLOT_MASK, check_gate, reserve_slot};
use super::probe_hook::probe_hook;
use crate::gate::{GATE, Gate};
use crate::process::{UNFORKED, Unforked};
use crate::thread::Local;
use crate::{hooks, os};

/// The first byte of a trampoline.
pub const JUMP_OPCODE: u8 = 0xe9;

/// The arguments are those that the compiler's hooks pass to [`hooks`].
type SlowPath = extern "C" fn(u64, u64, u64, u64, u64);

/// From the hook's stack pointer up to the function's return address: five registers, two words of the stub's, and
/// the red zone.
const TO_RETURN_ADDRESS: u32 = 7 * 8 + RED_ZONE;

/// It writes the slots that the compiler's hooks do, except that exits have a stack pointer too. `ecx` holds the flags.
///
/// In a shim that was injected, it first checks that the thread's storage is its own.
macro_rules! stub_hook {
    ($name:ident, $kind:expr, $is_injected:literal) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                ".p2align 6",
                "endbr64",
                "push rax; .cfi_adjust_cfa_offset 8",
                "push rcx; .cfi_adjust_cfa_offset 8",
                "push rdx; .cfi_adjust_cfa_offset 8",
                "push rsi; .cfi_adjust_cfa_offset 8",
                "push r8; .cfi_adjust_cfa_offset 8",
                "lahf",
                "seto al",
                "mov ecx, eax",
                "mov rsi, [rip + tracer_local@GOTTPOFF]",
                ".if {is_injected}",
                "mov eax, fs:[{thread_id}]",
                "or rax, [rip + {run_key}]",
                "cmp rax, fs:[rsi + {key}]",
                "jne 6f",
                ".endif",
                "cmp dword ptr fs:[rsi + {in_shim}], 0",
                "jne 9f",
                check_gate!("rdx"),
                reserve_slot!("rsi"),
                "mov [r8 + 12], eax",
                "lea eax, [rsp + {to_return_address}]",
                ".if {kind} == {entry}",
                "mov edx, eax",
                "and edx, {aligned_site}",
                "add edx, edi",
                "mov [r8], rdi",
                "mov [r8 + 6], dx",
                ".else",
                "prefetchw [r8 + 1024]",
                "mov rdx, rdi",
                "neg rdx",
                "mov [r8], rdx",
                ".endif",
                "and eax, -16",
                "or eax, fs:[rsi + {tags} + 4 * {kind}]",
                "mov [r8 + 8], eax",
                "cmp dword ptr fs:[rsi + {has_holes}], 0",
                "jne 4f",
                ".cfi_remember_state",
                "9: mov eax, ecx",
                // This overflows if `al` is 1, which brings back the one flag that `sahf` does not.
                "add al, 127",
                "sahf",
                "pop r8; .cfi_adjust_cfa_offset -8",
                "pop rsi; .cfi_adjust_cfa_offset -8",
                "pop rdx; .cfi_adjust_cfa_offset -8",
                "pop rcx; .cfi_adjust_cfa_offset -8",
                "pop rax; .cfi_adjust_cfa_offset -8",
                "mov rdi, [rsp + 8]",
                "ret {red_zone} + 8",
                ".cfi_restore_state",
                "2: lea rdx, [rip + {gated}]; jmp 5f",
                "3: lea rdx, [rip + {refused}]; jmp 5f",
                "6: lea rdx, [rip + {unclaimed}]; jmp 5f",
                "4: lea rdx, [rip + {written}]",
                "5: lea rsi, [rsp + {to_return_address}]",
                "call {call_preserving}",
                "jmp 9b",
                ".cfi_endproc",
                gate = sym GATE,
                distance = const offset_of!(Gate, distance),
                unforked = sym UNFORKED,
                slot_mask = sym SLOT_MASK,
                salt = const offset_of!(Unforked, salt),
                in_shim = const offset_of!(Local, in_shim),
                position = const offset_of!(Local, position),
                fast_epoch = const offset_of!(Local, fast_epoch),
                has_holes = const offset_of!(Local, has_holes),
                tags = const offset_of!(Local, tags),
                key = const offset_of!(Local, key),
                is_injected = const $is_injected as u8,
                thread_id = const THREAD_ID_OFFSET,
                run_key = sym os::injected::RUN_KEY,
                unclaimed = sym unclaimed::<{ $kind }>,
                step = const Position::STEP,
                kind = const $kind,
                entry = const ENTRY,
                aligned_site = const ALIGNED_SITE,
                red_zone = const RED_ZONE,
                to_return_address = const TO_RETURN_ADDRESS,
                gated = sym hooks::gated::<{ $kind }>,
                refused = sym hooks::refused::<{ $kind }>,
                written = sym hooks::written::<{ $kind }>,
                call_preserving = sym call_preserving,
            )
        }
    };
}

stub_hook!(stub_entry, ENTRY, false);
stub_hook!(stub_exit, EXIT, false);
stub_hook!(injected_stub_entry, ENTRY, true);
stub_hook!(injected_stub_exit, EXIT, true);

/// The addresses of the hooks for an entry, for an exit, and for either with values.
pub fn stub_hooks() -> [u64; 3] {
    let hooks: [unsafe extern "C" fn(); 3] = if os::injected::is_injected() {
        [injected_stub_entry, injected_stub_exit, probe_hook]
    } else {
        [stub_entry, stub_exit, probe_hook]
    };
    hooks.map(|hook| hook as usize as u64)
}

extern "C" fn unclaimed<const KIND: u64>(function: u64, caller: u64, site: u64, sp: u64, _: u64) {
    os::injected::claim_thread();
    hooks::unwritten::<KIND>(function, caller, site, sp);
}

/// Calls [`slow_path`] with `rdi`, `rsi`, `rdx` and `r8`, and keeps all that a hook has not saved.
///
/// The shim is compiled for SSE2, whose instructions leave the upper parts of wider vectors alone. Nothing that a slow
/// path calls in the C library or the vDSO uses vectors or the x87.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn call_preserving() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp; .cfi_adjust_cfa_offset 8; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "pushfq; push rcx; push r9; push r10; push r11",
        "cld",
        "sub rsp, 16 * 16",
        "and rsp, -16",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps [rsp + 16 * \\n], xmm\\n; .endr",
        "mov rcx, r8",
        "call {slow_path}",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps xmm\\n, [rsp + 16 * \\n]; .endr",
        "lea rsp, [rbp - 5 * 8]",
        "pop r11; pop r10; pop r9; pop rcx; popfq",
        "pop rbp; .cfi_def_cfa rsp, 8; .cfi_restore rbp",
        "ret",
        ".cfi_endproc",
        slow_path = sym slow_path,
    )
}

/// `sp` is where the function's return address is.
extern "C" fn slow_path(function: u64, sp: *const u64, next: SlowPath, value: u64) {
    let site = function + (sp.addr() as u64 & u64::from(ALIGNED_SITE));
    // SAFETY: a word of the thread's stack, above the hook's own frame.
    next(function, unsafe { sp.read_unaligned() }, site, sp.addr() as u64, value);
    os::patching::restore_muted(function as usize);
}
