/* What attached.cpp loads. */
__attribute__((noinline)) int plugin_add(int first, int second) { return first + second; }

int plugin_double(int value) { return plugin_add(value, value - 1) + 1; }
