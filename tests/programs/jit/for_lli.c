/* For lli to run. With an argument, it then faults or aborts. */
#include <stdio.h>
#include <stdlib.h>

__attribute__((noinline)) static int leaf(const char *how, int number) {
    if (how && *how == 'a') abort();
    return how ? *(volatile int *)(how - (size_t)how) : number;
}

__attribute__((noinline)) int branch(const char *how, int number) { return leaf(how, number) + leaf(how, 1); }

int main(int argc, char **argv) {
    int sum = 0;
    for (int number = 0; number < 10; number++) sum += branch(argc > 1 ? argv[1] : NULL, number);
    printf("%d\n", sum);
    return 0;
}
