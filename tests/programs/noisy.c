/* Prints "ready" and waits for a line. Then some threads make calls as fast as they can, and when they are far ahead
 * of any collector, a quiet one makes 100,000. Arguments: the number of noisy threads, and of calls that is far. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

static atomic_int far_ahead, stop;
static long far;

NOINLINE static void shout(void) { __asm__ volatile(""); }
NOINLINE static void whisper(void) { __asm__ volatile(""); }

static void *noisy(void *result) {
    for (long calls = 1; !stop; calls++) {
        shout();
        if (calls == far) far_ahead++;
    }
    return result;
}

static void *quiet(void *result) {
    pthread_setname_np(pthread_self(), "quiet");
    for (int call = 0; call < 100000; call++) whisper();
    stop = 1;
    return result;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int count = (int)strtol(argv[1], NULL, 10);
    far = strtol(argv[2], NULL, 10);
    pthread_t thread;
    puts("ready");
    fflush(stdout);
    getchar();
    for (int started = 0; started < count; started++) pthread_create(&thread, NULL, noisy, NULL);
    while (far_ahead < count) usleep(1000);
    pthread_create(&thread, NULL, quiet, NULL);
    pthread_join(thread, NULL);
    puts("done");
    return 0;
}
