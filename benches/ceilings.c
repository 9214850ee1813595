/* What one core can do at best. peers.py builds this and calls it from one thread for each core. */
#include <stddef.h>
#include <string.h>
#if defined(__AVX512F__)
#include <immintrin.h>
#define BYTES 64
#define STREAM(target, x) _mm512_stream_ps((float *)(target), x)
#elif defined(__AVX__)
#include <immintrin.h>
#define BYTES 32
#define STREAM(target, x) _mm256_stream_ps((float *)(target), x)
#else
#define BYTES 32
#define STREAM(target, x) (*(target) = (x))
#endif

typedef float lanes __attribute__((vector_size(BYTES)));
enum { CHAINS = 12, WIDTH = sizeof(lanes) / sizeof(float) };

volatile float sink;

/* Returns the number of floating-point operations. */
double multiply_add(size_t turns) {
    lanes sums[CHAINS], factor = (lanes){0} + sink;
    for (int i = 0; i < CHAINS; i++) sums[i] = factor + (float)i;
    for (size_t turn = 0; turn < turns; turn++)
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + 1.0f;
    for (int i = 0; i < CHAINS; i++) sink += 0 * sums[i][0];
    return 2.0 * CHAINS * WIDTH * turns;
}

/* These return the bytes moved. */
double read_all(const char *memory, size_t bytes, size_t turns) {
    lanes sums[8] = {0}, x;
    for (size_t turn = 0; turn < turns; turn++)
        for (size_t at = 0; at < bytes / 4; at += 2 * sizeof x)
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) { /* four streams keep more of memory busy than one */
                memcpy(&x, memory + i / 2 * (bytes / 4) + at + i % 2 * sizeof x, sizeof x);
                sums[i] += x;
            }
    for (int i = 0; i < 8; i++) sink += 0 * sums[i][0];
    return (double)bytes * turns;
}

double copy_half(char *memory, size_t bytes, size_t turns) {
    for (size_t turn = 0; turn < turns; turn++) {
        memcpy(memory + bytes / 2, memory, bytes / 2);
        __asm__ volatile("" ::: "memory");
    }
    return (double)bytes * turns;
}

/* Writes past the caches, so no line of the result is read first. */
double add_thirds(lanes *memory, size_t bytes, size_t turns) {
    size_t count = bytes / sizeof(lanes) / 3;
    for (size_t turn = 0; turn < turns; turn++) {
        for (size_t at = 0; at < count; at++)
            STREAM(memory + 2 * count + at, memory[at] + memory[count + at]);
        __asm__ volatile("" ::: "memory");
    }
    return 3.0 * count * sizeof(lanes) * turns;
}
