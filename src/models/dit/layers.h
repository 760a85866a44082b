/* The DiT's sizes, and the names and shapes of its layers. */
#ifndef DF_MODELS_DIT_LAYERS_H
#define DF_MODELS_DIT_LAYERS_H

#include "formats/weight.h"
#include "models/geometry.h"

typedef struct df_dit_size {
    int64_t width, heads, ffn, text_dim;
    int64_t time_dim;
    int64_t time_hidden; /* 0 in a pruned model */
    int64_t table_rows;  /* of a pruned model's adaln_t_table; else 0 */
    int blocks, refiner_blocks;
    bool silent;       /* it has no audio layers */
    bool gated;        /* its blocks have VSA's gate, as FastH3's sparse models do */
    int64_t head_rows; /* of a bank of video heads; else 0 */
} df_dit_size;

#define DF_AFTER(linear) ((linear) + DF_ADAPTED_SLOTS)

/* The layers of a block, with room for a LoRA after each linear. A refiner block has those before
 * DF_BLOCK_GATE. */
enum {
    DF_BLOCK_NORM1,
    DF_BLOCK_QKV,
    DF_BLOCK_Q_NORM = DF_AFTER(DF_BLOCK_QKV),
    DF_BLOCK_K_NORM,
    DF_BLOCK_OUT,
    DF_BLOCK_NORM2 = DF_AFTER(DF_BLOCK_OUT),
    DF_BLOCK_FC1,
    DF_BLOCK_FC2 = DF_AFTER(DF_BLOCK_FC1),
    DF_BLOCK_GATE = DF_AFTER(DF_BLOCK_FC2),
    DF_BLOCK_ADALN = DF_AFTER(DF_BLOCK_GATE),
    DF_BLOCK_LAYERS = DF_AFTER(DF_BLOCK_ADALN)
};

static inline int df_block_layer_count(bool refiner)
{
    return refiner ? DF_BLOCK_GATE : DF_BLOCK_LAYERS;
}

/* The layers outside the blocks, likewise. */
enum {
    DF_DIT_VIDEO_IN,
    DF_DIT_AUDIO_IN = DF_AFTER(DF_DIT_VIDEO_IN),
    DF_DIT_TEXT_IN = DF_AFTER(DF_DIT_AUDIO_IN),
    DF_DIT_TIME_IN = DF_AFTER(DF_DIT_TEXT_IN),
    DF_DIT_TIME_OUT = DF_AFTER(DF_DIT_TIME_IN),
    DF_DIT_TIME_TABLE = DF_AFTER(DF_DIT_TIME_OUT),
    DF_DIT_REFINER_NORM,
    DF_DIT_FINAL_NORM,
    DF_DIT_FINAL_ADALN,
    DF_DIT_VIDEO_OUT = DF_AFTER(DF_DIT_FINAL_ADALN),
    DF_DIT_AUDIO_OUT = DF_AFTER(DF_DIT_VIDEO_OUT),
    DF_DIT_LAYERS = DF_AFTER(DF_DIT_AUDIO_OUT)
};

/* Vectors a tag has in a block's modulation: shift, scale and gate of attention, then of the MLP.
 */
#define DF_BLOCK_VECTORS 6

typedef enum df_layer_kind {
    DF_LAYER_NORM,
    DF_LAYER_LINEAR,
    DF_LAYER_BIASED_LINEAR,
    DF_LAYER_TABLE /* a bare tensor, with no `.weight` */
} df_layer_kind;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that its tables read */
typedef struct df_layer {
    const char *native, *diffusers; /* diffusers has three layers in place of qkv_proj */
    df_layer_kind kind;
    int64_t rows, cols; /* either is 0 if a model of this size lacks the layer */
    df_dtype dtype;     /* in published files */
} df_layer;

extern const char *const df_separate_qkv[3];

/* A LoRA's places give zeroed layers. */
df_layer df_block_layer(const df_dit_size *size, int layer);
df_layer df_outer_layer(const df_dit_size *size, int layer);
/* What precedes a block's number in its names. */
const char *df_block_stem(bool refiner, bool diffusers);

#endif
