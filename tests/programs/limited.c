/* Usage: limited MEGABYTES BEFORE AFTER. It calls `leaf` BEFORE times, limits its address space to MEGABYTES,
 * calls `leaf` AFTER times on a coroutine, and then maps three quarters of what the limit allows. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>

#define NOINLINE __attribute__((noinline))

static long after;

NOINLINE static void leaf(void) { __asm__ volatile(""); }
NOINLINE static void coroutine(void) { for (long i = 0; i < after; i++) leaf(); }

int main(int argc, char **argv) {
    static char stack[1 << 16];
    static ucontext_t outside, inside;
    if (argc != 4) return 2;
    size_t room = strtoul(argv[1], NULL, 10) << 20;
    after = strtol(argv[3], NULL, 10);
    for (long i = strtol(argv[2], NULL, 10); i > 0; i--) leaf();

    struct rlimit limit = {room, room};
    if (setrlimit(RLIMIT_AS, &limit) != 0) return 3;
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inside.uc_link = &outside;
    makecontext(&inside, coroutine, 0);
    swapcontext(&outside, &inside);
    if (mmap(NULL, room / 4 * 3, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) return 1;
    puts("there was room");
    return 0;
}
