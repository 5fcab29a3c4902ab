/* A filter runs on top of the fault, a __finally block under its own function, and a handler under its own. */
#include <setjmp.h>
#include <stdio.h>
#include <windows.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;
static int *volatile nowhere;
static jmp_buf buffer;

NOINLINE void cleanup(void) { sink++; }
NOINLINE void handled(void) { sink += 10; }
NOINLINE int decide(DWORD code) { return sink++ >= 0 && code != 0; }

NOINLINE void fail(int how) {
    if (how == 0) *nowhere = 1;
    if (how == 1) RaiseException(0xe0000001, 0, 0, 0);
    longjmp(buffer, 1);
}

NOINLINE void guarded(int how) {
    __try {
        fail(how);
    } __finally {
        cleanup();
    }
}

NOINLINE void attempt(int how) {
    __try {
        guarded(how);
    } __except (decide(GetExceptionCode())) {
        handled();
    }
}

NOINLINE void jump(void) {
    if (setjmp(buffer)) handled();
    else guarded(2);
}

int main(void) {
    attempt(0);
    attempt(1);
    jump();
    printf("%d\n", sink);
    return 0;
}
