/* Crashes in generated code, with nothing instrumented: main > host > outer > middle > inner. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tracer.h>

#include "code.h"

static void *chain[3];
static char *const *const code = (char *const *)chain;
static volatile sig_atomic_t samples, wrong;

__attribute__((noinline)) static void host(void) {
    ((Chained *)chain[0])(chain + 1);
    __asm__ volatile("");
}

static void print_symbol(const void *address, size_t capacity) {
    char name[64] = "unset";
    size_t offset = 99;
    errno = EDOM;
    int found = tracer_symbolize(address, name, capacity, &offset);
    printf("%d %s+%zu%s\n", found, name, offset, errno == EDOM ? "" : " errno");
}

static void own_handler(int signal, siginfo_t *info, void *context) {
    tracer_print_stack(info->si_signo == signal ? context : NULL);
    _exit(3);
}

/* As much as tracer.h asks for, besides the kernel's frame, above a guard page. */
static void install_own_handler(void) {
    size_t size = (16 << 10) + sysconf(_SC_MINSIGSTKSZ);
    char *memory = code_memory(4096 + size);
    mprotect(memory, 4096, PROT_NONE);
    sigaltstack(&(stack_t){.ss_sp = memory + 4096, .ss_size = size}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = own_handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
}

__attribute__((noinline)) static void print_here(void) {
    tracer_print_stack(NULL);
    __asm__ volatile("");
}

static void sample(int signal) {
    char name[16];
    wrong |= !tracer_symbolize(code[0], name, sizeof name, NULL) || strcmp(name, "outer") != 0 || signal != SIGALRM;
    samples++;
}

static void *register_for_ever(void *start) {
    for (long cycle = 0;; cycle++) {
        tracer_jit_register((char *)start + cycle % 1000, 1, "other");
        tracer_jit_unregister((char *)start + (cycle + 500) % 1000, 1);
    }
    return NULL;
}

/* Looks names up in handlers and in fork children, while threads keep changing the table. */
static int look_up_under_fire(void) {
    pthread_t thread;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = sample, .sa_flags = SA_RESTART}, NULL);
    for (int count = 0; count < 2; count++) pthread_create(&thread, NULL, register_for_ever, code_memory(4096));
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    for (int forks = 0, status = 0; forks < 50 || samples < 500; forks++) {
        if (fork() == 0) {
            sample(SIGALRM);
            _exit(wrong);
        }
        wait(&status);
        wrong |= status != 0;
    }
    return wrong;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    const char *names[] = {"outer", "middle", "inner"}, *sources[] = {pushing_code, framed_code, faulting_code};
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = !strcmp(mode, "perf-map") && puts(path) ? fopen(path, "w") : NULL;
    for (int index = 0; index < 3; index++) {
        chain[index] = copy_of(sources[index]);
        if (map) {
            fprintf(map, "%p 40 stale\n%p 40 %s\n", chain[index], chain[index], names[index]);
        } else if (strcmp(mode, "unnamed") != 0) {
            tracer_jit_register(chain[index], CODE_BYTES, "stale");
            tracer_jit_register(chain[index], CODE_BYTES, names[index]);
        }
    }
    if (map) fclose(map);
    fflush(stdout);
    if (!strncmp(mode, "own", 3)) install_own_handler();
    if (strstr(mode, "freed")) {
        tracer_jit_unregister(chain[2], CODE_BYTES);
        munmap(chain[2], CODE_BYTES);
    }
    if (!strcmp(mode, "here")) chain[2] = (void *)print_here;
    if (!strcmp(mode, "fire")) return look_up_under_fire();
    if (!strcmp(mode, "symbols")) {
        print_symbol(code[1] + 5, 64);
        print_symbol(code[1], 4);
        print_symbol(code[1], 0);
        print_symbol((const char *)host + 1, 64);
        print_symbol(code[1] + CODE_BYTES, 64);
        return 0;
    }
    host();
    return 0;
}
