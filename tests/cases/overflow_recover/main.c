/* A thread overflows its stack 200 times, each at another offset, and jumps out of a handler on an
 * alternate stack. */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

static sigjmp_buf recovery;

NOINLINE static void on_overflow(int signal) { siglongjmp(recovery, signal); }
NOINLINE static void recurse(void) { if (sink >= 0) recurse(); sink++; }
NOINLINE static void recovered(void) { leaf(); }

NOINLINE static void attempt(size_t offset) {
    __asm__ volatile("" : : "r"(alloca(offset)));
    if (sigsetjmp(recovery, 1) == 0) recurse(); else recovered();
}

NOINLINE static void *worker(void *result) {
    static char memory[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = sizeof memory}, NULL);
    for (size_t i = 1; i <= 200; i++) attempt(i * 80);
    return result;
}

int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_overflow, .sa_flags = SA_ONSTACK}, NULL);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 17);
    pthread_create(&thread, &attributes, worker, NULL);
    pthread_join(thread, NULL);
    printf("%d\n", sink);
    return 0;
}
