/* Goes back to a getcontext from two calls down. */
#define _GNU_SOURCE
#include <stdio.h>
#include <ucontext.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

static ucontext_t again;

NOINLINE static void two(void) { setcontext(&again); }
NOINLINE static void one(void) { two(); leaf(); }

NOINLINE static void repeat(void) {
    getcontext(&again);
    leaf();
    if (sink < 4) one();
}

int main(void) {
    repeat();
    printf("%d\n", sink);
    return 0;
}
