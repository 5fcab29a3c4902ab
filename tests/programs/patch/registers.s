# void round_trip(const struct State *before, struct State *after)
# Loads every register and flag, fills the callee's red zone, calls functions that change nothing, and stores it all.
        .intel_syntax noprefix
        .text
        .set FLAGS, 15 * 8
        .set RED_ZONE, 16 * 8
        .set VECTORS, 32 * 8

        .macro function name
        .balign 16
        .globl \name
        .type \name, @function
\name:  .cfi_startproc
        .endm

        .macro end name
        .cfi_endproc
        .size \name, . - \name
        .endm

        function idle_return
        ret
        end idle_return

# Its indirect jump needs the stub that compares the target, since it has a label.
        function idle_indirect
        jmp [rip + 1 * 8 + targets]
.Llabel:
        lea rax, [rip + .Llabel]
        ret
        end idle_indirect

        function idle_tail
        jmp idle_indirect
        end idle_tail

        function round_trip
        .irp register, rbx, rbp, r12, r13, r14, r15, rsi
        push \register
        .cfi_adjust_cfa_offset 8
        .endr
        cmp dword ptr [rip + has_avx], 0
        .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        movups xmm\n, [rdi + VECTORS + 32 * \n]
        je 1f
        vmovups ymm\n, [rdi + VECTORS + 32 * \n]
1:
        .endr
        push [rdi + FLAGS]
        popfq
        .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        mov rax, [rdi + RED_ZONE + 8 * \n]
        mov [rsp - 8 - 128 + 8 * \n], rax
        .endr
        .set place, 0
        .irp register, rax, rbx, rcx, rdx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15, rdi
        mov \register, [rdi + place]
        .set place, place + 8
        .endr

        call idle_tail

        xchg rdi, [rsp]
        .set place, 0
        .irp register, rax, rbx, rcx, rdx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
        mov [rdi + place], \register
        .set place, place + 8
        .endr
        .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        mov rax, [rsp - 8 - 128 + 8 * \n]
        mov [rdi + RED_ZONE + 8 * \n], rax
        .endr
        pushfq
        pop [rdi + FLAGS]
        cld
        cmp dword ptr [rip + has_avx], 0
        .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        movups [rdi + VECTORS + 32 * \n], xmm\n
        je 1f
        vmovups [rdi + VECTORS + 32 * \n], ymm\n
1:
        .endr
        pop [rdi + 14 * 8]
        .cfi_adjust_cfa_offset -8
        .irp register, r15, r14, r13, r12, rbp, rbx
        pop \register
        .cfi_adjust_cfa_offset -8
        .endr
        ret
        end round_trip

        .data
        .balign 8
targets:
        .quad .Llabel, idle_return

        .section .note.GNU-stack, "", @progbits
