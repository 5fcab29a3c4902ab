/* One thread exits and one is cancelled, each two calls below a cleanup handler. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

NOINLINE static void clean_up(void *unused) { (void)unused; leaf(); }

NOINLINE static void stop(void *cancel) {
    if (!cancel) pthread_exit(NULL);
    pthread_cancel(pthread_self());
    pthread_testcancel();
}

NOINLINE static void work(void *cancel) { stop(cancel); leaf(); }

NOINLINE static void *worker(void *cancel) {
    pthread_cleanup_push(clean_up, NULL);
    work(cancel);
    pthread_cleanup_pop(0);
    return NULL;
}

int main(void) {
    pthread_t thread;
    for (int i = 0; i < 2; i++) {
        pthread_create(&thread, NULL, worker, i ? &thread : NULL);
        pthread_join(thread, NULL);
    }
    printf("%d\n", sink);
    return 0;
}
