/* A coroutine is started with swapcontext, and then switched with sigsetjmp and siglongjmp, as QEMU does. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <stdio.h>
#include <ucontext.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

static sigjmp_buf in_task, in_main;

NOINLINE static void yield(void) { if (sigsetjmp(in_task, 0) == 0) siglongjmp(in_main, 1); leaf(); }
NOINLINE static void task(void) { while (sink >= 0) yield(); }
NOINLINE static void resume(void) { if (sigsetjmp(in_main, 0) == 0) siglongjmp(in_task, 1); leaf(); }

NOINLINE static void create(void) {
    static char memory[1 << 16];
    static ucontext_t fresh, unused;
    getcontext(&fresh);
    fresh.uc_stack = (stack_t){.ss_sp = memory, .ss_size = sizeof memory};
    makecontext(&fresh, task, 0);
    if (sigsetjmp(in_main, 0) == 0) swapcontext(&unused, &fresh);
}

int main(void) {
    create();
    for (int i = 0; i < 5; i++) resume();
    printf("%d\n", sink);
    return 0;
}
