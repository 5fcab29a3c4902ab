/* Functions that stay half patched for good, as real ones do that share a site with another: one keeps its
 * entries, and one its exits. Nothing but the hooks is called here, and only by hand, so build it without any.
 * Prints nothing. A fork child and a pause show what the shim's own stack has made of it. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <tracer.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, aligned(256)))
#define ENTER(function) __cyg_profile_func_enter((void *)(function), NULL)
#define EXIT(function) __cyg_profile_func_exit((void *)(function), NULL)

void __cyg_profile_func_enter(void *function, void *caller);
void __cyg_profile_func_exit(void *function, void *caller);

/* No reading of the code can tell what comes out of this. */
static void *volatile hidden;

NOINLINE void landmark(void) { ENTER(landmark); EXIT(landmark); }

NOINLINE void keeps_entries(void) {
    hidden = (void *)keeps_entries;
    ENTER(hidden);
    EXIT(keeps_entries);
}

NOINLINE void keeps_exits(void) {
    ENTER(keeps_exits);
    hidden = (void *)keeps_exits;
    EXIT(hidden);
}

static void churn(long rounds) {
    while (rounds-- > 0) keeps_entries(), keeps_exits();
}

NOINLINE void work(void) {
    unsigned char original[2][256];
    ENTER(work);
    memcpy(original[0], (void *)keeps_entries, 256);
    memcpy(original[1], (void *)keeps_exits, 256);
    while (!memcmp(original[0], (void *)keeps_entries, 256) || !memcmp(original[1], (void *)keeps_exits, 256)) churn(1000);
    /* More than a shadow stack holds. */
    for (long i = 0; i < 100000; i++) keeps_entries();
    if (fork() == 0) landmark(), _exit(0);
    wait(NULL);
    tracer_pause();
    for (long i = 0; i < 100000; i++) keeps_entries();
    tracer_resume();
    churn(100000);
    landmark();
    EXIT(work);
}

int main(void) {
    ENTER(main);
    alarm(120);
    work();
    if (fork() == 0) landmark(), _exit(0);
    wait(NULL);
    EXIT(main);
    return 0;
}
