/* A service that compiles each request to machine code, runs it and frees it.
 *
 * A request is a formula of x in reverse Polish notation, and the answer is its sum for x from 0 to 999.
 * The last of the usual requests divides by zero.
 *
 * Usage: service [--engine jitlink|rtdyld|mcjit] [--instrument] [--no-attach] [REQUEST...] */
#define _GNU_SOURCE
#include <getopt.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"

enum { POINTS = 1000, MAX_DEPTH = 64 };

static char *usual_requests[] = {"x x *", "x 3 * 7 +", "1000 x 1 + /", "1000 x 500 - /", NULL};

static const char *instruction_for(char symbol) {
    return symbol == '+' ? "add" : symbol == '-' ? "sub" : symbol == '*' ? "mul" : symbol == '/' ? "sdiv" : NULL;
}

/* Returns whether it is a formula. */
static int write_formula(FILE *ir, const char *request) {
    int stack[MAX_DEPTH], depth = 0;
    for (int value = 0; *(request += strspn(request, " ")); value++) {
        const char *instruction = instruction_for(*request);
        char *end = (char *)request + 1;
        if (instruction && depth >= 2) {
            depth -= 2;
            fprintf(ir, "  %%v%d = %s i64 %%v%d, %%v%d\n", value, instruction, stack[depth], stack[depth + 1]);
        } else if (*request == 'x') {
            fprintf(ir, "  %%v%d = add i64 %%x, 0\n", value);
        } else {
            fprintf(ir, "  %%v%d = add i64 %ld, 0\n", value, strtol(request, &end, 10));
        }
        if (end == request || depth == MAX_DEPTH) return 0;
        stack[depth++] = value;
        request = end;
    }
    return depth == 1 && fprintf(ir, "  ret i64 %%v%d\n", stack[0]) > 0;
}

/* Returns null if the request is no formula. */
static char *translate(const char *request, int number) {
    char *text = NULL;
    size_t size = 0;
    FILE *ir = open_memstream(&text, &size);
    if (!ir) return NULL;
    fprintf(ir, "define internal i64 @formula_%d(i64 %%x) #0 {\n", number);
    int is_formula = write_formula(ir, request);
    fprintf(ir,
            "}\n"
            "define i64 @request_%d(i64 %%points) #0 {\n"
            "start:\n"
            "  br label %%loop\n"
            "loop:\n"
            "  %%x = phi i64 [0, %%start], [%%next, %%loop]\n"
            "  %%before = phi i64 [0, %%start], [%%sum, %%loop]\n"
            "  %%y = call i64 @formula_%d(i64 %%x)\n"
            "  %%sum = add i64 %%before, %%y\n"
            "  %%next = add i64 %%x, 1\n"
            "  %%more = icmp slt i64 %%next, %%points\n"
            "  br i1 %%more, label %%loop, label %%done\n"
            "done:\n"
            "  ret i64 %%sum\n"
            "}\n"
            /* The unwinder needs `uwtable`. The other two only take effect in the pass `ee-instrument`. */
            "attributes #0 = { uwtable \"instrument-function-entry\"=\"__cyg_profile_func_enter\"\n"
            "                          \"instrument-function-exit\"=\"__cyg_profile_func_exit\" }\n",
            number, number);
    if (fclose(ir) == 0 && is_formula) return text;
    free(text);
    return NULL;
}

__attribute__((noinline)) static void serve(Engine *engine, const char *passes, const char *request, int number) {
    char name[32], *ir = translate(request, number);
    if (!ir) {
        printf("%s: not a formula\n", request);
        return;
    }
    snprintf(name, sizeof name, "request_%d", number);
    Code *code = engine_compile(engine, ir, passes);
    int64_t (*sum)(int64_t) = (int64_t(*)(int64_t))engine_find(code, name);
    printf("%s: %lld\n", request, (long long)sum(POINTS));
    fflush(stdout);
    engine_free(code);
    free(ir);
}

int main(int argc, char **argv) {
    const char *kind = "jitlink";
    int instrument = 0, attach = 1;
    const struct option options[] = {{"engine", required_argument, NULL, 'e'},
                                     {"instrument", no_argument, &instrument, 1},
                                     {"no-attach", no_argument, &attach, 0},
                                     {0}};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == '?') return 2;
        if (option == 'e') kind = optarg;
    }
    Engine *engine = engine_create(kind, attach);
    char **requests = optind < argc ? argv + optind : usual_requests;
    for (int index = 0; requests[index]; index++)
        serve(engine, instrument ? "function(ee-instrument)" : "verify", requests[index], index + 1);
    engine_destroy(engine);
    return 0;
}
