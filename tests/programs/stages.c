/* Handles requests, each of which makes 10,000 calls of one tiny function.
 * Usage: stages STAGE...
 *   parse, render   200 requests, with the tiny function of that name
 *   once            one request, with `parse`
 *   threads         400 requests with `parse`, each on a thread of its own */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#if __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif

typedef long (*Tiny)(long);

static volatile long three = 3;

OPAQUE long parse(long x) { return x * three + 1; }
OPAQUE long render(long x) { return 1 + three * x; }

OPAQUE void *handle(void *tiny) {
    for (long i = 0; i < 10000; i++) {
        if (((Tiny)tiny)(i) != i * 3 + 1) abort();
    }
    return NULL;
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        for (int n = 0; n < 200 && !strcmp(argv[i], "parse"); n++) handle((void *)parse);
        for (int n = 0; n < 200 && !strcmp(argv[i], "render"); n++) handle((void *)render);
        if (!strcmp(argv[i], "once")) handle((void *)parse);
        for (int n = 0; n < 400 && !strcmp(argv[i], "threads"); n++) {
            pthread_t thread;
            if (pthread_create(&thread, NULL, handle, (void *)parse) || pthread_join(thread, NULL)) abort();
        }
    }
    return 0;
}
