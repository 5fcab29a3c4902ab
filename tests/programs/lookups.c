// Three calls with values. The slow one has a string that is HTML, and so many callees that it fills several blocks.
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE void compare(void) { sink = (sink * 31) + 1; }

NOINLINE int look_up(const char *key, int size) {
    for (int count = 0; size == 2 && count < 300000; count++) compare();
    usleep(size == 2 ? 400000 : 1000);
    return key[0] + size;
}

int main(void) {
    const char *keys[] = {"a", "<b>", "c"};
    for (int size = 1; size <= 3; size++) sink = look_up(keys[size - 1], size);
    return 0;
}
