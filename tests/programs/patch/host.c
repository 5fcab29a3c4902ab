/* Calls into the C library, and into a plugin that it loads three times. With -DLIBRARY, this is the plugin. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

#ifdef LIBRARY
static volatile int state;

NOINLINE static void plugin_helper(void) { state++; }

__attribute__((constructor)) static void plugin_begin(void) {
    plugin_helper();
    state++;
}

int plugin_run(int (*back)(int)) {
    plugin_helper();
    return back(state) + 1;
}
#else
NOINLINE static int called_back(int x) { return x * 2; }

NOINLINE static int compare(const void *a, const void *b) { return *(const char *)a - *(const char *)b; }

NOINLINE static void release(void *memory) { free(memory); }

int main(void) {
    int sum = 0;
    for (int i = 0; i < 3; i++) {
        void *plugin = dlopen("./libplugin.so.1", RTLD_NOW);
        if (!plugin) return 1;
        sum += ((int (*)(int (*)(int)))dlsym(plugin, "plugin_run"))(called_back);
        dlclose(plugin);
    }
    for (int i = 0; i < 5; i++) {
        char *volatile text = strdup("ba");
        qsort(text, strlen(text), 1, compare);
        sum += text[0];
        release(text);
    }
    usleep(20000);
    printf("%d\n", sum);
    return 0;
}
#endif
