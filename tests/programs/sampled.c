// Spends CPU time in places that only samples can see. Each part runs for a fixed time on the CPU, so that it gets
// its samples however busy the machine is.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#if __clang__
#define TRACED __attribute__((noinline))
#else
#define TRACED __attribute__((noipa))
#endif
#define UNTRACED TRACED __attribute__((no_instrument_function))

enum { PART_NS = 100000000 };

static volatile long sum;

UNTRACED static long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

#define FOR_A_PART for (long end = cpu_ns() + PART_NS; cpu_ns() < end;)

__attribute__((always_inline, no_instrument_function)) static inline void inlined(void) {
    for (int i = 0; i < 200000; i++) {
        sum += i;
    }
}

UNTRACED static void inner(void) { inlined(); }

UNTRACED static void outer(void) {
    FOR_A_PART { inner(); }
}

TRACED void computes(void) {
    outer();
    sum++;
}

TRACED void reads(void) {
    static char buffer[4 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    FOR_A_PART { sum += read(zero, buffer, sizeof buffer); }
    close(zero);
}

UNTRACED static void handler(int signal) {
    outer();
    sum += signal;
}

TRACED void is_interrupted(void) {
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    sum++;
}

// Its frame is larger than what a sample copies of the stack.
UNTRACED static void has_large_frame(void) {
    volatile char buffer[100000];
    buffer[0] = 0;
    outer();
    sum += buffer[0];
}

TRACED void goes_deep(void) {
    has_large_frame();
    sum++;
}

TRACED void *thread(void *unused) {
    computes();
    return unused;
}

TRACED void forks(void) {
    if (fork() == 0) {
        outer();
        _exit(0);
    }
    wait(NULL);
}

TRACED void tiny(void) { sum++; }

TRACED void calls_often(void) {
    FOR_A_PART {
        for (int i = 0; i < 10000; i++) {
            tiny();
        }
    }
}

// It names the code in a perf map only after it has run, as a JVM does.
TRACED void runs_generated_code(void) {
    // push rbp; mov rbp, rsp; 1: dec edi; jnz 1b; pop rbp; ret
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xcf, 0x75, 0xfc, 0x5d, 0xc3};
    void *page = mmap(NULL, sizeof code, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    mprotect(page, sizeof code, PROT_READ | PROT_EXEC);
    FOR_A_PART { ((void (*)(int))page)(1000000); }
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    if (map == NULL) return;
    fprintf(map, "%lx %zx count_down\n", (unsigned long)page, sizeof code);
    fclose(map);
    puts(path);
}

int main(int count, char **words) {
    for (int i = 1; i < count; i++) {
        pthread_t other;
        if (strcmp(words[i], "computes") == 0) {
            computes();
        } else if (strcmp(words[i], "reads") == 0) {
            reads();
        } else if (strcmp(words[i], "signal") == 0) {
            is_interrupted();
        } else if (strcmp(words[i], "deep") == 0) {
            goes_deep();
        } else if (strcmp(words[i], "fork") == 0) {
            forks();
        } else if (strcmp(words[i], "often") == 0) {
            calls_often();
        } else if (strcmp(words[i], "jit") == 0) {
            runs_generated_code();
        } else if (strcmp(words[i], "thread") == 0 && pthread_create(&other, NULL, thread, NULL) == 0) {
            pthread_join(other, NULL);
        }
    }
    return 0;
}
