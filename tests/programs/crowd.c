// Forty threads that are busy and two that only sleep. In worker-30, one call of `step` is slow and 21 frames deep.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <tracer.h>
#include <unistd.h>

enum { WORKERS = 40, SLEEPERS = 2 };

static volatile int sink;

static void leaf(void) { sink++; }

static void step(int is_slow) {
    if (is_slow) usleep(400000);
}

static void descend(int levels) {
    if (levels > 1) descend(levels - 1);
    else step(1);
}

static void *worker(void *argument) {
    long number = *(long *)argument;
    char name[16];
    snprintf(name, sizeof name, "worker-%ld", number);
    pthread_setname_np(pthread_self(), name);
    // So many calls that it never seems idle, however long it has to wait for a CPU.
    for (long count = 0; count < 20000 + number; count++) leaf();
    step(0);
    if (number == 30) descend(20);
    return NULL;
}

static void *sleeper(void *unused) {
    pthread_setname_np(pthread_self(), "sleeper");
    usleep(100000);
    return unused;
}

static void run(int id) {
    tracer_mark("job", id);
    usleep(id == 2 ? 250000 : 100);
}

static void run_all(void) {
    for (int id = 0; id < 4; id++) run(id);
    usleep(300000);
}

int main(void) {
    for (long number = 1; number <= WORKERS + SLEEPERS; number++) {
        pthread_t thread;
        pthread_create(&thread, NULL, number <= WORKERS ? worker : sleeper, &number);
        pthread_join(thread, NULL);
    }
    run_all();
    for (int count = 0; count < 20000; count++) leaf();
    return 0;
}
