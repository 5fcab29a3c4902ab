/* Usage: memory_test [paused]. Crashes. Its handler tests every anonymous mapping as a database's does: it saves the
 * contents, fills in patterns, checks them and puts the contents back, all in functions that have hooks. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tracer.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

enum { WINDOW_WORDS = 1 << 17, MAX_MAPPINGS = 256, PATTERNS = 4 };

static volatile int sink;
static int *volatile nowhere;

NOINLINE static uint64_t pattern(int kind, volatile uint64_t *word) {
    return kind == 0 ? (uintptr_t)word : kind == 1 ? 0 : kind == 2 ? UINT64_MAX : 0x5555555555555555;
}

NOINLINE static void fill(volatile uint64_t *words, size_t count, uint64_t value) {
    for (size_t i = 0; i < count; i++) words[i] = value;
}

NOINLINE static long mismatches(volatile uint64_t *words, size_t count, uint64_t value) {
    long found = 0;
    for (size_t i = 0; i < count; i++) found += words[i] != value;
    return found;
}

NOINLINE static long test_window(volatile uint64_t *words, size_t count) {
    uint64_t saved[WINDOW_WORDS];
    long errors = 0;
    for (size_t i = 0; i < count; i++) saved[i] = words[i];
    for (int kind = 0; kind < PATTERNS; kind++) {
        uint64_t value = pattern(kind, words);
        fill(words, count, value);
        errors += mismatches(words, count, value);
    }
    for (size_t i = 0; i < count; i++) words[i] = saved[i];
    return errors;
}

NOINLINE static void on_fault(int number) {
    uintptr_t starts[MAX_MAPPINGS], ends[MAX_MAPPINGS];
    int mappings = 0;
    char line[512], *rest;
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps) _exit(2);
    while (mappings < MAX_MAPPINGS && fgets(line, sizeof line, maps)) {
        if (!strstr(line, " rw-p ") || !strstr(line, " 00:00 ") || strstr(line, "[stack]")) continue;
        starts[mappings] = strtoul(line, &rest, 16);
        ends[mappings++] = strtoul(rest + 1, NULL, 16);
    }
    long errors = 0;
    for (int i = 0; i < mappings; i++)
        for (uintptr_t at = starts[i]; at < ends[i]; at += 8 * WINDOW_WORDS) {
            size_t left = (ends[i] - at) / 8;
            errors += test_window((uint64_t *)at, left < WINDOW_WORDS ? left : WINDOW_WORDS);
        }
    /* Closing it earlier could unmap memory that is to be tested. */
    fclose(maps);
    printf("%ld errors\n", errors);
    fflush(stdout);
    raise(number);
}

NOINLINE static void warm_up(void) { sink++; }
NOINLINE static void write_nowhere(void) { *nowhere = 1; }

int main(int argc, char **argv) {
    (void)argv;
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER | SA_RESETHAND};
    sigaction(SIGSEGV, &action, NULL);
    warm_up();
    if (argc > 1) tracer_pause();
    write_nowhere();
    return 0;
}
