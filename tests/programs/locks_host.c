/* Runs locks_plugin.cpp, after a wait with the condition variables that glibc had before version 2.3.2. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>

#ifdef __x86_64__
__asm__(".symver pthread_cond_timedwait, pthread_cond_timedwait@GLIBC_2.2.5");

/* Such a variable is only a pointer, so a call of the later function would change what follows it. */
static int has_old_conditions(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static union {
        pthread_cond_t condition;
        char *words[6];
    } old;
    struct timespec past = {0, 0};
    pthread_mutex_lock(&mutex);
    return pthread_cond_timedwait(&old.condition, &mutex, &past) == ETIMEDOUT && (size_t)old.words[0] > 4096;
}
#else
static int has_old_conditions(void) { return 1; }
#endif

int main(void) {
    void *plugin = dlopen("./plugin.so", RTLD_LAZY);
    int (*run)(void) = plugin ? (int (*)(void))dlsym(plugin, "run") : NULL;
    return run && has_old_conditions() ? run() : 2;
}
