#include "models/dit/masks.h"

#include <math.h>

/* Kept video is shown with this much of its source and the rest noise, and at this timestep. */
#define KEPT_VIDEO_LEVEL 0.999f

enum { CELLS = 4 }; /* of a row of video; its value i belongs to cell i % 4 */

typedef struct row_mask {
    float cells[CELLS];
    int level;
} row_mask;

static int level_of(float value)
{
    return (int)ceilf(value * DF_MASK_LEVELS);
}

static row_mask row_of(const df_mask *mask, int64_t row)
{
    const int64_t width = mask->width, across = width / 2;
    row_mask out = {{0}};
    for (int i = 0; i < CELLS; i++) {
        const int64_t at =
            width ? (2 * (row / across) + i / 2) * width + 2 * (row % across) + i % 2 : row;
        out.cells[i] = df_array_get(mask->values, at);
        out.level = (int)df_max(out.level, level_of(out.cells[i]));
    }
    return out;
}

static bool has_level(const df_mask *mask, int level)
{
    return mask->levels[level / 64] >> level % 64 & 1;
}

static void add_level(df_mask *mask, int level)
{
    if (level < DF_MASK_LEVELS)
        mask->levels[level / 64] |= UINT64_C(1) << level % 64;
}

df_shape df_mask_shape(df_stream stream, df_latent_size size, int64_t audio_length)
{
    return stream == DF_STREAM_VIDEO ? DF_SHAPE(size.frames, size.height, size.width)
                                     : DF_SHAPE(2, audio_length);
}

df_mask df_mask_of(df_array values, int64_t width)
{
    df_mask mask = {true, {0}, values, width};
    for (int64_t row = 0; row < values.count / (width ? CELLS : 1); row++)
        add_level(&mask, df_mask_row_level(&mask, row));
    return mask;
}

df_mask df_mask_expected(float value)
{
    df_mask mask = {true};
    add_level(&mask, level_of(value));
    return mask;
}

int64_t df_mask_find_invalid(df_array values)
{
    for (int64_t i = 0; i < values.count; i++) {
        const float value = df_array_get(values, i);
        if (!(value >= 0 && value <= 1))
            return i;
    }
    return -1;
}

int df_mask_row_level(const df_mask *mask, int64_t row)
{
    return mask->is_set ? row_of(mask, row).level : DF_MASK_LEVELS;
}

int df_mask_levels_below(const df_mask *mask, int level)
{
    int count = 0;
    for (int word = 0; 64 * word < level; word++) {
        const int bits = level - 64 * word;
        count += __builtin_popcountll(mask->levels[word] &
                                      (bits < 64 ? (UINT64_C(1) << bits) - 1 : UINT64_MAX));
    }
    return count;
}

bool df_mask_is_soft(const df_mask *mask)
{
    return df_mask_levels_below(mask, DF_MASK_LEVELS) > df_mask_levels_below(mask, 1);
}

void df_mask_timesteps(const df_mask *mask, df_stream stream, float sigma, float *out)
{
    const float cleanest = stream == DF_STREAM_VIDEO ? KEPT_VIDEO_LEVEL : 1;
    for (int level = 0; level < DF_MASK_LEVELS; level++)
        if (has_level(mask, level))
            *out++ = fminf(1 - (float)level / DF_MASK_LEVELS * sigma, cleanest);
}

void df_masked_anchor(const df_masked_rows *m, df_stream stream)
{
    for (int64_t i = 0; i < m->rows * m->width; i++)
        m->anchor[i] = stream == DF_STREAM_VIDEO
                           ? KEPT_VIDEO_LEVEL * m->source[i] + (1 - KEPT_VIDEO_LEVEL) * m->anchor[i]
                           : m->source[i];
}

/* Here and below, what is wholly generated is passed through, so that it rounds as it would without
 * a mask. */
void df_masked_input(const df_masked_rows *m, const float *x, float *input)
{
    for (int64_t row = 0; row < m->rows; row++) {
        const float share = (float)row_of(m->mask, row).level / DF_MASK_LEVELS;
        for (int64_t i = row * m->width; i < (row + 1) * m->width; i++)
            input[i] = share == 1 ? x[i] : m->anchor[i] + share * (x[i] - m->anchor[i]);
    }
}

void df_masked_velocity(const df_masked_rows *m, float sigma, const float *x, const float *input,
                        float *velocity)
{
    for (int64_t row = 0; row < m->rows; row++) {
        const row_mask own = row_of(m->mask, row);
        const double own_sigma = (double)own.level / DF_MASK_LEVELS * sigma;
        for (int64_t i = row * m->width; i < (row + 1) * m->width; i++) {
            const double share = own.cells[i % CELLS], source = m->source[i];
            const double clean = source + share * (input[i] + own_sigma * velocity[i] - source);
            if (share < 1)
                velocity[i] = (float)((clean - x[i]) / sigma);
        }
    }
}

void df_masked_finish(const df_masked_rows *m, float *x)
{
    for (int64_t row = 0; row < m->rows; row++) {
        const row_mask own = row_of(m->mask, row);
        for (int64_t i = row * m->width; i < (row + 1) * m->width; i++)
            if (own.cells[i % CELLS] == 0)
                x[i] = m->source[i];
    }
}
