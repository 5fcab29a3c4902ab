/* Calls tiny functions until their hook calls have been switched off, which it sees in its own code.
 * Usage: hot STAGE...   Each stage prints its name when it is through. With -DLIBRARY, this is the plugin.
 *   self, threads, plugin, reload   spin in the program, on four threads, in plugin.so, and in that five times over
 *   fork, exec                      do the stages that follow in a child, or in a new program
 *   count                           make a million calls, whatever becomes of them
 *   unload                          have children die inside dlclose, until all ids modulo 64 have done so
 *   undumpable, pause, resume, snapshot, wait, crash */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <tracer.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
#define UNTRACED __attribute__((no_instrument_function))
/* Aligned, so that the bytes which are watched are its own. */
#define TINY(name) NOINLINE __attribute__((aligned(CODE_BYTES))) long name(long x) { return x * 3 + 1; }

enum { CODE_BYTES = 256, CALLS = 1000000 };

#ifdef LIBRARY
TINY(in_plugin)

UNTRACED __attribute__((destructor)) static void on_unload(void) {
    if (getenv("DIE_IN_DLCLOSE")) _exit(0);
}
#else
TINY(in_self)
TINY(in_threads)
TINY(counted)

typedef long (*Tiny)(long);

NOINLINE static void landmark(void) { usleep(1); }

UNTRACED static void call(Tiny function, long times) {
    for (long i = 0; i < times; i++) {
        if (function(i) != i * 3 + 1) abort();
    }
}

/* The entry's call and the exit's each have one byte changed. */
NOINLINE static void *spin(void *function) {
    const volatile unsigned char *code = function;
    static unsigned char original[CODE_BYTES];
    static int waiting;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (waiting++ == 0) memcpy(original, function, CODE_BYTES);
    pthread_mutex_unlock(&lock);
    if (function == (void *)in_threads) while (__atomic_load_n(&waiting, __ATOMIC_SEQ_CST) < 4) usleep(100);
    for (int changed = 0; changed < 2;) {
        call((Tiny)function, 1000);
        changed = 0;
        for (int i = 0; i < CODE_BYTES; i++) changed += code[i] != original[i];
    }
    call((Tiny)function, CALLS);
    landmark();
    if (function != (void *)in_threads) waiting = 0;
    return NULL;
}

NOINLINE static void spin_in_plugin(void) {
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    if (!plugin) abort();
    spin(dlsym(plugin, "in_plugin"));
    dlclose(plugin);
}

UNTRACED static void die_in_dlclose(void) {
    for (unsigned long long seen = 0; ~seen;) {
        pid_t child = fork();
        if (child == 0) {
            setenv("DIE_IN_DLCLOSE", "1", 1);
            dlclose(dlopen("./plugin.so", RTLD_NOW));
            abort();
        }
        int status = 0;
        if (wait(&status) < 0 || status != 0) abort();
        seen |= 1ULL << child % 64;
    }
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    alarm(120);
    for (int i = 1; i < argc; i++) {
        const char *stage = argv[i];
        pthread_t threads[4] = {0};
        int status = 0;
        if (!strcmp(stage, "self")) spin((void *)in_self);
        if (!strcmp(stage, "plugin")) spin_in_plugin();
        for (int n = 0; n < 5 && !strcmp(stage, "reload"); n++) spin_in_plugin();
        for (int n = 0; n < 4 && !strcmp(stage, "threads"); n++) pthread_create(&threads[n], NULL, spin, (void *)in_threads);
        for (int n = 0; n < 4 && !strcmp(stage, "threads"); n++) pthread_join(threads[n], NULL);
        if (!strcmp(stage, "count")) call(counted, CALLS), landmark();
        if (!strcmp(stage, "unload")) die_in_dlclose();
        if (!strcmp(stage, "undumpable")) prctl(PR_SET_DUMPABLE, 0);
        if (!strcmp(stage, "pause")) tracer_pause();
        if (!strcmp(stage, "resume")) tracer_resume();
        if (!strcmp(stage, "snapshot")) tracer_snapshot("copy");
        if (!strcmp(stage, "wait")) (void)getchar();
        if (!strcmp(stage, "crash")) raise(SIGKILL);
        if (!strcmp(stage, "exec")) argv[i] = argv[0], execv(argv[0], argv + i);
        if (!strcmp(stage, "fork") && fork() != 0) return wait(&status) < 0 || status != 0;
        alarm(120);
        puts(stage);
    }
    return 0;
}
#endif
