// Handles twenty requests while three threads sleep. One request burns CPU in functions that have no hooks, of
// which the inner is inlined.
#define _GNU_SOURCE
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define UNTRACED __attribute__((no_instrument_function))
#define NOT_INLINED __attribute__((noinline))
#define INLINED inline __attribute__((always_inline))

static volatile unsigned sink;

UNTRACED static long cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (now.tv_sec * 1000) + (now.tv_nsec / 1000000);
}

UNTRACED static INLINED void mix(void) {
    for (unsigned round = 0; round < 200000; round++) {
        sink = (sink * 31) + round;
    }
}

UNTRACED NOT_INLINED static void crunch(void) {
    for (long end = cpu_ms() + 150; cpu_ms() < end;) {
        mix();
    }
}

// This one has hooks although it is inlined, so it is an open call while `mix` runs in it.
static INLINED void checksum(void) {
    for (long end = cpu_ms() + 50; cpu_ms() < end;) {
        mix();
    }
}

NOT_INLINED static void parse(void) { sink++; }

NOT_INLINED static void handle(int request) {
    for (int field = 0; field < 500; field++) {
        parse();
    }
    if (request == 7) {
        crunch();
    }
}

NOT_INLINED static void finish(void) { checksum(); }

static void *sleeper(void *unused) {
    pause();
    return unused;
}

int main(void) {
    for (int count = 0; count < 3; count++) {
        pthread_t thread;
        pthread_create(&thread, NULL, sleeper, NULL);
        pthread_setname_np(thread, "sleeper");
    }
    for (int request = 0; request < 20; request++) {
        handle(request);
    }
    finish();
    return 0;
}
