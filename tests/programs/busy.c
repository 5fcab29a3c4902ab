/* Usage: busy THREADS ROUNDS. Each thread makes 2 + 6 * ROUNDS events, and main makes 2. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define NOINLINE __attribute__((noinline))

static long rounds;

NOINLINE static void leaf(volatile long *count) { ++*count; }
NOINLINE static void pair(volatile long *count) { leaf(count); leaf(count); }

NOINLINE static void *worker(void *result) {
    volatile long count = 0;
    for (long i = 0; i < rounds; i++) pair(&count);
    *(long *)result = count;
    return NULL;
}

int main(int argc, char **argv) {
    static pthread_t threads[1024];
    static long counts[1024];
    if (argc != 3) return 2;
    long thread_count = strtol(argv[1], NULL, 10), leaves = 0;
    rounds = strtol(argv[2], NULL, 10);
    for (long i = 0; i < thread_count; i++) pthread_create(&threads[i], NULL, worker, &counts[i]);
    for (long i = 0; i < thread_count; i++) {
        pthread_join(threads[i], NULL);
        leaves += counts[i];
    }
    printf("%ld\n", leaves);
    return 0;
}
