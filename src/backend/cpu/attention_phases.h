/* What the phases of graph/attention.h share. */
#ifndef DF_BACKEND_CPU_ATTENTION_PHASES_H
#define DF_BACKEND_CPU_ATTENTION_PHASES_H

#include "backend/cpu/drivers.h"

/* Element [a, b, 0, ...] of a tensor. */
static inline void *df_line_of(const df_tensor *tensor, int64_t a, int64_t b)
{
    return df_tensor_at(tensor, a * tensor->layout.strides[0] + b * tensor->layout.strides[1]);
}

/* Over a head's channels, in a fixed order. */
static inline float df_head_dot(const float *a, const float *b)
{
    enum { PARTIALS = 16 };
    float partial[PARTIALS] = {0};
    for (int64_t c = 0; c < DF_FAST_HEAD; c += PARTIALS)
        for (int64_t i = 0; i < PARTIALS; i++)
            partial[i] += a[c + i] * b[c + i];
    for (int64_t half = PARTIALS / 2; half > 0; half /= 2)
        for (int64_t i = 0; i < half; i++)
            partial[i] += partial[i + half];
    return partial[0];
}

/* For an op of which df_op_is_on_tiles holds. */
void df_cpu_tile_phase(const df_cpu *cpu, const df_launch *launch);

#endif
