/* One block of quantised or sparse attention. Contracts are in backend/cpu/attention_kernels.h. As
 * in exact attention, queries lie along the vectors. */
#ifndef DF_BACKEND_CPU_KERNELS_FAST_ATTENTION_H
#define DF_BACKEND_CPU_KERNELS_FAST_ATTENTION_H

#include "backend/cpu/kernels/bf16.h"
#include "backend/cpu/kernels/int8.h"
#include "backend/cpu/kernels/softmax.h"

#define FAST_ROWS DF_FAST_GROUP
#define FAST_QUERIES ((int64_t)FAST_VECTORS * DF_LANES)

typedef enum fast_kind { FAST_FLOAT, FAST_SAGE, FAST_INT8 } fast_kind;

/* out[r, :] = the sum over k of a[r * row_stride + k * step] * b[k, :], in words. Integer sums
 * start from any `offsets`. They have variables of their own, or GCC copies each at every step. */
DF_INLINE void fast_product(df_product kind, df_vf out[FAST_ROWS][FAST_VECTORS], const float *a,
                            int64_t row_stride, int64_t step, const float *b, int64_t depth,
                            const int32_t *offsets)
{
    const bool int8 = kind == DF_PRODUCT_INT8;
    df_vu sums[FAST_ROWS][FAST_VECTORS];
    EACH_OF (r, FAST_ROWS)
        EACH_OF (v, FAST_VECTORS) {
            sums[r][v] = (df_vu){0} + (offsets ? (uint32_t)offsets[r] : 0);
            out[r][v] = df_vsplat(0);
        }
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; k++)
    {
        df_vf lanes[FAST_VECTORS];
        EACH_OF (v, FAST_VECTORS)
            lanes[v] = load(b + k * FAST_QUERIES + v * DF_LANES);
        EACH_OF (r, FAST_ROWS) {
            const df_vf word = broadcast_word(a + r * row_stride + k * step);
            EACH_OF (v, FAST_VECTORS) {
                if (int8)
                    sums[r][v] = (df_vu)dot_add((df_vi)sums[r][v], (df_vi)lanes[v], (df_vi)word);
                else
                    out[r][v] = float_step(kind, lanes[v], word, out[r][v]);
            }
        }
    }
    EACH_OF (r, FAST_ROWS)
        EACH_OF (v, FAST_VECTORS)
            if (int8)
                out[r][v] = __builtin_convertvector((df_vi)sums[r][v], df_vf);
}

DF_INLINE int64_t keys_of(const df_fast_tile *tile)
{
    return DF_FAST_BLOCK - 16 * (tile->empty_runs & 3);
}

DF_INLINE void fetch_fast_row(const df_fast_tile *tile, int which, int64_t row)
{
    if (row < tile->ahead_count)
        for (int64_t c = 0; c < DF_FAST_HEAD; c += 16)
            fetch(tile->ahead[which] + row * tile->ahead_stride[which] + c);
}

/* Writes the logit of a key's products with vector `v` of the queries, and returns it. */
DF_INLINE df_vf put_score(bool int8, const df_fast_panel *panel, const df_fast_tile *tile,
                          int64_t key, int64_t v, df_vf sum)
{
    df_vf scale = load(panel->scales + v * DF_LANES);
    if (int8)
        scale *= tile->scales[key];
    const df_vf score = multiply_add(sum, scale, df_vsplat(panel->bias[key]));
    store(tile->scores + key * FAST_QUERIES + v * DF_LANES, score);
    return score;
}

/* Writes the block's base-2 logits, and gives each query's largest. */
DF_INLINE void fast_scores(bool int8, const df_fast_panel *panel, const df_fast_tile *tile,
                           df_vf *peak)
{
    const int64_t depth = int8 ? DF_FAST_HEAD / INT8_PER_WORD : DF_FAST_HEAD;
    EACH_OF (v, FAST_VECTORS)
        peak[v] = df_vsplat(-__builtin_inff());
    for (int64_t key = 0; key < keys_of(tile); key += FAST_ROWS) {
        df_vf sums[FAST_ROWS][FAST_VECTORS];
        fetch_fast_row(tile, 0, key / FAST_ROWS);
        fast_product(int8 ? DF_PRODUCT_INT8 : DF_PRODUCT_F32, sums,
                     (const float *)tile->keys + key * depth, depth, 1, panel->queries, depth,
                     int8 && ACTIVATION_OFFSET ? tile->offsets + key : NULL);
        EACH_OF (r, FAST_ROWS)
            EACH_OF (v, FAST_VECTORS)
                peak[v] = larger(put_score(int8, panel, tile, key + r, v, sums[r][v]), peak[v]);
    }
}

/* For 0 <= p <= 448. Adding 2^20 times its power of two leaves three bits of a mantissa. */
DF_INLINE df_vf rounded_to_e4m3(df_vf p)
{
    const df_vf big = larger(df_vsplat(0x1p-6f), (df_vf)((df_vu)p & 0x7f800000u)) * 0x1p20f;
    return (p + big) - big;
}

