/* One tile of flash attention. The contract is in backend/cpu/attention_kernels.h.
 *
 * Both products are taken transposed, scores as K Qᵀ and the result as Vᵀ Pᵀ, so that K and V are
 * broadcast from rows as they lie and only the queries are ever transposed. */
#ifndef DF_BACKEND_CPU_KERNELS_ATTENTION_H
#define DF_BACKEND_CPU_KERNELS_ATTENTION_H

#include "backend/cpu/kernels/softmax.h"

#define ATTENTION_VECTORS 3
#define ATTENTION_QUERIES ((int64_t)ATTENTION_VECTORS * DF_LANES)

/* out[r, :] = the sum over k of a[r * row_stride + k * step] * b[k, :], plus out[r, :] * keep if
 * `keep` is given. */
DF_INLINE void attention_product(int vectors, float *out, const float *a, int64_t row_stride,
                                 int64_t step, const float *b, int64_t depth, const df_vf *keep)
{
    df_vf sums[ATTENTION_ROWS][ATTENTION_VECTORS];
    UNROLL
    for (int r = 0; r < ATTENTION_ROWS; r++) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[r][v] = df_vsplat(0);
    }
    _Pragma("GCC unroll 2") for (int64_t k = 0; k < depth; k++, a += step, b += ATTENTION_QUERIES)
    {
        df_vf lanes[ATTENTION_VECTORS];
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            lanes[v] = load(b + v * DF_LANES);
        UNROLL
        for (int r = 0; r < ATTENTION_ROWS; r++) {
            const df_vf factor = df_vsplat(a[r * row_stride]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[r][v] = multiply_add(factor, lanes[v], sums[r][v]);
        }
    }
    UNROLL
    for (int r = 0; r < ATTENTION_ROWS; r++) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            float *at = out + r * ATTENTION_QUERIES + v * DF_LANES;
            store(at, keep ? multiply_add(load(at), keep[v], sums[r][v]) : sums[r][v]);
        }
    }
}

/* Turns the tile's scores into weights, and sets how much of the earlier sums to keep. */
DF_INLINE void softmax_tile(int vectors, const df_attention_panel *panel,
                            const df_attention_tile *tile, int64_t keys, df_vf *keep)
{
    df_vf peak[ATTENTION_VECTORS], total[ATTENTION_VECTORS];
    const float scale = tile->scale;
    float *const scores = tile->scores, *const end = scores + keys * ATTENTION_QUERIES;
    UNROLL
    for (int64_t v = 0; v < vectors; v++) {
        peak[v] = load(panel->peak + v * DF_LANES);
        total[v] = df_vsplat(0);
    }
    for (const float *row = scores; row < end; row += ATTENTION_QUERIES) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            peak[v] = larger(load(row + v * DF_LANES), peak[v]);
    }
    /* Subtract before scaling: large logits would otherwise lose their last bits. */
    for (float *row = scores; row < end; row += ATTENTION_QUERIES) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            const df_vf weight = softmax_exp2((load(row + v * DF_LANES) - peak[v]) * scale);
            store(row + v * DF_LANES, weight);
            total[v] += weight;
        }
    }
    UNROLL
    for (int64_t v = 0; v < vectors; v++) {
        float *old_peak = panel->peak + v * DF_LANES, *old_total = panel->total + v * DF_LANES;
        keep[v] = softmax_exp2((load(old_peak) - peak[v]) * scale);
        store(old_peak, peak[v]);
        store(old_total, multiply_add(load(old_total), keep[v], total[v]));
    }
}

DF_INLINE void fetch_row(const df_attention_tile *tile, int which, int64_t row)
{
    if (row < tile->ahead_count)
        for (int64_t c = 0; c < tile->channels; c += 16)
            fetch(tile->ahead[which] + row * tile->ahead_stride[which] + c);
}

/* Overwrites the scores of the keys that come after their query. */
DF_INLINE void hide_later_keys(const df_attention_panel *panel, float *scores, int64_t keys,
                               float value)
{
    for (int64_t key = df_max(panel->seen, 0); key < keys; key++)
        for (int64_t query = 0; query <= key - panel->seen; query++)
            scores[key * ATTENTION_QUERIES + query] = value;
}

DF_INLINE void attend_vectors(int vectors, const df_attention_panel *panel,
                              const df_attention_tile *tile)
{
    const int64_t channels = tile->channels;
    const int64_t keys = df_min(tile->count, panel->seen + panel->count - 1);
    for (int64_t key = 0; key < keys; key += ATTENTION_ROWS) {
        fetch_row(tile, 0, key / ATTENTION_ROWS);
        attention_product(vectors, tile->scores + key * ATTENTION_QUERIES,
                          tile->keys + key * channels, channels, 1, panel->queries, channels, NULL);
    }
    df_vf keep[ATTENTION_VECTORS];
    hide_later_keys(panel, tile->scores, keys, -__builtin_inff());
    softmax_tile(vectors, panel, tile, keys, keep);
    /* The exponential stops short of zero, which no total notices but a large value would. */
    hide_later_keys(panel, tile->scores, keys, 0);
    for (int64_t c = 0; c < channels; c += ATTENTION_ROWS) {
        const int64_t within = c % DF_ATTENTION_GROUP;
        fetch_row(tile, 1, c / ATTENTION_ROWS);
        attention_product(vectors, panel->out + c * ATTENTION_QUERIES,
                          tile->values + (c - within) * DF_ATTENTION_KEYS + within, 1,
                          DF_ATTENTION_GROUP, tile->scores, keys, keep);
    }
}

static void attend(const df_attention_panel *panel, const df_attention_tile *tile)
{
    if (panel->count > INT64_C(2) * DF_LANES)
        attend_vectors(3, panel, tile);
    else if (panel->count > DF_LANES)
        attend_vectors(2, panel, tile);
    else
        attend_vectors(1, panel, tile);
}

#endif
