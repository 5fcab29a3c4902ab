/* Switches to a fiber with its own assembly, and announces that. Main sleeps while the fiber is suspended, and
 * prints how many nanoseconds it spent in the switches. */
#include <stdio.h>
#include <time.h>
#include <tracer.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

void switch_stacks(void **from, void *to);
__asm__(".text\nswitch_stacks:\n"
        "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n");

static void *main_fiber, *task_fiber;
static volatile int sink;

NOINLINE static void leaf(void) { sink++; }

NOINLINE static void change(void **from, void **to) {
    tracer_fiber_switch(from, to);
    switch_stacks(from, *to);
    leaf();
}

NOINLINE static void task(void) { while (sink >= 0) change(&task_fiber, &main_fiber); }

int main(void) {
    static _Alignas(16) void *stack[8192];
    stack[8190] = (void *)task;
    task_fiber = &stack[8184];
    long long awake = 0;
    for (int i = 0; i < 3; i++) {
        struct timespec start, end;
        usleep(50000);
        clock_gettime(CLOCK_MONOTONIC, &start);
        change(&main_fiber, &task_fiber);
        clock_gettime(CLOCK_MONOTONIC, &end);
        awake += (end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec;
    }
    tracer_fiber_forget(&task_fiber);
    printf("%lld\n", awake);
    return 0;
}
