/* A moving garbage collector that finds its roots through tracer_stackmap.h.
 *
 * Usage: collector                                        runs trees.ll as it was compiled into this program
 *        collector trees.ll [jitlink|rtdyld|mcjit]        also JIT-compiles it, and then mixes the two */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unwind.h>

#include <tracer_stackmap.h>

#include "engine.h"

enum { DEPTH = 8, ROUNDS = 100, SPACE_NODES = 1200, MAX_PAIRS = 64, MOVED = -1 };

typedef struct Node {
    /* Once `value` is MOVED, `left` is the new place. */
    struct Node *left, *right;
    int64_t value;
} Node;

typedef Node *Build(int64_t depth, void *builder, void *other);
typedef int64_t Grow(int64_t depth, int64_t rounds, Build *builder, Build *other);
Build build;
Grow grow;

static Node spaces[2][SPACE_NODES];
static Node *space = spaces[0], *next_free = spaces[0];
static long collections, roots, inner_roots;

__attribute__((noreturn)) static void fail(const char *problem) {
    fprintf(stderr, "collector: %s\n", problem);
    exit(1);
}

static void check(tracer_stackmap_status status) {
    if (status != TRACER_STACKMAP_OK) fail(tracer_stackmap_explain(status));
}

static Node *move(Node *node) {
    if (!node) return NULL;
    if (node->value != MOVED) {
        *next_free = *node;
        *node = (Node){.left = next_free++, .value = MOVED};
    }
    return node->left;
}

static char **slot_of(tracer_stackmap_location location, void *sp, void *fp) {
    char **slot = (char **)tracer_stackmap_slot(location, sp, fp);
    if (!slot || location.size != sizeof *slot) fail("a root is not a single pointer on the stack");
    return slot;
}

static void move_roots(const tracer_stackmap_record *record, void *sp, void *fp) {
    /* Pairs share slots, so all are read before any is written. */
    char **slots[MAX_PAIRS], *moved[MAX_PAIRS];
    int count = 0;
    if (!record->is_statepoint || record->pair_count > MAX_PAIRS) fail("a frame has no usable statepoint");
    for (uint32_t pair = 0; pair < record->pair_count; pair++) {
        tracer_stackmap_location base_location = tracer_stackmap_get_base(record, pair);
        if (base_location.kind == TRACER_STACKMAP_CONSTANT) continue;
        char *base = *slot_of(base_location, sp, fp);
        slots[count] = slot_of(tracer_stackmap_get_derived(record, pair), sp, fp);
        inner_roots += *slots[count] != base;
        moved[count] = (char *)move((Node *)base) + (*slots[count] - base);
        count++;
    }
    for (int index = 0; index < count; index++) *slots[index] = moved[index];
    roots += count;
}

static void run(const char *label, Grow *entry, Build *builder, Build *other);

typedef struct {
    /* Frames before this return address are the collector's own. It is null once they have been passed. */
    void *first;
    int reached_end;
} Walk;

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *data) {
    Walk *walk = data;
    void *return_address = (void *)_Unwind_GetIP(frame);
    if (return_address == walk->first) walk->first = NULL;
    if (walk->first) return _URC_NO_REASON;
    walk->reached_end = _Unwind_GetRegionStart(frame) == (uintptr_t)run;
    if (walk->reached_end) return _URC_END_OF_STACK;

    tracer_stackmap_record record;
    check(tracer_stackmap_find(return_address, &record));
    /* The callee's canonical frame address is this frame's stack pointer. */
    move_roots(&record, (void *)_Unwind_GetCFA(frame), (void *)_Unwind_GetGR(frame, TRACER_STACKMAP_FP));
    return _URC_NO_REASON;
}

static void collect(void *return_address) {
    Node *old_space = space;
    space = next_free = spaces[space == spaces[0]];
    Walk walk = {.first = return_address};
    _Unwind_Backtrace(visit, &walk);
    if (!walk.reached_end) fail("the stack cannot be unwound; functions need `uwtable`");
    for (Node *node = space; node < next_free; node++) {
        node->left = move(node->left);
        node->right = move(node->right);
    }
    /* A root that was missed will not go unnoticed. */
    memset(old_space, 0xdd, sizeof spaces[0]);
    collections++;
}

Node *allocate_node(void) {
    if (next_free == space + SPACE_NODES) collect(__builtin_return_address(0));
    if (next_free == space + SPACE_NODES) fail("out of memory");
    *next_free = (Node){0};
    return next_free++;
}

__attribute__((noinline)) static void run(const char *label, Grow *entry, Build *builder, Build *other) {
    next_free = space;
    collections = roots = inner_roots = 0;
    int64_t sum = entry(DEPTH, ROUNDS, builder, other);
    printf("%s: sum %lld; %ld collections moved %ld roots, %ld of them inner pointers\n", label, (long long)sum,
           collections, roots, inner_roots);
}

static char *read_file(const char *path) {
    char *text = NULL;
    size_t capacity = 0;
    FILE *file = fopen(path, "r");
    if (!file || getdelim(&text, &capacity, 0, file) < 0) fail("cannot read the IR");
    fclose(file);
    return text;
}

int main(int argc, char **argv) {
    tracer_stackmap_record any;
    check(tracer_stackmap_first(&any));
    run("native", grow, build, build);
    if (argc < 2) return 0;

    char *ir = read_file(argv[1]);
    Engine *engine = engine_create(argc > 2 ? argv[2] : "jitlink", 1);
    Code *code = engine_compile(engine, ir, "rewrite-statepoints-for-gc");
    Build *jit_build = (Build *)engine_find(code, "build");
    run("jit", (Grow *)engine_find(code, "grow"), jit_build, jit_build);
    run("mixed", grow, jit_build, build);
    engine_free(code);
    engine_destroy(engine);
    free(ir);
    return 0;
}
