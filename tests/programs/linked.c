/* Uses a span, the clock and a fork, for builds of the shim other than the usual one. */
#include <stdio.h>
#include <sys/wait.h>
#include <tracer.h>
#include <unistd.h>

__attribute__((noinline)) void leaf(void) { __asm__ volatile(""); }

int main(void) {
    tracer_span_begin("nap");
    usleep(50000);
    leaf();
    tracer_span_end("nap");
    pid_t child = fork();
    leaf();
    if (child == 0) _exit(0);
    if (waitpid(child, NULL, 0) == child) puts("forked");
    return 0;
}
