/* A thread forks while another is busy: with fork, and by the bare system call, which runs no handlers. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

NOINLINE static void spin(void) { __asm__ volatile(""); }
NOINLINE static void in_child(void) { for (int i = 0; i < 5000; i++) leaf(); }

NOINLINE static void split(int bare) {
    pid_t child = bare ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
    if (child == 0) {
        in_child();
        _exit(7);
    }
    int status = 0;
    waitpid(child, &status, 0);
    printf("%d\n", WEXITSTATUS(status));
}

NOINLINE static void *worker(void *result) { split(0); split(1); return result; }

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    for (int i = 0; i < 100000; i++) spin();
    pthread_join(thread, NULL);
    return 0;
}
