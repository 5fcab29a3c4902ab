/* Checks that _penter and _pexit change nothing, on every path through them. Prints what they did change. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tracer.h>
#include <windows.h>

struct {
    uint64_t integers[15], vectors[16][4], flags, stack[4];
} given, entered, exited;
void *real_clock;

/* Under this convention, the caller expects no vector register to survive. */
__attribute__((sysv_abi)) void probe_aligned(void), probe_misaligned(void);
void spoil(void);

static const char *changed;

#define COMPARE(field) \
    if (memcmp(&given.field, &entered.field, sizeof given.field) != 0 || \
        memcmp(&given.field, &exited.field, sizeof given.field) != 0) \
    changed = #field

static DWORD probe(void *starts_misaligned) {
    enum { ARITHMETIC_FLAGS = 0x8d5, ROUNDS = 6000 };
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < sizeof given; i++) ((char *)&given)[i] = (char)rand();
        given.flags &= ARITHMETIC_FLAGS;
        SetLastError(round);
        (round + !starts_misaligned) % 2 ? probe_aligned() : probe_misaligned();
        if (GetLastError() != (DWORD)round) changed = "last error";
        entered.flags &= ARITHMETIC_FLAGS, exited.flags &= ARITHMETIC_FLAGS;
        COMPARE(integers);
        COMPARE(vectors);
        COMPARE(flags);
        COMPARE(stack);
    }
    return 0;
}

/* Every slow path reads the clock, so that is made as unkind as it may be. */
static void spoil_the_clock(void) {
    char *shim = GetModuleHandleA("tracer.dll");
    DWORD *import_table = (DWORD *)(shim + *(DWORD *)(shim + 0x3c) + 232), old;
    void **place = (void **)(shim + import_table[0]);
    real_clock = GetProcAddress(GetModuleHandleA("kernel32.dll"), "QueryPerformanceCounter");
    while (*place != real_clock) place++;
    VirtualProtect((void *)place, sizeof *place, 4, &old);
    *place = (void *)spoil;
}

int main(void) {
    spoil_the_clock();
    for (int paused = 0; paused < 2; paused++) {
        WaitForSingleObject(CreateThread(0, 0, probe, 0, 0, 0), INFINITE);
        WaitForSingleObject(CreateThread(0, 0, probe, &given, 0, 0), INFINITE);
        tracer_pause();
    }
    printf("%s\n", changed ? changed : "nothing");
    return 0;
}
