static volatile int sink;

__attribute__((noinline)) static void helper(void) { sink++; }
__attribute__((noinline)) void other(void) { helper(); }
