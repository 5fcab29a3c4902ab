/* A service that does what each line of its input says, and then prints how many leaves it has called in all.
 *   work N   N requests, of 4 events each       slow N   one request that sleeps for N ms
 *   idle 0   start a thread that makes three calls and then blocks
 *   hang N   print, and then block N calls deep  pid 0    print the process id instead */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

static volatile long leaves;
static sem_t blocked;

NOINLINE static void leaf(void) { leaves++; }
NOINLINE static void doze(long ms) { usleep(ms * 1000); }
NOINLINE static void request(long ms) { if (ms) doze(ms); else leaf(); }
NOINLINE static void prepare(void) { __asm__ volatile(""); }
NOINLINE static void wait_for_work(void) { sem_post(&blocked); pause(); }

NOINLINE static void *idler(void *result) {
    pthread_setname_np(pthread_self(), "idler");
    for (int i = 0; i < 3; i++) prepare();
    wait_for_work();
    return result;
}

NOINLINE static void hang(long depth) {
    if (depth > 1) hang(depth - 1);
    puts("hanging");
    pause();
}

NOINLINE static void serve(void) {
    char line[64];
    pthread_t thread;
    while (fgets(line, sizeof line, stdin)) {
        long number = strtol(line + 4, NULL, 10);
        if (!strncmp(line, "work", 4)) while (number--) request(0);
        if (!strncmp(line, "slow", 4)) request(number);
        if (!strncmp(line, "hang", 4)) hang(number);
        if (!strncmp(line, "idle", 4) && pthread_create(&thread, NULL, idler, NULL) == 0) sem_wait(&blocked);
        printf("%ld\n", strncmp(line, "pid", 3) ? leaves : getpid());
    }
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    sem_init(&blocked, 0, 0);
    serve();
    return 0;
}
