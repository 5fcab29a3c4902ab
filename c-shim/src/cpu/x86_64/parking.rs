//! The code that `attach` points stopped threads at, by the protocol of [`tracer_rt::injection`], and the loader's hook.
//!
//! Both routines end by taking the thread's signal mask and registers from its stack, so neither needs the tracer to live.

use core::arch::{global_asm, naked_asm};
use core::mem::offset_of;

use tracer_rt::injection::{Control, state};
use tracer_rt::plan::RED_ZONE;

use super::linux::call;
use super::stub_hooks::call_preserving;
use crate::os::injected;

/// How often a parked thread looks whether the request has been served.
const POLL_NS: u64 = 1_000_000;
/// How long the thread that has served it waits for the tracer to stop it again.
const LINGER_NS: u64 = 50_000_000;

global_asm!(
    // Unlike a futex or `nanosleep`, `ppoll` leaves alone what the kernel has kept for restarting the thread's own sleep.
    ".macro pause_for nanoseconds",
    "push \\nanoseconds; push 0",
    "mov eax, {ppoll}; xor edi, edi; xor esi, esi; mov rdx, rsp; xor r10d, r10d; syscall",
    "add rsp, 16",
    ".endm",
    ".macro unpark",
    "mov eax, {sigprocmask}; mov edi, 2; mov rsi, rsp; xor edx, edx; mov r10d, 8; syscall",
    "pop rax",
    ".irp register, rax,rbx,rcx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15; pop \\register; .endr",
    "popfq",
    "ret {red_zone}",
    ".endm",
    ".text",
    // The command line copies this one into the process, to map the area with.
    ".globl tracer_remote_call; .hidden tracer_remote_call",
    "tracer_remote_call: syscall",
    "unpark",
    ".size tracer_remote_call, . - tracer_remote_call",
    ".globl tracer_park; .hidden tracer_park",
    "tracer_park: .cfi_startproc",
    ".cfi_undefined rip",
    "mov eax, {armed}; mov ecx, {serving}",
    "lock cmpxchg [rbx + {state}], rcx",
    "jne 3f",
    "mov rbp, rsp",
    "mov rsp, [rbx + {stack_top}]",
    "sub rsp, 512; fxsave64 [rsp]",
    "cld",
    "mov rdi, rbx",
    "call {serve}",
    "fxrstor64 [rsp]",
    "mov rsp, rbp",
    "mov qword ptr [rbx + {state}], {idle}",
    "pause_for {linger}",
    "jmp 4f",
    "2: pause_for {poll}",
    "3: cmp qword ptr [rbx + {state}], {serving}",
    "je 2b",
    "4: unpark",
    ".cfi_endproc",
    ".size tracer_park, . - tracer_park",
    ppoll = const call::PPOLL,
    sigprocmask = const call::RT_SIGPROCMASK,
    red_zone = const RED_ZONE,
    idle = const state::IDLE,
    armed = const state::ARMED,
    serving = const state::SERVING,
    state = const offset_of!(Control, state),
    stack_top = const offset_of!(Control, request.stack_top),
    poll = const POLL_NS,
    linger = const LINGER_NS,
    serve = sym injected::serve,
);

/// Stands in for the empty function that the loader calls for debuggers. Its callers may count on it to change nothing.
#[unsafe(naked)]
pub unsafe extern "C" fn loader_hook() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        ".irp register, rax,rdx,rsi,rdi,r8; push \\register; .cfi_adjust_cfa_offset 8; .endr",
        "xor edi, edi; mov rsi, rsp; lea rdx, [rip + {changed}]",
        "call {call_preserving}",
        ".irp register, r8,rdi,rsi,rdx,rax; pop \\register; .cfi_adjust_cfa_offset -8; .endr",
        "ret",
        ".cfi_endproc",
        changed = sym injected::modules_changed,
        call_preserving = sym call_preserving,
    )
}

/// The length of [`far_jump`].
pub const FAR_JUMP_BYTES: usize = 14;

pub fn far_jump(target: usize) -> [u8; FAR_JUMP_BYTES] {
    let mut jump = [0xff, 0x25, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    jump[6..].copy_from_slice(&target.to_le_bytes());
    jump
}

/// Whether these bytes at `address` are a function that only returns, and then the padding before the next one.
pub fn is_empty_function(address: usize, code: &[u8; FAR_JUMP_BYTES]) -> bool {
    let body = code.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(code);
    address.is_multiple_of(16) && matches!(body, [0xc3, 0x66 | 0x90 | 0xcc, ..] | [0xc3, 0x0f, 0x1f, ..])
}
