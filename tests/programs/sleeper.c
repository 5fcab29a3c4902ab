/* Usage: sleeper SECONDS. Prints the least and the most nanoseconds that nap() can have taken, and the time of
 * day in nanoseconds just before and just after it was entered. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

__attribute__((no_instrument_function)) static long long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static long long least, day_after;

__attribute__((noinline)) static void nap(unsigned seconds) {
    day_after = now(CLOCK_REALTIME);
    least = -now(CLOCK_MONOTONIC);
    sleep(seconds);
    least += now(CLOCK_MONOTONIC);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    long long day_before = now(CLOCK_REALTIME), start = now(CLOCK_MONOTONIC);
    nap(strtoul(argv[1], NULL, 10));
    printf("%lld %lld %lld %lld\n", least, now(CLOCK_MONOTONIC) - start, day_before, day_after);
    return 0;
}
