/* Attention on AMX. Contracts are in backend/cpu/attention_kernels.h.
 *
 * A tile's softmax takes the vector units about as long as its two products take the matrix unit.
 * They run at the same time only if their instructions are close together, so they are interleaved
 * here. */
#ifndef DF_BACKEND_CPU_KERNELS_AMX_ATTENTION_H
#define DF_BACKEND_CPU_KERNELS_AMX_ATTENTION_H

#define BF16_VECTORS 2 /* a square's width */
#include "backend/cpu/kernels/amx_square.h"
#include "backend/cpu/kernels/bf16_softmax.h"
#include "backend/cpu/kernels/fast_attention.h"

/* out [32, Q] = (add ? out : 0) + a [32, depth] b [depth, Q]. After each step the softmax weighs
 * `pace` keys, and before `out` is written, all those before `due`. */
DF_INLINE void product_beside(bf16_softmax *s, int64_t pace, int64_t due, float *out,
                              const float *a, const float *b, int64_t depth, bool add)
{
    start_square(out, BF16_QUERIES, add);
    for (int64_t k = 0; k < depth; k += TILE_SIDE) {
        square_step(SQUARE_BF16, STREAM_LEFT, a + k, 4 * depth, b + k * BF16_QUERIES,
                    4 * BF16_QUERIES);
        weigh_until(s, s->next + pace);
    }
    weigh_until(s, due);
    store_square(out, BF16_QUERIES);
}

/* Beside a panel's softmax run the values of the panel before it, from the other half of the
 * weights, and then the scores of the panel after it, over those that have been weighed. */
static void attend_bf16(const df_bf16_panel *panels, int64_t count, const df_bf16_tile *tile)
{
    bf16_softmax s = softmax_of(tile);
    const float *keys = tile->keys, *values = tile->values;
    const int64_t channels = tile->channels, half = s.keys / 2 * BF16_QUERIES;
    /* The two products have 2 (keys / 32) (channels / 32) steps. */
    const int64_t pace = df_div_up(SQUARE * SQUARE / 2, channels);
    for (int64_t i = -1; i <= count; i++) {
        const bool weighs = i >= 0 && i < count;
        if (weighs)
            start_softmax(&s, &panels[i], s.tile.weights + i % 2 * half);
        for (int64_t c = 0; i > 0 && c < channels; c += SQUARE)
            product_beside(&s, pace, 0, panels[i - 1].out + c * BF16_QUERIES,
                           values + c * (s.keys / 2), s.tile.weights + (i - 1) % 2 * half,
                           s.keys / 2, true);
        for (int64_t key = 0; i + 1 < count && key < s.keys; key += SQUARE)
            product_beside(&s, pace, key + SQUARE, s.tile.scores + key * BF16_QUERIES,
                           keys + key * (channels / 2), panels[i + 1].queries, channels / 2, false);
        if (weighs)
            finish_softmax(&s, &panels[i]);
    }
}

/* out [32, Q] = signed a [32, depth] times unsigned b [depth, Q], as VNNI's operands are packed. */
DF_INLINE void integer_strip(float *out, const float *a, const float *b, int64_t depth)
{
    for (int64_t lane = 0; lane < FAST_QUERIES; lane += SQUARE) {
        start_square(out, FAST_QUERIES, false);
        for (int64_t k = 0; k < depth; k += TILE_SIDE)
            square_step(SQUARE_SIGNED_BY_UNSIGNED, 0, a + k, 4 * depth, b + k * FAST_QUERIES + lane,
                        4 * FAST_QUERIES);
        store_square(out + lane, FAST_QUERIES);
    }
}

DF_INLINE df_vf integers_at(const float *sums, int64_t row, int64_t v, int32_t offset)
{
    const df_vu sum = (df_vu)load(sums + row * FAST_QUERIES + v * DF_LANES) + (uint32_t)offset;
    return __builtin_convertvector((df_vi)sum, df_vf);
}

DF_INLINE void integer_scores(const df_fast_panel *panel, const df_fast_tile *tile, df_vf *peak)
{
    enum { DEPTH = DF_FAST_HEAD / 4 };
    for (int64_t key = 0; key < DF_FAST_BLOCK; key += SQUARE)
        integer_strip(tile->scores + key * FAST_QUERIES, (const float *)tile->keys + key * DEPTH,
                      panel->queries, DEPTH);
    EACH_OF (v, FAST_VECTORS)
        peak[v] = df_vsplat(-__builtin_inff());
    for (int64_t key = 0; key < DF_FAST_BLOCK; key++)
        EACH_OF (v, FAST_VECTORS) {
            const df_vf sum = integers_at(tile->scores, key, v, tile->offsets[key]);
            peak[v] = larger(put_score(true, panel, tile, key, v, sum), peak[v]);
        }
}

/* The scores have room for two strips: one is made while the one before it is added up. */
DF_INLINE void integer_values(float *out, const df_fast_tile *tile, const df_vf *keep,
                              const df_vf *share)
{
    enum { DEPTH = DF_FAST_BLOCK / 4 };
    for (int64_t first = 0; first <= DF_FAST_HEAD; first += SQUARE) {
        if (first < DF_FAST_HEAD)
            integer_strip(tile->scores + first % DF_FAST_BLOCK * FAST_QUERIES,
                          (const float *)tile->values + first * DEPTH, tile->weights, DEPTH);
        for (int64_t c = df_max(first - SQUARE, 0); c < first; c++)
            EACH_OF (v, FAST_VECTORS) {
                float *at = out + c * FAST_QUERIES + v * DF_LANES;
                const df_vf sum = integers_at(tile->scores, c % DF_FAST_BLOCK, v, 0);
                store(at, multiply_add(load(at), keep[v], sum * share[v]));
            }
    }
}

/* Integer sums are exact, so it gives the bytes of VNNI's kernel. */
static void attend_int8(const df_fast_panel *given_panel, const df_fast_tile *given_tile)
{
    const df_fast_panel panel = *given_panel;
    const df_fast_tile tile = *given_tile;
    df_vf own[FAST_VECTORS], keep[FAST_VECTORS], share[FAST_VECTORS];
    integer_scores(&panel, &tile, own);
    fast_softmax(FAST_INT8, &panel, &tile, own, keep, share);
    integer_values(panel.out, &tile, keep, share);
}

#endif
