// Clipping by the global norm, weight decay and Adam, for all variables at once, in two passes over memory.
#include <math.h>

#include "call.h"
#include "product.h"

enum { PIECE = 1 << 15 };

typedef struct { float rate, corrected_rate, beta_1, beta_2, epsilon, most_norm; } Numbers;
typedef struct { float *gradient, *value, *first, *second; int size; float decay, squares; } Piece;
typedef struct { Numbers numbers; float scale; Piece *pieces; } Step;

static void sum_squares(const void *work, int item) {
    Piece *piece = ((const Step *)work)->pieces + item;
    const float *gradient = piece->gradient;
    Vector sums = {0};
    float sum = 0;
    int i = 0;
    for (; i + LANES <= piece->size; i += LANES) sums += AT(gradient + i) * AT(gradient + i);
    for (; i < piece->size; i++) sum += gradient[i] * gradient[i];
    for (int lane = 0; lane < LANES; lane++) sum += sums[lane];
    piece->squares = sum;
}

static void descend(const void *work, int item) {
    const Step step = *(const Step *)work;
    const Numbers n = step.numbers;
    const Piece piece = step.pieces[item];
    float *restrict value = piece.value, *restrict first = piece.first, *restrict second = piece.second;
    for (int i = 0; i < piece.size; i++) {
        const float gradient = piece.gradient[i] * step.scale;
        first[i] += (gradient - first[i]) * (1 - n.beta_1);
        second[i] += (gradient * gradient - second[i]) * (1 - n.beta_2);
        value[i] -= value[i] * piece.decay * n.rate + n.corrected_rate * first[i] / (sqrtf(second[i]) + n.epsilon);
    }
}

// Plan: the number of variables, and each one's size. Output: the norm before clipping.
// Inputs: the Numbers, each variable's decay, then for each its gradient, itself and its two moments.
EXPORT void adam(const Call *call) {
    static Scratch scratch;
    const int64_t variables = call->plan[0], *sizes = call->plan + 1;
    int count = 0;
    for (int v = 0; v < variables; v++) count += pieces(sizes[v], PIECE);
    Step step = {*(Numbers *)call->inputs[0], 1, room(&scratch, count * sizeof(Piece) / 4)};
    Piece *piece = step.pieces;
    for (int v = 0; v < variables; v++) {
        void **arrays = call->inputs + 2 + 4 * v;
        for (int64_t at = 0; at < sizes[v]; at += PIECE)
            *piece++ = (Piece){(float *)arrays[0] + at, (float *)arrays[1] + at, (float *)arrays[2] + at,
                               (float *)arrays[3] + at, least(PIECE, sizes[v] - at), ((float *)call->inputs[1])[v], 0};
    }
    call->parallel(sum_squares, &step, count);
    double squares = 0;
    for (int i = 0; i < count; i++) squares += step.pieces[i].squares;
    const float norm = *(float *)call->outputs[0] = sqrt(squares);
    if (norm > step.numbers.most_norm) step.scale = step.numbers.most_norm / norm;
    call->parallel(descend, &step, count);
}
