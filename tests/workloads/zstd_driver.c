/* Compresses up to 8 MiB of made-up text again and again, on two worker threads. Usage: zstd ROUNDS [MIB] */
#include <stdio.h>
#include <stdlib.h>

#include "zstd.h"

enum { TEXT_BYTES = 8 << 20, WORDS = 4096 };

static char text[TEXT_BYTES], packed[ZSTD_COMPRESSBOUND(TEXT_BYTES)];

static void write_text(size_t len) {
    unsigned state = 1;
    for (size_t at = 0; at + 16 < len;) {
        state = state * 1664525U + 1013904223U;
        unsigned word = (state >> 8) % WORDS * ((state >> 20) % WORDS) / WORDS * 2654435761U;
        for (unsigned letters = 2 + word % 7; letters > 0; letters--, word /= 23) text[at++] = (char)('a' + word % 26);
        text[at++] = ' ';
    }
}

int main(int argc, char **argv) {
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (ZSTD_isError(ZSTD_CCtx_setParameter(context, ZSTD_c_nbWorkers, 2))) return 1;
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, 6);
    ZSTD_CCtx_setParameter(context, ZSTD_c_jobSize, 1 << 20);
    size_t len = argc > 2 ? (size_t)atoi(argv[2]) << 20 : TEXT_BYTES;
    if (len > TEXT_BYTES) return 2;
    write_text(len);
    size_t bytes = 0;
    for (int rounds = argc > 1 ? atoi(argv[1]) : 1; rounds > 0; rounds--) {
        size_t size = ZSTD_compress2(context, packed, sizeof packed, text, len);
        if (ZSTD_isError(size)) return 1;
        bytes += size;
    }
    ZSTD_freeCCtx(context);
    printf("%zu\n", bytes);
    return 0;
}
