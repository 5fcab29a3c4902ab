/* A cancelled C++ thread runs a destructor on its way out. */
#include <cstdio>
#include <pthread.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

struct Guard {
    NOINLINE ~Guard() { leaf(); }
};

NOINLINE static void stop() {
    pthread_cancel(pthread_self());
    pthread_testcancel();
}

NOINLINE static void guarded() { Guard guard; stop(); }
NOINLINE static void *worker(void *result) { guarded(); return result; }

int main() {
    pthread_t thread;
    pthread_create(&thread, nullptr, worker, nullptr);
    pthread_join(thread, nullptr);
    printf("%d\n", sink);
    return 0;
}
