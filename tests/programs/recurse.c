/* Usage: recurse DEPTH. The stack goes DEPTH frames deep, main included. */
#include <stdlib.h>

__attribute__((noinline)) static long down(long left) { return left > 1 ? down(left - 1) + 1 : 1; }

int main(int argc, char **argv) { return argc != 2 || down(strtol(argv[1], NULL, 10) - 1) < 0; }
