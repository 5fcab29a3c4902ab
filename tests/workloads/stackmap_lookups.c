/* Usage: stackmap_lookups FUNCTIONS. Registers a stack map with ten records for each function, and looks a million
 * return addresses up in no order. Prints the nanoseconds that indexing took for a record, and that a look-up took. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <tracer.h>
#include <tracer_stackmap.h>

enum { RECORDS = 10, LOOKUPS = 1000000, CALL_BYTES = 16 };

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* That of the `index`th call, counted through all functions. */
static uint64_t address_of(uint64_t index) { return (1UL << 40) + index * CALL_BYTES; }

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    uint64_t functions = atol(argv[1]), records = functions * RECORDS, words = 2 + 3 * (functions + records);
    if (records == 0) return 2;
    uint64_t *section = calloc(words, sizeof *section), *next = section + 2;
    section[0] = functions << 32 | 3;
    section[1] = records << 32;
    for (uint64_t index = 0; index < functions; index++, next += 3) {
        next[0] = address_of(index * RECORDS) - 1;
        next[2] = RECORDS;
    }
    for (uint64_t index = 0; index < records; index++, next += 3) {
        next[0] = index;
        next[1] = index % RECORDS * CALL_BYTES + 1;
    }
    long start = now();
    tracer_jit_register_stackmaps(section, words * sizeof *section);
    long indexed = now();
    for (uint64_t turn = 0; turn < LOOKUPS; turn++) {
        tracer_stackmap_record record;
        uint64_t index = turn * 2654435761 % records;
        if (tracer_stackmap_find((const void *)address_of(index), &record) || record.id != index) abort();
    }
    printf("%ld %ld\n", (indexed - start) / (long)records, (now() - indexed) / LOOKUPS);
    tracer_jit_unregister(section, 1);
    free(section);
    return 0;
}
