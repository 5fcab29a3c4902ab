/* Prints what tracer_stackmap.h finds. Each argument is a library to load, or a step: see main. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <tracer.h>
#include <tracer_stackmap.h>

typedef int64_t Outer(int64_t *object);
#ifdef WITH_CODE
Outer gc_outer;
#endif

static void print_location(const char *label, tracer_stackmap_location location) {
    printf(" %s%d:%d:%d:%" PRId64, label, location.kind, location.size, location.dwarf_register, location.value);
}

static int failed(tracer_stackmap_status status) {
    if (status != TRACER_STACKMAP_OK) printf("status %d: %s\n", status, tracer_stackmap_explain(status));
    return status != TRACER_STACKMAP_OK;
}

/* gc.ll calls this. */
void collect(void) {
    tracer_stackmap_record record;
    if (failed(tracer_stackmap_find(__builtin_return_address(0), &record))) return;
    char *sp = (char *)__builtin_frame_address(0) + 16;
    int64_t *object = *(int64_t **)tracer_stackmap_slot(tracer_stackmap_get_base(&record, 0), sp, NULL);
    printf("deopt %" PRId64 ", root %" PRId64, tracer_stackmap_get_deopt(&record, 0).value, *object);
    printf(", past the end %d", tracer_stackmap_get_deopt(&record, 1).kind);
    if (failed(tracer_stackmap_find(*(void **)(sp + record.stack_size), &record))) return;
    printf(", caller has %u\n", record.pair_count);
}

static void list(void) {
    tracer_stackmap_record record, found;
    if (failed(tracer_stackmap_first(&record))) return;
    do {
        char name[64];
        size_t offset;
        tracer_symbolize(record.function, name, sizeof name, &offset);
        if (offset || failed(tracer_stackmap_find(record.address, &found)) || found.address != record.address) abort();
        printf("%s+%td id %" PRIu64, name, (char *)record.address - (char *)record.function, record.id);
        for (uint32_t index = 0; index < record.location_count; index++)
            print_location("", tracer_stackmap_get_location(&record, index));
        for (uint32_t index = 0; index < record.live_out_count; index++)
            print_location("live ", tracer_stackmap_get_live_out(&record, index));
        printf("\n");
    } while (tracer_stackmap_next(&record) == TRACER_STACKMAP_OK);
}

static void list_sections(void) {
    tracer_stackmap_section sections[4];
    size_t count = 0;
    failed(tracer_stackmap_sections(sections, 4, &count));
    for (size_t index = 0; index < count; index++)
        printf("'%s' version %d\n", sections[index].module, *(const char *)sections[index].data);
}

int main(int argc, char **argv) {
    static char bad_section[32];
    int64_t object[2] = {7, 8};
    tracer_stackmap_record record;
    void *library = NULL;
    Outer *outer = NULL;
#ifdef WITH_CODE
    outer = gc_outer;
#endif
    for (char **step = argv + 1; step < argv + argc; step++) {
        if (!strcmp(*step, "list")) list();
        if (!strcmp(*step, "sections")) list_sections();
        if (!strcmp(*step, "call") && outer) outer(object);
        if (!strcmp(*step, "main")) failed(tracer_stackmap_find((const void *)main, &record));
        if (!strcmp(*step, "stack")) failed(tracer_stackmap_find(object, &record));
        if (!strcmp(*step, "close") && library) dlclose(library);
        if (!strcmp(*step, "chdir") && chdir("/") != 0) abort();
        if (!strncmp(*step, "unlink=", 7)) unlink(*step + 7);
        if (!strncmp(*step, "version=", 8)) {
            bad_section[0] = (char)atoi(*step + 8);
            bad_section[4] = 9;
            tracer_jit_register_stackmaps(bad_section, sizeof bad_section);
        }
        if (!strncmp(*step, "./", 2)) {
            library = dlopen(*step, RTLD_NOW);
            if (!library) abort();
            outer = (Outer *)dlsym(library, "gc_outer");
        }
    }
    return 0;
}
