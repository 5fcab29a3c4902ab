/* Names one address now this and now that. The function named gen_N always calls leaf_N, so a wrong name shows. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <tracer.h>

#include "code.h"

__attribute__((noinline)) static void leaf_0(void) { __asm__ volatile(""); }
__attribute__((noinline)) static void leaf_1(void) { __asm__ volatile("nop"); }
__attribute__((noinline)) static void leaf_2(void) { __asm__ volatile("nop; nop"); }
static Callback *const leaves[] = {leaf_0, leaf_1, leaf_2};
static const char *const names[] = {"gen_0", "gen_1", "gen_2"};
static long cycles;

UNTRACED static void call(char *code, long number) {
    ((Traced *)code)(__cyg_profile_func_enter, leaves[number % 3], __cyg_profile_func_exit);
}

UNTRACED static void name_and_call(char *code, long number) {
    tracer_jit_register(code, CODE_BYTES, names[number % 3]);
    call(code, number);
}

/* Every other cycle leaves the free unsaid, as some engines do. */
static void *churn(void *unused) {
    char *code = copy_of(traced_code);
    for (long cycle = 0; cycle < cycles; cycle++) {
        name_and_call(code, cycle);
        call(code, cycle);
        if (cycle % 2) tracer_jit_unregister(code, CODE_BYTES);
    }
    return unused;
}

UNTRACED static void churn_in_threads(int count) {
    char *lasting = copy_of(traced_code);
    pthread_t threads[16];
    tracer_jit_register(lasting, CODE_BYTES, "lasting");
    for (int index = 1; index < count; index++) pthread_create(&threads[index], NULL, churn, NULL);
    churn(NULL);
    for (int index = 1; index < count; index++) pthread_join(threads[index], NULL);
    call(lasting, 0);
}

UNTRACED static void call_after_free(void) {
    char *code = copy_of(traced_code), name[] = "gen_0";
    tracer_jit_register(code, CODE_BYTES, name);
    name[0] = 'X';
    call(code, 0);
    tracer_jit_unregister(code + 1, 1);
    call(code, 1);
    name_and_call(code, 2);
}

/* The child inherits one name, and the two then give the address different ones. */
UNTRACED static void fork_and_rename(void) {
    char *code = copy_of(traced_code), byte = 0;
    int renamed[2];
    name_and_call(code, 0);
    if (pipe(renamed) != 0) abort();
    if (fork() == 0) {
        if (read(renamed[0], &byte, 1) != 1) abort();
        call(code, 0);
        name_and_call(code, 1);
        _exit(0);
    }
    name_and_call(code, 2);
    if (write(renamed[1], &byte, 1) != 1) abort();
    wait(NULL);
    call(code, 2);
}

/* The next program has unnamed code at the same address. */
UNTRACED static void call_at_fixed_address(const char *program) {
    void *address = (void *)0x200000000;
    char *code = mmap(address, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    memcpy(code, traced_code, CODE_BYTES);
    if (!program) return call(code, 1);
    name_and_call(code, 0);
    execl(program, program, "after-exec", NULL);
}

UNTRACED static void in_static_array(void) {
    static char array[4096] __attribute__((aligned(4096)));
    mprotect(array, sizeof array, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(array, traced_code, CODE_BYTES);
    name_and_call(array, 0);
    name_and_call(array, 1);
}

UNTRACED static void all_live_at_once(void) {
    char *code = code_memory((cycles + 1) * CODE_BYTES);
    for (long index = 0; index < cycles; index++)
        name_and_call(memcpy(code + index * CODE_BYTES, traced_code, CODE_BYTES), index);
}

/* Writes a jitdump as perf's specification has it. A buffered one only reaches its file at the end. */
UNTRACED static void through_jitdump(int buffered) {
    static char buffer[1 << 20];
    char *code = copy_of(traced_code), path[64];
    snprintf(path, sizeof path, "jit-%d.dump", getpid());
    FILE *dump = fopen(path, "w");
    if (!dump) abort();
    setvbuf(dump, buffer, _IOFBF, sizeof buffer);
    const uint32_t header[10] = {0x4A695444, 1, sizeof header, 62, 0, getpid()};
    fwrite(header, sizeof header, 1, dump);
    for (long cycle = 0; cycle < 3; cycle++) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        uint64_t size = 56 + 6 + CODE_BYTES, time = now.tv_sec * 1000000000ULL + now.tv_nsec;
        const uint64_t load[7] = {size << 32, time, 0, (uintptr_t)code, (uintptr_t)code, CODE_BYTES, cycle};
        fwrite(load, sizeof load, 1, dump);
        fwrite(names[cycle], 6, 1, dump);
        fwrite(code, CODE_BYTES, 1, dump);
        if (!buffered || cycle == 0) fflush(dump);
        usleep(2000);
        for (long turn = 0; turn < cycles; turn++) call(code, cycle);
        usleep(2000);
    }
    fclose(dump);
}

/* One address has a single name, and the other two. Prints the file's path. */
UNTRACED static void through_perf_map(void) {
    char *single = copy_of(traced_code), *reused = copy_of(traced_code), path[64];
    for (long turn = 0; turn < cycles; turn++) call(single, 0);
    call(reused, 1);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    if (!map) abort();
    fprintf(map, "%p 40 gen_0\n%lx 40 gen_1\n%lx 40 gen_2\n", single, (uintptr_t)reused, (uintptr_t)reused);
    fclose(map);
    puts(path);
}

int main(int argc, char **argv) {
    const char *mode = argv[1];
    cycles = argc > 2 ? atol(argv[2]) : 0;
    if (!strcmp(mode, "churn")) churn_in_threads(atoi(argv[3]));
    if (!strcmp(mode, "freed")) call_after_free();
    if (!strcmp(mode, "fork")) fork_and_rename();
    if (!strcmp(mode, "exec")) call_at_fixed_address(argv[0]);
    if (!strcmp(mode, "after-exec")) call_at_fixed_address(NULL);
    if (!strcmp(mode, "static")) in_static_array();
    if (!strcmp(mode, "live")) all_live_at_once();
    if (!strcmp(mode, "jitdump")) through_jitdump(argc > 3);
    if (!strcmp(mode, "perf-map")) through_perf_map();
    if (!strcmp(mode, "name")) {
        char *code = copy_of(traced_code);
        tracer_jit_register(code, CODE_BYTES, argv[2]);
        call(code, 0);
    }
    return 0;
}
