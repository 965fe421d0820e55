// The one matrix product behind every layer, forward and backward, in the compiler's portable vectors.
#pragma once
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A tile of the result stays in registers: up to MOST_VECTORS wide, and as high as the rest allow.
#if defined(__AVX512F__)
enum { LANES = 16, MOST_VECTORS = 4 };
#elif defined(__AVX2__)
enum { LANES = 8, MOST_VECTORS = 2 };
#else
enum { LANES = 4, MOST_VECTORS = 4 };  // NEON has 32 registers, as AVX-512 does
#endif
enum { MOST_ROWS = 8, PANEL_FLOATS = 4096 };  // a panel of B takes half of the first cache

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int Mask __attribute__((vector_size(4 * LANES)));
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#define AT(address) (*(Vector *)(address))

INLINE int least(int a, int b) { return a < b ? a : b; }
INLINE int pieces(int total, int size) { return (total + size - 1) / size; }

// Asks for memory ahead of its use. The address need not be valid.
INLINE void fetch(const void *start, int bytes) {
    for (int i = 0; i < bytes; i += 64) __builtin_prefetch((const char *)start + i, 0, 2);
}

// Memory that outlives a call, since fresh pages cost more than the arithmetic on them.
typedef struct { void *memory; size_t bytes; } Scratch;

static inline void *room(Scratch *scratch, size_t words) {
    if (4 * words > scratch->bytes) {
        free(scratch->memory);
        if (posix_memalign(&scratch->memory, 64, scratch->bytes = 4 * words)) perror("Qcade's native kernel"), abort();
    }
    return scratch->memory;
}

static inline int *multiples(Scratch *scratch, int count, int stride) {
    int *table = room(scratch, count);
    for (int i = 0; i < count; i++) table[i] = i * stride;
    return table;
}

// c[c_rows[m] + n] = the sum over k of a[a_rows[m] + a_depth[k]] * b[b_depth[k] + n].
// Tables of offsets make this a convolution with no patch copied. Swapping A's two tables transposes it.
typedef struct {
    int rows, columns, depth;
    const float *a, *b, *bias;
    float *c;
    const int *a_rows, *a_depth, *b_depth, *c_rows;
    bool add_to_c, relu;
} Product;

// A product of one panel of B, whose `b` and `bias` are dense and padded to whole vectors.
INLINE void multiply_panel(const Product *p, const int ROWS, const int VECTORS) {
    for (int first = 0; first < p->rows; first += ROWS) {
        const float *a[MOST_ROWS], *b = p->b;
        Vector sums[MOST_ROWS][MOST_VECTORS];
        UNROLLED for (int m = 0; m < ROWS; m++) {
            a[m] = p->a + p->a_rows[least(first + m, p->rows - 1)];
            UNROLLED for (int v = 0; v < VECTORS; v++) sums[m][v] = AT(p->bias + v * LANES);
            if (VECTORS > 2) fetch(p->c + p->c_rows[least(first + m, p->rows - 1)], VECTORS * sizeof(Vector));
        }
        for (const int *k = p->a_depth, *end = k + p->depth; k < end; k++, b += VECTORS * LANES)
            UNROLLED for (int m = 0; m < ROWS; m++)
                UNROLLED for (int v = 0; v < VECTORS; v++) sums[m][v] += a[m][*k] * AT(b + v * LANES);

        const int rows = p->rows - first, spare = VECTORS * LANES - p->columns;
        const bool add_to_c = p->add_to_c, relu = p->relu;
        UNROLLED for (int m = 0; m < ROWS; m++) {
            if (m >= rows) break;
            float *c = p->c + p->c_rows[first + m];
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                float whole[LANES], *to = c + v * LANES;
                const bool is_cut = v == VECTORS - 1 && __builtin_expect(spare, 0);
                if (is_cut) {
                    for (int n = 0; n < LANES; n++) whole[n] = add_to_c && n < LANES - spare ? to[n] : 0;
                    to = whole;
                }
                Vector sum = sums[m][v];
                if (add_to_c) sum += AT(to);
                if (relu) sum = (Vector)((Mask)sum & ~(sum < 0));
                AT(to) = sum;
                for (int n = 0; is_cut && n < LANES - spare; n++) c[v * LANES + n] = whole[n];
            }
        }
    }
}

static inline void copy_padded(float *to, const float *from, int count) {
    int n = 0;
    for (; n + LANES <= count; n += LANES) AT(to + n) = AT(from + n);
    for (; n < count || n % LANES; n++) to[n] = n < count ? from[n] : 0;
}

static __attribute__((noinline, unused)) void multiply(const Product *whole) {
    _Alignas(64) float panel[PANEL_FLOATS], bias[MOST_VECTORS * LANES];
    const int widest = least(pieces(whole->columns, LANES), MOST_VECTORS) * LANES;
    const int deepest = whole->depth ? pieces(whole->depth, pieces(whole->depth, PANEL_FLOATS / widest)) : 1;
    for (int k = 0; k < whole->depth; k += deepest)
        for (int n = 0; n < whole->columns; n += widest) {
            Product p = *whole;
            p.columns = least(widest, whole->columns - n), p.depth = least(deepest, whole->depth - k);
            p.a_depth += k, p.c += n, p.b = panel, p.bias = bias;
            p.add_to_c |= k > 0, p.relu &= k + p.depth == whole->depth;
            const int vectors = pieces(p.columns, LANES);
            for (int i = 0; i < p.depth; i++)
                copy_padded(panel + i * vectors * LANES, whole->b + whole->b_depth[k + i] + n, p.columns);
            memset(bias, 0, sizeof bias);
            if (whole->bias && !k) copy_padded(bias, whole->bias + n, p.columns);

            if (vectors == 1) multiply_panel(&p, 8, 1);
            else if (vectors == MOST_VECTORS) multiply_panel(&p, 6, MOST_VECTORS);
            else if (vectors == 2) multiply_panel(&p, 8, 2);
            else multiply_panel(&p, 8, MOST_VECTORS - 1);
        }
}
