/* Checks that patched calls keep every register, flag, the red zone and errno. There are enough to fill many chunks. */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct State {
    uint64_t registers[15], flags, red_zone[16], vectors[16][4];
};

/* Carry, parity, adjust, zero, sign, direction and overflow. */
enum { FLAGS = 0xcd5, ROUNDS = 20000 };

int has_avx;
void round_trip(const struct State *before, struct State *after);

int main(void) {
    uint64_t random = 1;
    has_avx = __builtin_cpu_supports("avx");
    for (int round = 0; round < ROUNDS; round++) {
        struct State before, after;
        for (size_t i = 0; i < sizeof before; i++) {
            random = random * 6364136223846793005U + 1442695040888963407U;
            ((unsigned char *)&before)[i] = random >> 56;
        }
        before.flags &= FLAGS;
        memset(&after, 0, sizeof after);
        for (int i = 0; i < 16 && !has_avx; i++) before.vectors[i][2] = before.vectors[i][3] = 0;
        errno = round;
        round_trip(&before, &after);
        after.flags &= FLAGS;
        if (errno != round || memcmp(&before, &after, sizeof before) != 0) return printf("round %d differs\n", round);
    }
    puts("intact");
    return 0;
}
