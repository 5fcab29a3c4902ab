/* Prints the nanoseconds that locking and unlocking take when no other thread wants the lock: the least of many rounds.
 * Usage: uncontended mutex|rwlock|semaphore [alone]. With `alone`, the process never has a second thread. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 200, PAIRS = 20000 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static sem_t semaphore;

static void *sleeps(void *unused) {
    pause();
    return unused;
}

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void lock_and_unlock(char kind) {
    for (int i = 0; kind == 'm' && i < PAIRS; i++) {
        pthread_mutex_lock(&mutex);
        pthread_mutex_unlock(&mutex);
    }
    for (int i = 0; kind == 'r' && i < PAIRS; i++) {
        pthread_rwlock_rdlock(&rwlock);
        pthread_rwlock_unlock(&rwlock);
    }
    for (int i = 0; kind == 's' && i < PAIRS; i++) {
        sem_wait(&semaphore);
        sem_post(&semaphore);
    }
}

int main(int count, char **arguments) {
    pthread_t thread;
    if (count < 2 || sem_init(&semaphore, 0, 1) != 0) return 2;
    if (count == 2 && pthread_create(&thread, NULL, sleeps, NULL) != 0) return 2;
    double least = 1e18;
    for (int round = 0; round < ROUNDS; round++) {
        double start = now_ns();
        lock_and_unlock(arguments[1][0]);
        double took = now_ns() - start;
        if (took < least) least = took;
    }
    printf("%.3f\n", least / PAIRS);
    return 0;
}
