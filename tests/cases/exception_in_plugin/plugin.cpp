static volatile int sink;

__attribute__((noinline)) static void thrower() { if (sink >= 0) throw 42; }
__attribute__((noinline)) static void through() { thrower(); sink++; }

extern "C" void attempt(void (*on_error)()) {
    try { through(); } catch (int) { on_error(); }
}
