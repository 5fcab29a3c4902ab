/* Usage: thread_waves plain|lingering|late. Runs waves of short threads. Prints how many KiB of address space the
 * process gained after the first waves.
 *
 * lingering: each wave ends just before a dozen other threads begin to exit, which then take their time.
 * late: a thread's only traced call comes in the last round of its destructors. */
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNTRACED __attribute__((no_instrument_function))

enum { WAVES = 100, WARM_UP = 10, THREADS = 16, LINGERERS = 12 };

static pthread_key_t late_key, linger_key;
static pthread_attr_t small_stack;
static sem_t has_begun, may_exit, is_exiting, may_end;
static volatile int sink;

__attribute__((noinline)) static void work(void) { sink++; }

UNTRACED static void late_destructor(void *round) {
    if ((uintptr_t)round == PTHREAD_DESTRUCTOR_ITERATIONS) work();
    else pthread_setspecific(late_key, (char *)round + 1);
}

UNTRACED static void linger_destructor(void *unused) {
    (void)unused;
    sem_post(&is_exiting);
    sem_wait(&may_end);
}

UNTRACED static void *plain(void *unused) { work(); return unused; }
UNTRACED static void *late(void *unused) { pthread_setspecific(late_key, (void *)1); return unused; }

UNTRACED static void *linger(void *unused) {
    work();
    pthread_setspecific(linger_key, &linger_key);
    sem_post(&has_begun);
    sem_wait(&may_exit);
    return unused;
}

static void start(pthread_t *threads, int count, void *(*routine)(void *)) {
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], &small_stack, routine, NULL) != 0) exit(1);
}

static void join(pthread_t *threads, int count) { for (int i = 0; i < count; i++) pthread_join(threads[i], NULL); }
static void post(sem_t *semaphore, int count) { for (int i = 0; i < count; i++) sem_post(semaphore); }
static void await(sem_t *semaphore, int count) { for (int i = 0; i < count; i++) sem_wait(semaphore); }

static long size_in_kib(void) {
    char line[256];
    long size = 0;
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) exit(1);
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "VmSize:", 7)) size = strtol(line + 7, NULL, 10);
    fclose(status);
    return size;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    int lingerers = strcmp(argv[1], "lingering") ? 0 : LINGERERS;
    pthread_key_create(&late_key, late_destructor);
    pthread_key_create(&linger_key, linger_destructor);
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 1 << 17);
    sem_init(&has_begun, 0, 0), sem_init(&may_exit, 0, 0), sem_init(&is_exiting, 0, 0), sem_init(&may_end, 0, 0);
    pthread_t wave[THREADS], slow[2][LINGERERS];
    long before = 0;
    for (int number = 0; number < WAVES; number++) {
        if (number == WARM_UP) before = size_in_kib();
        start(slow[number % 2], lingerers, linger);
        await(&has_begun, lingerers);
        start(wave, THREADS, strcmp(argv[1], "late") ? plain : late);
        join(wave, THREADS);
        if (number > 0) post(&may_end, lingerers), join(slow[(number - 1) % 2], lingerers);
        post(&may_exit, lingerers);
        await(&is_exiting, lingerers);
    }
    printf("%ld\n", size_in_kib() - before);
    return 0;
}
