/* Jumps into the middle of a recursion whose frames use alloca, where only the depth tells the frames
 * apart. */
#define _GNU_SOURCE
#include <alloca.h>
#include <setjmp.h>
#include <stdio.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

static jmp_buf middle;

NOINLINE static void descend(int depth) {
    if (depth == 2 && setjmp(middle) != 0) {
        leaf();
        return;
    }
    __asm__ volatile("" : : "r"(alloca(1000 * (size_t)depth)));
    if (depth == 4) longjmp(middle, 1);
    descend(depth + 1);
    leaf();
}

int main(void) {
    for (int i = 0; i < 3; i++) descend(1);
    printf("%d\n", sink);
    return 0;
}
