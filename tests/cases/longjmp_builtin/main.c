/* Jumps with __builtin_longjmp, which no library sees. */
#define _GNU_SOURCE
#include <stdio.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

static void *buffer[5];

NOINLINE static void two(void) { __builtin_longjmp(buffer, 1); }
NOINLINE static void one(void) { two(); leaf(); }
NOINLINE static void recovered(void) { leaf(); }

NOINLINE static void attempt(void) {
    if (__builtin_setjmp(buffer) == 0) one(); else recovered();
}

int main(void) {
    for (int i = 0; i < 4; i++) attempt();
    printf("%d\n", sink);
    return 0;
}
