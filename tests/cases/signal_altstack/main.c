/* A handler runs on an alternate stack that lies above the interrupted frames. It returns twice and jumps
 * away twice. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

static sigjmp_buf away;

NOINLINE static void handler(int signal) {
    leaf();
    if (signal == SIGUSR2) siglongjmp(away, 1);
}

NOINLINE static void interrupted(int signal) { raise(signal); leaf(); }
NOINLINE static void after(void) { leaf(); }

NOINLINE static void attempt(int signal) {
    if (sigsetjmp(away, 1) == 0) interrupted(signal);
    after();
}

int main(void) {
    char memory[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = sizeof memory}, NULL);
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGUSR2, &action, NULL);
    for (int i = 0; i < 4; i++) attempt(i % 2 ? SIGUSR1 : SIGUSR2);
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    printf("%d\n", sink);
    return 0;
}
