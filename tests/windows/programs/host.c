/* Loads, calls and unloads two plugins in turn. Prints how many loads got the first one's address. */
#include <stdio.h>
#include <windows.h>

void *use(const char *name) {
    void *plugin = LoadLibraryA(name);
    ((void (*)(void))GetProcAddress(plugin, "run"))();
    FreeLibrary(plugin);
    return plugin;
}

int main(void) {
    void *first = use("a.dll");
    int same = 1;
    for (int i = 1; i < 5; i++) same += use(i % 2 ? "B" : "a.dll") == first;
    printf("%d\n", same);
    return 0;
}
