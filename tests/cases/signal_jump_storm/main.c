/* 300 timer signals land in a loop of calls, mostly inside a hook. Each handler fills more than a chunk of
 * the ring, and every third jumps away. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

static sigjmp_buf away;
static volatile sig_atomic_t handled;

NOINLINE static void filler(void) { __asm__ volatile(""); }

NOINLINE static void on_alarm(int signal) {
    for (int i = 0; i < 2500; i++) filler();
    if (++handled % 3 == 0) siglongjmp(away, signal);
}

NOINLINE static void spin(int seen) { while (handled == seen) leaf(); }
NOINLINE static void after(void) { __asm__ volatile(""); }

NOINLINE static void round_trip(int seen) {
    if (sigsetjmp(away, 1) == 0) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 30}, NULL);
        spin(seen);
    }
    after();
}

int main(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    for (int i = 0; i < 300; i++) round_trip(i);
    printf("%d\n", handled);
    return 0;
}
