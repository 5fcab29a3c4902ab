// Calls one of two functions many times, with values such as a server's: a counter, a size and a descriptor, or a key.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if __clang__
#define PLAIN __attribute__((noinline))
#else
#define PLAIN __attribute__((noipa))
#endif

enum { KEYS = 1000 };

PLAIN int numbers(int request, int size, int fd) { return size + (request & 1) * fd; }

PLAIN int text(const char *key) { return key[0] + key[5] * 3; }

int main(int count, char **arguments) {
    if (count != 3) return 2;
    static char keys[KEYS][16];
    for (int key = 0; key < KEYS; key++) snprintf(keys[key], sizeof keys[key], "user:%d", key * 7919);
    int is_text = !strcmp(arguments[1], "text"), calls = atoi(arguments[2]);
    unsigned random = 1;
    for (int call = 0; call < calls; call++) {
        random = random * 1664525 + 1013904223;
        is_text ? text(keys[(random >> 16) % KEYS]) : numbers(call, (int)(random >> 20), 5 + (int)(random >> 8) % 50);
    }
}
