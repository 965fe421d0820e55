// A dense layer's products. Threads share out the result, not the batch, so that each weight is read once.
#include "call.h"
#include "product.h"

enum { ROWS_A_TASK = 96, COLUMNS_A_TASK = 256 };

static void multiply_piece(const void *work, int item) {
    Product p = *(const Product *)work;
    const int across = pieces(p.columns, COLUMNS_A_TASK);
    const int row = item / across * ROWS_A_TASK, column = item % across * COLUMNS_A_TASK;
    p.rows = least(ROWS_A_TASK, p.rows - row), p.a_rows += row, p.c_rows += row;
    p.columns = least(COLUMNS_A_TASK, p.columns - column), p.b += column, p.c += column;
    multiply(&p);
}

// Plan: rows, columns, depth, and whether A is given transposed. Inputs: A, B.
EXPORT void matmul(const Call *call) {
    static Scratch tables[4];
    const int rows = call->plan[0], columns = call->plan[1], depth = call->plan[2], transposed = call->plan[3];
    const Product p = {
        rows, columns, depth, .a = call->inputs[0], .b = call->inputs[1], .c = call->outputs[0],
        .a_rows = multiples(tables, rows, transposed ? 1 : depth),
        .a_depth = multiples(tables + 1, depth, transposed ? rows : 1),
        .b_depth = multiples(tables + 2, depth, columns),
        .c_rows = multiples(tables + 3, rows, columns),
    };
    call->parallel(multiply_piece, &p, pieces(rows, ROWS_A_TASK) * pieces(columns, COLUMNS_A_TASK));
}
