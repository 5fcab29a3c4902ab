/* Machine code for a pretend JIT to copy. None of it has unwind tables. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define UNTRACED __attribute__((no_instrument_function))
enum { CODE_BYTES = 64 };

void __cyg_profile_func_enter(void *, void *);
void __cyg_profile_func_exit(void *, void *);
typedef void Hook(void *, void *);
typedef void Callback(void);

/* Calls the hooks around a callback, as instrumented code does. */
typedef void Traced(Hook *enter, Callback *callback, Hook *leave);
/* Calls `next[0](next + 1)`. */
typedef void Chained(void **next);
extern const char traced_code[], pushing_code[], framed_code[], faulting_code[];

#ifdef __aarch64__
__asm__(".text\n"
        ".balign 64; pushing_code: sub sp, sp, 208; stp x29, x30, [sp, 176]; str x19, [sp, 192]; mov x29, 0\n"
        "  ldr x1, [x0], 8; blr x1; ldr x19, [sp, 192]; ldp x29, x30, [sp, 176]; add sp, sp, 208; ret\n"
        ".balign 64; framed_code: stp x29, x30, [sp, -16]!; mov x29, sp; and sp, x29, -256\n"
        "  ldr x1, [x0], 8; blr x1; mov sp, x29; ldp x29, x30, [sp], 16; ret\n"
        ".balign 64; faulting_code: mov x0, 0; ldr w0, [x0, 16]; ret\n"
        ".balign 64\n");
#else
__asm__(".text\n"
        ".balign 64; traced_code: 1: push %rbx; push %r12; push %r13; mov %rdi, %rax; mov %rsi, %rbx; mov %rdx, %r12\n"
        "  lea 1b(%rip), %r13; mov %r13, %rdi; mov 24(%rsp), %rsi; call *%rax; call *%rbx\n"
        "  mov %r13, %rdi; mov 24(%rsp), %rsi; call *%r12; pop %r13; pop %r12; pop %rbx; ret\n"
        ".balign 64; pushing_code: push %rbp; push %r14; sub $200, %rsp; xor %ebp, %ebp; add $8, %rdi; call *-8(%rdi)\n"
        "  add $200, %rsp; pop %r14; pop %rbp; ret\n"
        ".balign 64; framed_code: test %rdi, %rdi; jz 2f; push %rbp; mov %rsp, %rbp; and $-256, %rsp\n"
        "  add $8, %rdi; call *-8(%rdi); leave; 2: ret\n"
        ".balign 64; faulting_code: xor %eax, %eax; mov 16(%rax), %eax; ret\n"
        ".balign 64\n");
#endif

UNTRACED static inline char *code_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) abort();
    return memory;
}

UNTRACED static inline char *copy_of(const char *code) { return memcpy(code_memory(CODE_BYTES), code, CODE_BYTES); }
