/* Usage: jit_cycles CYCLES LIVE. Registers CYCLES ranges, each under a new name, and frees each LIVE cycles later.
 * Prints the mean and the 99th percentile of a registration and the mean of a free in nanoseconds, then the peak of
 * resident memory in KiB. Each time includes one reading of the clock. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <tracer.h>

enum { BUCKETS = 1000, BUCKET_NS = 20, STRIDE = 256 };

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* No address comes twice, and they come in no order. */
static const void *address_of(long cycle) {
    return (const void *)((1L << 40) + (cycle * 2654435761L & 0xffffffff) * STRIDE);
}

/* getrusage would give the peak of the program that started this one, if that is higher. */
static long peak_kilobytes(void) {
    long peak = 0;
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) abort();
    for (char line[256]; fgets(line, sizeof line, status);) sscanf(line, "VmHWM: %ld", &peak);
    fclose(status);
    return peak;
}

int main(int argc, char **argv) {
    static long histogram[BUCKETS];
    if (argc != 3) return 2;
    long cycles = atol(argv[1]), live = atol(argv[2]), registering = 0, freeing = 0, bucket = 0;
    for (long cycle = 0; cycle < cycles + live; cycle++) {
        char name[64];
        snprintf(name, sizeof name, "_ZN7service7request_%ldEPKcm", cycle);
        long start = now();
        if (cycle < cycles) tracer_jit_register(address_of(cycle), STRIDE, name);
        long middle = now(), index = (middle - start) / BUCKET_NS;
        if (cycle >= live) tracer_jit_unregister(address_of(cycle - live), STRIDE);
        freeing += cycle >= live ? now() - middle : 0;
        registering += cycle < cycles ? middle - start : 0;
        histogram[index < BUCKETS ? index : BUCKETS - 1] += cycle < cycles;
    }
    for (long seen = 0; seen < cycles * 99 / 100; bucket++) seen += histogram[bucket];
    printf("%ld %ld %ld %ld\n", registering / cycles, bucket * BUCKET_NS, freeing / cycles, peak_kilobytes());
    return 0;
}
