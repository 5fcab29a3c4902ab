/* Link this into a program to have functions throttled and patched before it begins. WARM_UP gives their
 * addresses as nm prints them, in decimal, and it reports calls of them until the program's code has changed. */
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define UNTRACED __attribute__((no_instrument_function))

#ifdef __cplusplus
extern "C" {
#endif
extern const volatile unsigned char __executable_start[], etext[];
void __cyg_profile_func_enter(void *function, void *caller);
void __cyg_profile_func_exit(void *function, void *caller);
#ifdef __cplusplus
}
#endif

UNTRACED static uint64_t hash_of_code(void) {
    uint64_t hash = 0;
    for (const volatile unsigned char *byte = __executable_start; byte < etext; byte++) hash = hash * 31 + *byte;
    return hash;
}

UNTRACED static void report_calls(const char *list, long calls) {
    void *functions[1024];
    size_t count = 0;
    for (char *end; *list && count < 1024; list = end) {
        functions[count++] = (void *)((uintptr_t)__executable_start + strtoul(list, &end, 10));
    }
    for (long call = 0; count > 0 && call < calls; call++) {
        __cyg_profile_func_enter(functions[call % count], NULL);
        __cyg_profile_func_exit(functions[call % count], NULL);
    }
}

UNTRACED __attribute__((constructor(101))) static void warm_up(void) {
    const char *list = getenv("WARM_UP");
    if (!list || !*list) return;
    for (uint64_t original = hash_of_code(); hash_of_code() == original;) report_calls(list, 10000);
    /* More than the rings hold, so the collector has finished the round of patches that it was at. */
    report_calls(list, 700000);
    unsetenv("WARM_UP");
}
