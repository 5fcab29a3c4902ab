// Functions to put probes on. The first argument says what to do with them.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#if __clang__
#define PLAIN __attribute__((noinline))
#else
#define PLAIN __attribute__((noipa))
#endif
#define NO_HOOKS PLAIN __attribute__((no_instrument_function))

volatile long sink;
static jmp_buf escape;

PLAIN int leaf(int n) { return sink += n, -n; }
NO_HOOKS long middle(int n) { return leaf(n) + leaf(n + 1) + 100; }
PLAIN long outer(int n) { return middle(n) + 1; }

NO_HOOKS long recurse(int n) { return n ? (sink = recurse(n - 1)) + 1 : 0; }
NO_HOOKS int hands_over(int n) { return leaf(n + 1); }
NO_HOOKS int through_pointer(int (*function)(int)) { return function(5); }
NO_HOOKS void jumps(void) { longjmp(escape, 1); }
NO_HOOKS int frames(void) { return backtrace((void *[32]){0}, 32); }

// Four returns, of which one is after a conditional tail call; and a loop that starts with the function.
__asm__(".text\n.globl branches\n.type branches, @function\nbranches: .cfi_startproc\n"
        "cmp $1, %edi; jne 1f; mov $10, %eax; ret\n"
        "1: cmp $2, %edi; jne 2f; mov $20, %eax; ret\n"
        "2: cmp $3, %edi; je leaf; mov $40, %eax\n"
        ".globl last_return\nlast_return: ret\n"
        ".cfi_endproc\n.size branches, . - branches\n"
        ".globl spins\n.type spins, @function\nspins: .cfi_startproc\n"
        "dec %edi; jnz spins; mov $7, %eax; ret\n"
        ".cfi_endproc\n.size spins, . - spins\n");
int branches(int), spins(int);

PLAIN void *in_thread(void *unused) {
    for (int n = 0; n < 10; n++) middle(n);
    return unused;
}

PLAIN void threads_and_children(const char *program) {
    pthread_t threads[8];
    for (int n = 0; n < 8; n++)
        if (pthread_create(&threads[n], 0, in_thread, 0)) exit(1);
    for (int n = 0; n < 8; n++) pthread_join(threads[n], 0);
    for (int n = 0, status; n < 2; n++) {
        pid_t child = fork();
        if (child == 0 && n == 0) _exit(middle(0) != 99);
        if (child == 0) _exit(execl(program, program, "nest", NULL));
        if (child < 0 || waitpid(child, &status, 0) != child || status) exit(2);
    }
}

PLAIN void generate(void) {
    unsigned char code[] = {0x8d, 0x47, 0x01, 0xc3}; // lea 1(%rdi), %eax; ret
    void *page = mmap((void *)0x70000000, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    mprotect(memcpy(page, code, sizeof code), 4096, PROT_READ | PROT_EXEC);
}

// Obeys a letter on each line, and answers with the address of `middle` and its first byte.
PLAIN void serve(const char *program) {
    generate();
    for (char line[16]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        if (*line == 'c') outer(1);
        for (long n = *line == 'b' ? atol(line + 1) : 0; n > 0; n--) outer(0);
        if (*line == 't') threads_and_children(program);
        if (*line == 'g') sink = ((int (*)(int))0x70000000)(41);
        printf("%p %d\n", (void *)middle, *(volatile unsigned char *)middle);
    }
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "nest")) outer(1), outer(2), outer(3);
    if (!strcmp(mode, "recurse")) printf("%ld\n", recurse(3));
    if (!strcmp(mode, "exits")) hands_over(1), through_pointer(leaf), spins(5);
    if (!strcmp(mode, "branches"))
        for (int n = 1; n <= 4; n++) printf("%d\n", branches(n));
    if (!strcmp(mode, "jump")) setjmp(escape) ? (void)outer(1) : jumps();
    if (!strcmp(mode, "backtrace")) printf("%d\n", frames());
    if (!strcmp(mode, "drop") && (unlink(argv[0]) || setuid(65534))) return 3;
    if (!strcmp(mode, "drop")) {
        pthread_t thread;
        if (pthread_create(&thread, 0, in_thread, 0) || pthread_join(thread, 0)) return 4;
    }
    if (!strcmp(mode, "family")) threads_and_children(argv[0]);
    if (!strcmp(mode, "serve")) serve(argv[0]);
    if (!strcmp(mode, "busy"))
        for (long n = atol(argv[2]); n > 0; n--) outer(0);
    for (int n = 2; !strcmp(mode, "load") && n < argc; n++) {
        void *library = dlopen(argv[n], RTLD_NOW);
        ((int (*)(int))dlsym(library, "in_plugin"))(n);
        dlclose(library);
    }
    return 0;
}
