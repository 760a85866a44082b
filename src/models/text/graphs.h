/* The text encoder and its vision tower as graphs, and the tables of positions that they take. */
#ifndef DF_MODELS_TEXT_GRAPHS_H
#define DF_MODELS_TEXT_GRAPHS_H

#include "graph/graph.h"
#include "models/text/encoder.h"

typedef struct df_text_problem {
    const df_text_size *size;
    int64_t tokens;     /* of the sequence */
    bool adds_tap;      /* a layer takes a fourth input, and first adds it to x */
    int64_t rows, cols; /* of a grid, in cells of 2x2 patches */
} df_text_problem;

/* With L tokens of width D, and P patches of width E listed cell by cell, the units compute:
 *
 *   layer        x [L, D], cosines and sines [L, 64][, tap [L, D]]            -> x, in place
 *   input        U8 [2, height, width, 3], I32 corners and shares [4, P]      -> x [P, E]
 *   block        x [P, E], cosines and sines [P, 36]                          -> x, in place
 *   tap, merger  x [P, E]                                                     -> [P / 4, D] */
void df_build_text_unit(df_graph *graph, df_text_unit unit, const df_text_problem *problem);

/* `out` gets the cosines and then the sines. */
void df_text_rotations(const df_text_size *size, const df_sequence *sequence, float *out);
void df_vision_rotations(const df_text_problem *problem, float *out);
/* The four rows of the learned positions that each patch lies between, and their weights. */
void df_vision_corners(const df_text_problem *problem, int32_t *corners, float *shares);

#endif
