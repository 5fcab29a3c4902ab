/* A function with no hooks catches what traced ones throw, and then calls back. */
#include <cstdio>

#define NOINLINE __attribute__((noinline))
#define INLINED inline __attribute__((always_inline))
#define UNTRACED __attribute__((no_instrument_function))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

NOINLINE static void thrower() { if (sink >= 0) throw 42; }
NOINLINE static void callback() { thrower(); leaf(); }
NOINLINE static void on_error() { leaf(); }

NOINLINE UNTRACED static void library() {
    try { callback(); } catch (int) { on_error(); }
}

static INLINED void inlined() { library(); leaf(); }
NOINLINE static void caller() { inlined(); }

int main() {
    for (int i = 0; i < 4; i++) caller();
    printf("%d\n", sink);
    return 0;
}
