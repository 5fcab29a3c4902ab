static volatile int calls;

__attribute__((noinline)) int in_plugin(int n) { return calls += n; }

__attribute__((constructor)) static void starts(void) { in_plugin(0); }
