//! The hot path, and the thread-local storage that it uses.

use core::arch::{asm, naked_asm};
use core::mem::offset_of;

use tracer_rt::record::{ENTRY, EXIT, Position};
use tracer_rt::shadow::{Frame, LENT_CAPACITY};

use super::fast_path::{SLOT_MASK, check_gate, reserve_slot};
use crate::gate::{GATE, Gate, OFF, PAUSED};
use crate::process::{UNFORKED, Unforked};
use crate::thread::{self, GUARD, Local};
use crate::{hooks, unrecorded};

#[inline(always)]
pub fn local() -> &'static Local {
    let address: *const Local;
    // SAFETY: adds the variable's offset to the thread pointer. Any bytes are a valid `Local`, and no caller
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

// The paused hooks scale an index by this size, and store `sp` and `flags` as one word.
const _: () = assert!(size_of::<Frame>() == 24 && offset_of!(Frame, value) == 0);
const _: () = assert!(offset_of!(Frame, flags) == offset_of!(Frame, sp) + 4);

/// The same steps as [`hooks::write`], and from label 2 as [`hooks::try_paused`]. Each way out passes function, caller,
/// site, sp and one more value. Nothing up to the test for a pause needs a relocation or a thread pointer.
macro_rules! hook {
    ($name:ident, $kind:expr) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                ".p2align 6",
                "endbr64",
                check_gate!("rcx"),
                "mov r9, [rip + tracer_local@GOTTPOFF]",
                reserve_slot!("r9"),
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
                ".p2align 5",
                "2: test r8b, {paused}",
                "jz 4f",
                "mov r9, [rip + tracer_local@GOTTPOFF]",
                "cmp r8d, fs:[r9 + {paused_gate}]",
                "jne 4f",
                ".if {kind} == {entry}",
                "mov eax, 1",
                "xadd fs:[r9 + {depth}], rax",
                "cmp rax, {capacity}",
                "jae 4f",
                "mov rdx, fs:[r9 + {frames}]",
                "lea rax, [rax + rax * 2]",
                "lea rax, [rdx + rax * 8]",
                "lea ecx, [rsp + 8]",
                "and ecx, -16",
                "bts rcx, 32 + {older_bit}",
                "mov qword ptr [rax + {since}], 0",
                "mov [rax + {sp}], rcx",
                "mov rcx, [rsp]",
                "shl rcx, 48",
                "or rcx, rdi",
                "mov [rax], rcx",
                "cmp qword ptr fs:[r9 + {depth}], 0",
                ".else",
                "mov rax, fs:[r9 + {depth}]",
                "dec rax",
                "cmp rax, {capacity}",
                "jae 4f",
                "mov rdx, fs:[r9 + {frames}]",
                "lea rax, [rax + rax * 2]",
                "mov rcx, [rdx + rax * 8]",
                "xor rcx, rdi",
                "shl rcx, 16",
                "jnz 4f",
                "mov [rdx + rax * 8], rcx",
                "sub qword ptr fs:[r9 + {depth}], 1",
                ".endif",
                "js 6f",
                "ret",
                // The Rust code finds the storage through a word of the C library's, which may be overwritten too.
                "3: movabs rax, {guard}; cmp fs:[r9], rax; jne 7f",
                "mov rdx, [rsp]; lea rcx, [rsp + 8]; jmp {refused}",
                "4: test r8d, {off}; jnz 22f",
                "mov r9, [rip + tracer_local@GOTTPOFF]",
                "movabs rax, {guard}; cmp fs:[r9], rax; jne 8f",
                "22: mov rdx, [rsp]; lea rcx, [rsp + 8]; jmp {gated}",
                "5: .if {kind} != {entry}; neg rdi; .endif",
                "mov rdx, [rsp]; lea rcx, [rsp + 8]; jmp {written}",
                "6: jmp {interrupted}",
                "7: mov fs:[r9 + {position}], r8",
                "8: jmp {stop}",
                ".cfi_endproc",
                gate = sym GATE,
                distance = const offset_of!(Gate, distance),
                paused = const PAUSED,
                off = const OFF,
                guard = const GUARD,
                stop = sym thread::stop_as_overwritten,
                paused_gate = const offset_of!(Local, paused_gate),
                depth = const offset_of!(Local, stack.depth),
                frames = const offset_of!(Local, stack.frames),
                capacity = const LENT_CAPACITY,
                since = const offset_of!(Frame, since),
                sp = const offset_of!(Frame, sp),
                older_bit = const Frame::OLDER.ilog2(),
                interrupted = sym unrecorded::interrupted::<{ $kind }>,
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
                refused = sym hooks::refused::<{ $kind }>,
                written = sym hooks::written::<{ $kind }>,
            )
        }
    };
}

hook!(__cyg_profile_func_enter, ENTRY);
hook!(__cyg_profile_func_exit, EXIT);
