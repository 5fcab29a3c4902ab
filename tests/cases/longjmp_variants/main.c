/* Leaves an inlined function and its callee by each kind of longjmp. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <stdio.h>

#define NOINLINE __attribute__((noinline))
#define INLINED inline __attribute__((always_inline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

static jmp_buf plain;
static sigjmp_buf with_mask;

NOINLINE static void jump(int kind) {
    if (kind == 0) longjmp(plain, 1);
    if (kind == 1) _longjmp(plain, 1);
    siglongjmp(with_mask, 1);
}

static INLINED void inlined(int kind) { jump(kind); leaf(); }

NOINLINE static void by_longjmp(void) { if ((setjmp)(plain) == 0) inlined(0); leaf(); }
NOINLINE static void by_underscore(void) { if (_setjmp(plain) == 0) inlined(1); leaf(); }
NOINLINE static void by_siglongjmp(void) { if (sigsetjmp(with_mask, 1) == 0) inlined(2); leaf(); }

int main(void) {
    by_longjmp();
    by_underscore();
    by_siglongjmp();
    printf("%d\n", sink);
    return 0;
}
