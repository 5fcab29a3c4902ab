/* An inlined function catches an exception, makes a call and throws it again, to a catcher in a loop. */
#include <cstdio>

#define NOINLINE __attribute__((noinline))
#define INLINED inline __attribute__((always_inline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

NOINLINE static void thrower() { if (sink >= 0) throw 42; }
NOINLINE static void noted() { leaf(); }
NOINLINE static void handled() { leaf(); }
static INLINED void innermost() { thrower(); leaf(); }

static INLINED void passes_on() {
    try { innermost(); } catch (...) { noted(); throw; }
}

NOINLINE static void attempts() {
    for (int i = 0; i < 3000; i++) {
        try { passes_on(); } catch (int) { handled(); }
    }
}

int main() {
    attempts();
    leaf();
    printf("%d\n", sink);
    return 0;
}
