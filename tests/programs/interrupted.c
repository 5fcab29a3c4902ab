/* Interrupts a call at every one of its instructions in turn, those of the hooks included, by the CPU's trap
 * flag. The handler pauses or resumes tracing, in each of several ways. Prints how many rounds and handlers ran. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <tracer.h>
#include <ucontext.h>

#define NOINLINE __attribute__((noinline))
#define UNTRACED __attribute__((no_instrument_function))

enum { TRAP_FLAG = 0x100 };
enum way { RESUME, RESUME_AND_PAUSE, RESUME_AND_FILL_A_CHUNK, RESUME_AND_JUMP, STAY_PAUSED, PAUSE, WAYS };

static volatile enum way way;
static volatile long steps_left, handlers, sink;
static sigjmp_buf out;

UNTRACED NOINLINE static void trap_each_step(int on) {
    unsigned long long flags = __builtin_ia32_readeflags_u64();
    __builtin_ia32_writeeflags_u64(on ? flags | TRAP_FLAG : flags & ~TRAP_FLAG);
}

NOINLINE static void decoy(void) { sink++; }
NOINLINE static void leaf(void) { sink++; }
NOINLINE static void plain(void) { trap_each_step(0); leaf(); trap_each_step(steps_left > 0); }
NOINLINE static void catcher(void) { jmp_buf unused; trap_each_step(1); (void)_setjmp(unused); }
UNTRACED NOINLINE static void warm_up(void) { jmp_buf unused; (void)_setjmp(unused); }
NOINLINE static void filler(void) { sink++; }
NOINLINE static void handler(void) { handlers += way != STAY_PAUSED; }
NOINLINE static void after(void) { sink++; }

UNTRACED static void on_step(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    /* A trap with signals blocked would be fatal, so the steps end at the first system call. */
    if (steps_left > 1 && memcmp((void *)registers[REG_RIP], "\x0f\x05", 2) == 0) registers[REG_EFL] &= ~TRAP_FLAG;
    if (--steps_left > 0) return;
    registers[REG_EFL] &= ~TRAP_FLAG;
    if (way != STAY_PAUSED) tracer_resume();
    handler();
    for (int i = 0; way == RESUME_AND_FILL_A_CHUNK && i < 2100; i++) filler();
    if (way == RESUME_AND_PAUSE || way == PAUSE) tracer_pause();
    if (way == RESUME_AND_JUMP) siglongjmp(out, 1);
}

/* Returns whether the calls had that many steps. */
NOINLINE static int round_of(void (*call)(void), long steps) {
    if (way != PAUSE) tracer_pause();
    steps_left = steps;
    if (!sigsetjmp(out, 1)) {
        /* This leaves a frame behind, just where the next call's will be. */
        decoy();
        trap_each_step(call == plain);
        call();
        trap_each_step(0);
    }
    tracer_resume();
    after();
    return steps_left <= 0;
}

int main(void) {
    struct sigaction action = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO};
    sigaction(SIGTRAP, &action, NULL);
    /* The first call of a function through the PLT takes hundreds of steps. */
    warm_up();
    long rounds = 0;
    for (way = 0; way < WAYS; way++)
        for (long steps = 1; rounds++, round_of(plain, steps); steps++) continue;
    way = RESUME;
    for (long steps = 1; rounds++, round_of(catcher, steps); steps++) continue;
    printf("%ld %ld\n", rounds, handlers);
    return 0;
}