/* Writes 2^(score - base), in the form and order that the values have, and returns the sum. */
DF_INLINE df_vf fast_weights(fast_kind kind, float *weights, const float *scores, df_vf base,
                             int64_t keys)
{
    df_vf total = {0};
    for (int64_t first = 0; first < keys; first += 16) {
        df_vu word = {0};
        EACH_OF (i, 16) {
            const int64_t slot = first + i;
            const int64_t key = first + (kind == FAST_FLOAT ? i : df_key_in_slot(DF_I8, i));
            const df_vf p = softmax_exp2(load(scores + key * FAST_QUERIES) - base);
            if (kind != FAST_INT8) {
                total += p;
                store(weights + slot * FAST_QUERIES, kind == FAST_SAGE ? rounded_to_e4m3(p) : p);
                continue;
            }
            /* The total is kept in floats, so that a NaN reaches it. */
            const df_vf shifted = multiply_add(p, df_vsplat(255), df_vsplat(0x1p23f));
            total += shifted - 0x1p23f;
            const df_vu code = ((df_vu)shifted & 255) << (i % INT8_PER_WORD * 32 / INT8_PER_WORD);
            word = i % INT8_PER_WORD ? word | code : code;
            if (i % INT8_PER_WORD == INT8_PER_WORD - 1)
                store(weights + slot / INT8_PER_WORD * FAST_QUERIES, (df_vf)word);
        }
    }
    return total;
}

/* out = out * keep + share * the block's weighted values; `share` is for integers only. */
DF_INLINE void fast_values(fast_kind kind, float *out, const df_fast_tile *tile, const df_vf *keep,
                           const df_vf *share)
{
    const bool int8 = kind == FAST_INT8;
    const int64_t per_word = int8 ? INT8_PER_WORD : 1;
    const int64_t stride = DF_FAST_BLOCK / per_word, depth = keys_of(tile) / per_word;
    for (int64_t c = 0; c < DF_FAST_HEAD; c += FAST_ROWS) {
        const float *values = (const float *)tile->values + c * stride;
        df_vf sums[FAST_ROWS][FAST_VECTORS];
        fetch_fast_row(tile, 1, c / FAST_ROWS);
        if (kind == FAST_FLOAT)
            fast_product(DF_PRODUCT_F32, sums, values, 1, FAST_ROWS, tile->weights, depth, NULL);
        else
            fast_product(int8 ? DF_PRODUCT_INT8 : DF_PRODUCT_F32, sums, values, stride, 1,
                         tile->weights, depth, NULL);
        EACH_OF (r, FAST_ROWS)
            EACH_OF (v, FAST_VECTORS) {
                float *at = out + (c + r) * FAST_QUERIES + v * DF_LANES;
                const df_vf sum = sums[r][v];
                store(at, multiply_add(load(at), keep[v], int8 ? sum * share[v] : sum));
            }
    }
}

/* Turns the block's logits, whose largest are `own`, into weights. Sets how much of the earlier
 * sums to keep and, for integers, the block's share. */
DF_INLINE void fast_softmax(fast_kind kind, const df_fast_panel *panel, const df_fast_tile *tile,
                            const df_vf *own, df_vf *keep, df_vf *share)
{
    for (int64_t v = 0; v < FAST_VECTORS; v++) {
        const int64_t lane = v * DF_LANES;
        const df_vf old = load(panel->peak + lane);
        const df_vf peak = larger(kind == FAST_SAGE ? own[v] - 8.807f : own[v], old);
        df_vf total = fast_weights(kind, tile->weights + lane, tile->scores + lane,
                                   kind == FAST_INT8 ? own[v] : peak, keys_of(tile));
        keep[v] = softmax_exp2(old - peak);
        if (kind == FAST_INT8) {
            share[v] = softmax_exp2(own[v] - peak);
            total *= share[v];
        }
        store(panel->peak + lane, peak);
        store(panel->total + lane, multiply_add(load(panel->total + lane), keep[v], total));
    }
}

/* The descriptions are copied, so that stores cannot alias them. */
DF_INLINE void attend_block(fast_kind kind, const df_fast_panel panel, const df_fast_tile tile)
{
    df_vf own[FAST_VECTORS], keep[FAST_VECTORS], share[FAST_VECTORS];
    fast_scores(kind != FAST_FLOAT, &panel, &tile, own);
    fast_softmax(kind, &panel, &tile, own, keep, share);
    fast_values(kind, panel.out, &tile, keep, share);
}

static inline void attend_float(const df_fast_panel *panel, const df_fast_tile *tile)
{
    attend_block(FAST_FLOAT, *panel, *tile);
}

static inline void attend_sage(const df_fast_panel *panel, const df_fast_tile *tile)
{
    attend_block(FAST_SAGE, *panel, *tile);
}

#endif
