/* Masks: how much of each of the target's cells is generated, and how much kept of a source.
 *
 * A mask is [F, H, W] for video and [2, L] for audio, from 0 (keep) to 1 (generate). A row's level
 * m is its largest value, rounded up to a multiple of 1/256. The row is shown to the model with m
 * times the step's noise, and so at a timestep of its own. */
#ifndef DF_MODELS_DIT_MASKS_H
#define DF_MODELS_DIT_MASKS_H

#include "base/dtype.h"
#include "base/shape.h"
#include "models/dit/sampler.h"
#include "models/geometry.h"

#define DF_MASK_LEVELS 256 /* the level of a row that is wholly generated */

/* Zeroed, everything is generated. `values` are not needed to plan a job. */
typedef struct df_mask {
    bool is_set;
    /* A bit for each lower level that a row has. Each costs a table of modulation in every step. */
    uint64_t levels[DF_MASK_LEVELS / 64];
    df_array values;
    int64_t width; /* W; 0 for audio */
} df_mask;

df_shape df_mask_shape(df_stream stream, df_latent_size size, int64_t audio_length);
/* Borrows `values`, which are all in [0, 1]. `width` is as in df_mask. */
df_mask df_mask_of(df_array values, int64_t width);
/* For planning: a mask without values, whose rows are at 1 or at the level of `value`. */
df_mask df_mask_expected(float value);
/* The index of the first value outside [0, 1], or -1. */
int64_t df_mask_find_invalid(df_array values);

int df_mask_row_level(const df_mask *mask, int64_t row);
/* How many of the levels below `level` it has. */
int df_mask_levels_below(const df_mask *mask, int level);
/* Whether any row is neither kept nor generated. */
bool df_mask_is_soft(const df_mask *mask);
/* The timestep of each level that it has, from the lowest, at a stream's `sigma`. */
void df_mask_timesteps(const df_mask *mask, df_stream stream, float sigma, float *out);

/* A masked stream's target, as packed rows [rows, width]. */
typedef struct df_masked_rows {
    const df_mask *mask;
    int64_t rows, width;
    float *source;
    float *anchor; /* what the model sees of a row that is kept */
} df_masked_rows;

/* `anchor` holds the starting noise before this. */
void df_masked_anchor(const df_masked_rows *masked, df_stream stream);
/* What the model is shown of the sampler's `x`, which has the step's full noise in every row. */
void df_masked_input(const df_masked_rows *masked, const float *x, float *input);
/* Turns the model's velocity at `input` into the one that points from `x` to the masked estimate.
 * Every sampler depends on the model only through x + sigma * velocity, so all work unchanged. */
void df_masked_velocity(const df_masked_rows *masked, float sigma, const float *x,
                        const float *input, float *velocity);
/* After the last step: takes the samplers' rounding out of what is kept. */
void df_masked_finish(const df_masked_rows *masked, float *x);

#endif
