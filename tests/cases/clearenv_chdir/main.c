/* Clears its environment and leaves its directory, then starts a thread and forks. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

NOINLINE static void *worker(void *result) { leaf(); return result; }
NOINLINE static void in_child(void) { leaf(); }

int main(void) {
    if (clearenv() != 0 || chdir("/") != 0) return 1;
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        in_child();
        return 0;
    }
    wait(NULL);
    printf("%d %d\n", sink, environ == NULL);
    return 0;
}
