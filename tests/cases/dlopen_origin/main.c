/* Loads a plugin that only its own RUNPATH can find, and one by a path with $ORIGIN, from another
 * directory. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

NOINLINE static void use(const char *name) {
    void *plugin = dlopen(name, RTLD_NOW);
    if (!plugin) return;
    ((void (*)(void (*)(void)))dlsym(plugin, "run"))(leaf);
    dlclose(plugin);
}

int main(void) {
    if (chdir("/") != 0) return 1;
    use("plugin.so");
    use("$ORIGIN/plugin.so");
    printf("%d\n", sink);
    return 0;
}
