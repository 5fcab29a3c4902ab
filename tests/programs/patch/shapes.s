# Functions whose shapes are hard to patch, or must be refused. No padding lies between them unless it is asked for.
# Each takes one number and returns another.
        .intel_syntax noprefix
        .text

        .macro function name
        .globl \name
        .type \name, @function
\name:  .cfi_startproc
        .endm

        .macro end name
        .cfi_endproc
        .size \name, . - \name
        .endm

# Entry and exit share one jump, which reaches into the padding.
        .balign 16
        function shape_tiny
        mov eax, edi
        ret
        end shape_tiny
        .balign 32

# There is only room for a short jump, to a trampoline in the padding above.
        function shape_squeezed
        lea eax, [rdi + 1]
        ret
        end shape_squeezed

# The loop goes back to the entry, and is no new call.
        function shape_loop
1:      shr edi, 1
        cmp edi, 3
        ja 1b
        mov eax, edi
        ret
        end shape_loop

# The call comes before there is room for a jump.
        function shape_early_call
        push rax
        .cfi_adjust_cfa_offset 8
        call shape_tiny
        add eax, 1000
        pop rcx
        .cfi_adjust_cfa_offset -8
        ret
        end shape_early_call

# The callee finds the stack misaligned, as gcc allows for a function that it can see.
        function shape_misaligning
        add edi, 100000
        call shape_loop
        add eax, 2000
        ret
        end shape_misaligning

        function shape_conditional_tail
        test edi, 1
        jnz shape_early_call
        mov eax, 77
        ret
        end shape_conditional_tail

# One indirect jump is a goto for even numbers, and a tail call for odd ones.
        function shape_goto_or_tail
        mov eax, edi
        and eax, 1
        lea rdx, [rip + targets]
        jmp [rdx + rax * 8]
.Leven: mov eax, 55
        ret
        end shape_goto_or_tail

        function shape_switch
        and edi, 3
        lea rdx, [rip + offsets]
        movsxd rax, dword ptr [rdx + rdi * 4]
        add rax, rdx
        jmp rax
.Lzero: mov edi, 10
.Lone:  add edi, 20
.Ltwo:  lea eax, [rdi + 300]
        ret
        end shape_switch

# Its data is in the red zone when the stub takes over, and a short jump leads to a return that has no room.
        function shape_red_zone
        mov [rsp - 128], rdi
        mov eax, 9
        test edi, 1
        jz 1f
        mov rax, [rsp - 128]
1:      ret
        end shape_red_zone

        function refused_falls_through
        add edi, 100000
        end refused_falls_through

        function refused_shared
        add edi, 200000
.Lshared:
        lea eax, [rdi + 400]
        ret
        end refused_shared

        function refused_sharing
        add edi, 300000
        jmp .Lshared
        end refused_sharing

# It jumps over a prefix, as glibc does when there is one thread.
        function refused_overlapping
        mov [rsp - 8], edi
        test edi, 1
        jz 1f + 1
1:      lock inc dword ptr [rsp - 8]
        mov eax, [rsp - 8]
        ret
        end refused_overlapping

        function refused_computed
        and edi, 1
        lea rax, [rip + 1f]
        lea rax, [rax + rdi * 2]
        xor edx, edx
        jmp rax
1:      inc edx
        lea eax, [rdx + 500]
        ret
        end refused_computed

        function refused_false_return
        lea rax, [rip + refused_shared]
        push rax
        .cfi_adjust_cfa_offset 8
        ret
        end refused_false_return

        .globl refused_without_table
        .type refused_without_table, @function
refused_without_table:
        lea eax, [rdi + 600]
        ret
        .size refused_without_table, . - refused_without_table

        .section .rodata
        .balign 4
offsets:
        .long .Lzero - offsets, .Lone - offsets, .Ltwo - offsets, .Lzero - offsets

        .data
        .balign 8
targets:
        .quad .Leven, shape_tiny

        .globl shapes
shapes: .quad shape_tiny, shape_squeezed, shape_loop, shape_early_call, shape_misaligning, shape_conditional_tail
        .quad shape_goto_or_tail, shape_switch, shape_red_zone, 0

        .globl refused
refused:
        .quad refused_falls_through, refused_shared, refused_sharing, refused_overlapping, refused_computed
        .quad refused_false_return, refused_without_table, 0

        .section .note.GNU-stack, "", @progbits
