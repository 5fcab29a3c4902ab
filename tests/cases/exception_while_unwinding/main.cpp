/* While one exception unwinds a recursion, each destructor throws and catches another. */
#include <cstdio>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

NOINLINE static void thrower() { if (sink >= 0) throw 42; }

struct Guard {
    NOINLINE ~Guard() {
        try { thrower(); } catch (int) { leaf(); }
    }
};

NOINLINE static void descend(int depth) {
    Guard guard;
    if (depth == 2) thrower(); else descend(depth + 1);
}

int main() {
    try { descend(1); } catch (int) { leaf(); }
    printf("%d\n", sink);
    return 0;
}
