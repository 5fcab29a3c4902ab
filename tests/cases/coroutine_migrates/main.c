/* A coroutine is resumed by a new thread each time, and ends through uc_link. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <ucontext.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

static ucontext_t coroutine, scheduler;

NOINLINE static void yield(void) { swapcontext(&coroutine, &scheduler); leaf(); }
NOINLINE static void step(void) { yield(); }
NOINLINE static void task(void) { for (int i = 0; i < 3; i++) step(); }
NOINLINE static void resume(void) { swapcontext(&scheduler, &coroutine); leaf(); }
NOINLINE static void *worker(void *result) { resume(); return result; }

int main(void) {
    static char memory[1 << 16];
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = memory, .ss_size = sizeof memory};
    coroutine.uc_link = &scheduler;
    makecontext(&coroutine, task, 0);
    for (int i = 0; i < 4; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, worker, NULL);
        pthread_join(thread, NULL);
    }
    printf("%d\n", sink);
    return 0;
}
