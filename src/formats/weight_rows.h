/* Weights as plain floats, for what is worked out from them once, as a model is opened. */
#ifndef DF_FORMATS_WEIGHT_ROWS_H
#define DF_FORMATS_WEIGHT_ROWS_H

#include "formats/weight.h"

/* A dense matrix, which it does not copy. */
df_weight df_weight_of_floats(const float *values, int64_t rows, int64_t cols);
/* What the layer multiplies its input by for output `row`, whatever its scales and rotation. */
void df_weight_read_row(const df_weight *weight, int64_t row, float *out);
/* In one order on every machine. */
double df_dot(const float *a, const float *b, int64_t count);

#endif
