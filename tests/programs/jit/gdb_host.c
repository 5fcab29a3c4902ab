/* An engine with GDB's JIT interface linked in. It loads this file's own object, built with -DPAYLOAD, and calls it. */
#include <elf.h>
#include <stdio.h>

#include "code.h"

#ifdef PAYLOAD
__attribute__((section(".payload"))) int payload(volatile int *pointer) { return *pointer; }
#else
struct Entry {
    struct Entry *next, *previous;
    const char *object;
    uint64_t size;
};

struct {
    uint32_t version, action;
    struct Entry *relevant, *first;
} __jit_debug_descriptor = {1, 0, NULL, NULL};

__attribute__((noinline)) void __jit_debug_register_code(void) { __asm__ volatile("" ::: "memory"); }

/* With optimisation, gcc keeps these numbers in registers that an ordinary call would change. */
__attribute__((noinline)) static int notify(struct Entry *entry, int action, long number, double fraction) {
    __jit_debug_descriptor.relevant = __jit_debug_descriptor.first = entry;
    __jit_debug_descriptor.action = action;
    __jit_debug_register_code();
    return printf("%ld %g\n", number + action, fraction);
}

int main(int argc, char **argv) {
    static char object[1 << 16] __attribute__((aligned(8)));
    FILE *file = fopen(argv[1], "r");
    if (!file) return 2;
    struct Entry entry = {.object = object, .size = fread(object, 1, sizeof object, file)};
    fclose(file);
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)object;
    Elf64_Shdr *sections = (Elf64_Shdr *)(object + header->e_shoff);
    char *code = code_memory(4096);
    for (Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        if (strcmp(object + sections[header->e_shstrndx].sh_offset + section->sh_name, ".payload") != 0) continue;
        section->sh_addr = (uintptr_t)memcpy(code, object + section->sh_offset, section->sh_size);
    }
    notify(&entry, 1, argc * 100L, argc / 8.0);
    if (argc > 2) notify(&entry, 2, argc, argc);
    fflush(stdout);
    return ((int (*)(int *))code)(NULL) + 1;
}
#endif
