/* Handles ten requests, each with many calls of a tiny function. With -DREBUILT, its functions are elsewhere. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

#ifdef REBUILT
NOINLINE int added(int x) { return printf("%d %d\n", x, x * x) + 1; }
#endif

NOINLINE __attribute__((aligned(64))) long tiny(long x) { return x * 3 + 1; }

NOINLINE long handle(long sum) {
    for (int i = 0; i < 20000; i++) sum = tiny(sum) % 1000003;
    usleep(1000);
    return sum;
}

int main(void) {
    long sum = 0;
    unsigned code = 0;
    // What `tiny` looks like before its first call shows whether a plan has changed it.
    for (int i = 0; i < 64; i++) code = code * 31 + ((const volatile unsigned char *)tiny)[i];
    for (int i = 0; i < 10; i++) sum = handle(sum);
    printf("%ld\n%u\n", sum, code);
    return 0;
}
