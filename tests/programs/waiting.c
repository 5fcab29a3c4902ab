// Sleeps, competes for one CPU, and with an argument then blocks on its input.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define PLAIN __attribute__((noinline))

PLAIN void naps(void) { nanosleep(&(struct timespec){.tv_nsec = 20000000}, 0); }

// Until the thread has had this much of the CPU.
PLAIN void computes(long ns) {
    struct timespec used;
    do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    while (used.tv_sec == 0 && used.tv_nsec < ns);
}

PLAIN void *competes(void *unused) {
    computes(100000000);
    return unused;
}

PLAIN void hangs(void) {
    puts("waiting");
    fflush(stdout);
    getchar();
}

int main(int argc, char **argv) {
    if (argc > 1) return hangs(), 0;
    for (int n = 0; n < 5; n++) naps();
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_t threads[2];
    for (int n = 0; n < 2; n++) pthread_create(&threads[n], 0, competes, 0);
    for (int n = 0; n < 2; n++) pthread_join(threads[n], 0);
}
