/* Calls step() until it is killed, and keeps the count in the file "count", which outlives it. Prints its id. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

NOINLINE static void step(volatile long *count) { ++*count; }
NOINLINE static void run(volatile long *count) { for (;;) step(count); }

int main(void) {
    int file = open("count", O_RDWR | O_CREAT | O_TRUNC, 0600);
    if (file < 0 || ftruncate(file, sizeof(long)) != 0) return 1;
    long *count = mmap(NULL, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    step(count);
    printf("%d\n", getpid());
    fflush(stdout);
    run(count);
}
