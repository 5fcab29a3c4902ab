/* Usage: churn THREADS DEPTH. Runs short threads one after another, each of which recurses that deep. Prints its
 * peak memory in KiB. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void descend(long depth) { if (depth > 1) descend(depth - 1); sink++; }
NOINLINE static void *worker(void *depth) { descend(*(long *)depth); return NULL; }

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long depth = strtol(argv[2], NULL, 10);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 65536 + depth * 128);
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        pthread_t thread;
        if (pthread_create(&thread, &attributes, worker, &depth) != 0) return 1;
        pthread_join(thread, NULL);
    }
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) return 1;
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "VmHWM:", 6)) printf("%ld\n", strtol(line + 6, NULL, 10));
    return fclose(status);
}
