/* Takes a sample of the stack in two ways: as a span named after its number, and by the C library's unwinder.
 * The latter goes to the file "samples": a line of the number, then each call's address in the program. */
#include <execinfo.h>
#include <stdio.h>
#include <tracer.h>

extern char __executable_start, etext;
static FILE *samples;

__attribute__((constructor, no_instrument_function)) static void open_samples(void) { samples = fopen("samples", "w"); }

__attribute__((noinline, no_instrument_function)) static void untraced_sample(void) {
    static int taken;
    void *frames[1024];
    char name[32];
    int number = __atomic_add_fetch(&taken, 1, __ATOMIC_RELAXED), depth = backtrace(frames, 1024);
    snprintf(name, sizeof name, "sample-%d", number);
    tracer_span_begin(name);
    tracer_span_end(name);
    flockfile(samples);
    fputs(name, samples);
    for (int i = 0; i < depth; i++) {
        char *call = (char *)frames[i] - 1;
        if (call >= &__executable_start && call < &etext) fprintf(samples, " %#tx", call - &__executable_start);
    }
    fputc('\n', samples);
    funlockfile(samples);
}
