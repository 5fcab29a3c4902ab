/* usage: tail_calls [deep]. Built with -O2, most of its functions end by jumping to another. */
#include <setjmp.h>

#if __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif

static jmp_buf escape;
static volatile int sink;

KEPT int leaf(int n) { return n; }

static int (*volatile through_pointer)(int) = leaf;

KEPT int last(int n) {
    if (n == 0) longjmp(escape, 1);
    return leaf(n) + 1;
}

KEPT int second(int n) { return last(n + 10); }

KEPT int first(int n) { return n == 0 ? through_pointer(n) : second(n + 1); }

KEPT int other(int n) { return last(n + 100); }

int descend(int n);

KEPT int step(int n) { return descend(n - 1) + 1; }

KEPT int descend(int n) { return n == 0 ? 0 : step(n); }

int main(int count, char **arguments) {
    (void)arguments;
    if (count > 1) return descend(20) != 20;
    sink = first(1);
    sink = other(1);
    sink = last(5);
    if (!setjmp(escape)) sink = first(-11);
    sink = last(6);
    sink = first(0);
    return 0;
}
