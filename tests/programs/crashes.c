/* Usage: crashes null|abort|overflow|malloc|thread|handled. Dies in that way, below a function without hooks. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
#define UNTRACED __attribute__((no_instrument_function))

static volatile int sink;
static int *volatile nowhere = (int *)0x18;
static void *volatile block, *volatile neighbour;

NOINLINE static void warm_up(void) { sink++; }
NOINLINE static void write_nowhere(void) { *nowhere = 1; sink++; }
NOINLINE static void recurse(void) { if (sink >= 0) recurse(); sink++; }

/* malloc follows the links of a free block, with its lock held. */
NOINLINE static void allocate(void) {
    block = malloc(4000);
    neighbour = malloc(4000);
    free(block);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the crash that is wanted
    ((void *volatile *)block)[1] = nowhere;
    block = malloc(8000);
}

NOINLINE UNTRACED static void library(const char *how) {
    if (!strcmp(how, "abort")) abort();
    if (!strcmp(how, "overflow")) recurse();
    if (!strcmp(how, "malloc")) allocate();
    write_nowhere();
    sink++;
}

NOINLINE static void *fail(void *how) { warm_up(); library(how); return NULL; }
NOINLINE static void *bystander(void *result) { pause(); return result; }

UNTRACED static void own_handler(int signal) { _exit(write(1, "handled\n", 8) == 8 ? signal : 1); }

/* Runs before any library's constructor, so that this handler is the earlier one. */
UNTRACED static void early(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "handled")) signal(SIGSEGV, own_handler);
}
__attribute__((used, section(".preinit_array"))) static void (*const run_early)(int, char **) = early;

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    pthread_t thread;
    int in_thread = !strcmp(argv[1], "thread");
    pthread_create(&thread, NULL, in_thread ? fail : bystander, argv[1]);
    if (in_thread) pthread_join(thread, NULL); else fail(argv[1]);
    return 0;
}
