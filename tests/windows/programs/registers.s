# Each probe fills every register from `given`, calls a hook, and stores them all. See probe.c for the layout.
.intel_syntax noprefix

.macro each_register action, state
    .set place, 0
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
        \action mov, \register, \state, 8
    .endr
    .irp index, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        \action vmovdqu, ymm\index, \state, 32
    .endr
.endm

.macro load move, register, state, size
    \move \register, [rip + \state + place]
    .set place, place + \size
.endm

.macro store move, register, state, size
    \move [rip + \state + place], \register
    .set place, place + \size
.endm

.macro call_hook hook, found
    .irp word, 0, 1, 2, 3
        mov rax, [rip + given + 640 + 8 * \word]
        mov [rsp + 8 * \word], rax
    .endr
    each_register load, given
    push qword ptr [rip + given + 632]
    popfq
    call \hook
    pushfq
    pop qword ptr [rip + \found + 632]
    each_register store, \found
    .irp word, 0, 1, 2, 3
        mov rax, [rsp + 8 * \word]
        mov [rip + \found + 640 + 8 * \word], rax
    .endr
.endm

.macro probe name, frame
    .globl \name
\name:
    .irp register, rbx, rbp, r12, r13, r14, r15
        push \register
    .endr
    sub rsp, \frame
    call_hook _penter, entered
    call_hook _pexit, exited
    add rsp, \frame
    .irp register, r15, r14, r13, r12, rbp, rbx
        pop \register
    .endr
    ret
.endm

.text
probe probe_aligned, 40
probe probe_misaligned, 32

# Does all that the calling convention lets a function of the system do, and goes on to the real one.
.globl spoil
spoil:
    mov dword ptr gs:[0x68], 999
    .irp register, rax, rdx, r8, r9, r10, r11
        mov \register, -1
    .endr
    .irp index, 0, 1, 2, 3, 4, 5
        vpcmpeqd xmm\index, xmm\index, xmm\index
    .endr
    vzeroupper
    jmp [rip + real_clock]
