/* A C program loads a C++ plugin, which brings an unwinder that no other module can see. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

int main(void) {
    for (int i = 0; i < 2; i++) {
        void *plugin = dlopen("./plugin.so", RTLD_NOW | RTLD_LOCAL);
        if (!plugin) return 1;
        void (*attempt)(void (*)(void)) = (void (*)(void (*)(void)))dlsym(plugin, "attempt");
        attempt(leaf);
        dlclose(plugin);
    }
    printf("%d\n", sink);
    return 0;
}
