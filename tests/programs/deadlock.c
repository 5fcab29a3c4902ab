// Two threads take two locks in opposite orders, and stay there. It ends with its input.
#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold_one;

__attribute__((noinline)) static void *transfer(void *first) {
    pthread_mutex_lock(first);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(first == locks ? locks + 1 : locks);
    return first;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&both_hold_one, NULL, 2);
    for (int lock = 0; lock < 2; lock++) pthread_create(&thread, NULL, transfer, locks + lock);
    puts("started");
    fflush(stdout);
    return getchar() != EOF;
}
