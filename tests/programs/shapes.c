/* A small call tree to select from. Prints the process id of its child. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }
NOINLINE static void wrapper(void) { leaf(); leaf(); }
NOINLINE static void parse(void) { wrapper(); }
NOINLINE static void slow(void) { usleep(20000); leaf(); }
NOINLINE static void recurse(int depth) { if (depth) recurse(depth - 1); else slow(); sink++; }
NOINLINE static void in_child(void) { leaf(); }

NOINLINE static void *worker(void *name) {
    pthread_setname_np(pthread_self(), name);
    wrapper();
    return NULL;
}

int main(int argc, char **argv) {
    for (int i = 0; i < 5; i++) parse();
    recurse(2);
    pthread_t thread;
    pthread_create(&thread, NULL, worker, argc > 1 ? argv[1] : "worker-1");
    pthread_join(thread, NULL);
    pid_t child = fork();
    if (child == 0) {
        in_child();
        _exit(0);
    }
    waitpid(child, NULL, 0);
    printf("%d\n", child);
    return 0;
}
