// Rows of a frame's bytes, a vector at a time. A row's last vector overlaps the one before, so nothing is read past it.
#pragma once
#include <stdint.h>

#include "product.h"

typedef uint8_t Bytes __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

// Compilers make slow code of the portable way to widen bytes.
#if defined(__AVX2__)
#include <immintrin.h>
#endif
INLINE Mask widened(const uint8_t *bytes) {
#if defined(__AVX512F__)
    return (Mask)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)bytes));
#elif defined(__AVX2__)
    return (Mask)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)bytes));
#else
    return (Mask){bytes[0], bytes[1], bytes[2], bytes[3]};
#endif
}

INLINE void centre(float *to, const uint8_t *bytes, const uint8_t *mean, float scale, int count) {
    for (int i = 0; count < LANES && i < count; i++) to[i] = (bytes[i] - mean[i]) * scale;
    for (int next = 0; count >= LANES && next < count; next += LANES) {
        const int i = least(next, count - LANES);
        AT(to + i) = __builtin_convertvector(widened(bytes + i) - widened(mean + i), Vector) * scale;
    }
}

INLINE int within(int value, int low, int high) { return value < low ? low : least(value, high); }

// to[y][x] = from[y + down][x + across], and past an edge, that edge. The rows of `to` are `stride` apart.
// Rows are too short to pay for calls to memcpy and memset, so edges are filled in whole pieces, and then copied over.
INLINE void shift(uint8_t *to, int stride, const uint8_t *from, int height, int width, int down, int across) {
    enum { PIECE = 16 };
    const int left = within(-across, 0, width), right = within(across, 0, width), kept = width - left - right;
    for (int y = 0; y < height; y++, to += stride) {
        const uint8_t *row = from + within(y + down, 0, height - 1) * width;
        if (kept < PIECE || abs(across) > PIECE) {
            for (int x = 0; x < width; x++) to[x] = row[within(x + across, 0, width - 1)];
            continue;
        }
        memset(left ? to : to + width - PIECE, row[left ? 0 : width - 1], PIECE);
        for (int next = 0; next < kept; next += PIECE) {
            const int x = least(next, kept - PIECE);
            memcpy(to + left + x, row + right + x, PIECE);
        }
    }
}

// As `shift`, for rows whose pixels each have several `colours`. `width` and `across` count bytes.
INLINE void shift_colours(uint8_t *to, const uint8_t *from, int height, int width, int down, int across, int colours) {
    const int left = within(-across, 0, width), right = within(across, 0, width);
    for (int y = 0; y < height; y++, to += width) {
        const uint8_t *row = from + within(y + down, 0, height - 1) * width;
        memcpy(to + left, row + right, width - left - right);
        for (int c = 0; c < colours; c++) {
            for (int x = c; x < left; x += colours) to[x] = row[c];
            for (int x = width - right + c; x < width; x += colours) to[x] = row[width - colours + c];
        }
    }
}

// Whether each column may differ from the mean, in any of these rows and planes.
INLINE void mark_columns(uint8_t *differs, const uint8_t *bytes, const uint8_t *mean, int planes, int area, int rows,
                         int width) {
    enum { WIDE = sizeof(Bytes) };
    if (width < WIDE) memset(differs, 1, width);
    for (int next = 0; width >= WIDE && next < width; next += WIDE) {
        const int x = least(next, width - WIDE);
        Bytes found = {0};
        for (int i = x; i < rows * width; i += width)
            for (int plane = 0; plane < planes; plane++)
                found |= *(Bytes *)(bytes + plane * area + i) ^ *(Bytes *)(mean + i);
        *(Bytes *)(differs + x) = found;
    }
}

INLINE bool any(const uint8_t *bytes, int count) {
    uint32_t found = 0, four;
    int i = 0;
    for (; i + 4 <= count; i += 4) memcpy(&four, bytes + i, 4), found |= four;
    for (; i < count; i++) found |= bytes[i];
    return found;
}
