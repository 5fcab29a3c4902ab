/* Calls tiny functions on several threads until their code is that of the file again. Link it with shapes.s.
 * Usage: restored [fork|endless]   With `endless`, it goes on until its input ends. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, ARGUMENTS = 4, MOST_SHAPES = 16 };

typedef int (*Shape)(int);
extern const Shape shapes[];
extern const char shape_squeezed[], refused_falls_through[];

static int expected[MOST_SHAPES][ARGUMENTS];
static atomic_int done;

__attribute__((noinline)) static void landmark(void) { usleep(1); }

static void *spin(void *unused) {
    while (!done) {
        for (int shape = 0; shapes[shape]; shape++) {
            for (int i = 0; i < ARGUMENTS; i++) {
                if (shapes[shape](i) != expected[shape][i]) abort();
            }
        }
    }
    landmark();
    return unused;
}

/* The padding before `shape_squeezed` keeps its trampolines. A position-independent program is laid out as its file. */
static int is_as_in_file(void) {
    static char bytes[4096];
    Dl_info program;
    const size_t len = refused_falls_through - shape_squeezed;
    const int file = open("/proc/self/exe", O_RDONLY);
    if (file < 0 || !dladdr(shape_squeezed, &program)) abort();
    if (pread(file, bytes, len, shape_squeezed - (char *)program.dli_fbase) < 0) abort();
    close(file);
    return memcmp(bytes, shape_squeezed, len) == 0;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    pthread_t threads[THREADS];
    int status = 0;
    alarm(240);
    puts(is_as_in_file() ? "original" : "patched");
    (void)fflush(stdout);
    if (!strcmp(mode, "fork") && fork() != 0) return wait(&status) < 0 || status != 0;
    for (int shape = 0; shapes[shape]; shape++) {
        for (int i = 0; i < ARGUMENTS; i++) expected[shape][i] = shapes[shape](i);
    }
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, spin, NULL);
    if (!strcmp(mode, "endless")) {
        while (getchar() != EOF) continue;
    } else {
        while (!is_as_in_file()) usleep(1000);
    }
    done = 1;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    puts("done");
    return 0;
}
