/* The text encoder's sizes, and the names and shapes of its weights. */
#ifndef DF_MODELS_TEXT_LAYERS_H
#define DF_MODELS_TEXT_LAYERS_H

#include "base/shape.h"

enum {
    DF_TEXT_LAYERS = 50, /* H3 reads the residual stream after this many */
    DF_TEXT_HEAD = 128,
    DF_VISION_HEAD = 72,
    DF_VISION_PATCH_VALUES = 1536, /* [rgb, frame, y, x] */
    DF_MAX_DEEPSTACK = 3
};

typedef struct df_text_size {
    int64_t vocabulary, width, heads, key_heads, mlp;
    int layers;
    int64_t vision_width, vision_mlp;
    int64_t vision_grid; /* the side of the table of positions */
    int vision_blocks;
    /* DeepStack: what vision block `taps[i]` gives is added to the stream after layer i. */
    int tap_count, taps[DF_MAX_DEEPSTACK];
    double rope_theta, epsilon; /* of the language model */
} df_text_size;

/* Each has its own graph, and a row of weights in the order of one of the enums below. */
typedef enum df_text_unit {
    DF_TEXT_LAYER,
    DF_VISION_INPUT,
    DF_VISION_BLOCK,
    DF_VISION_TAP,
    DF_VISION_MERGER /* with a tap's weights */
} df_text_unit;

enum {
    DF_TEXT_NORM1,
    DF_TEXT_Q,
    DF_TEXT_K,
    DF_TEXT_V,
    DF_TEXT_Q_NORM,
    DF_TEXT_K_NORM,
    DF_TEXT_OUT,
    DF_TEXT_NORM2,
    DF_TEXT_GATE,
    DF_TEXT_UP,
    DF_TEXT_DOWN,
    DF_TEXT_WEIGHTS
};
/* The last is empty unless the patch kernel is split by frame. The first then has the first
 * frame's. */
enum { DF_VISION_PATCHES, DF_VISION_POSITIONS, DF_VISION_SECOND_FRAME };
/* A layer norm's bias follows its weight. */
enum {
    DF_VISION_NORM1,
    DF_VISION_QKV = 2,
    DF_VISION_OUT,
    DF_VISION_NORM2,
    DF_VISION_FC1 = 6,
    DF_VISION_FC2
};
enum { DF_MERGER_NORM, DF_MERGER_FC1 = 2, DF_MERGER_FC2 };

typedef struct df_text_weight {
    /* The name of a tensor or a bare kernel is whole; the others' lack `.weight`. */
    enum {
        DF_TEXT_ABSENT,
        DF_TEXT_TENSOR,
        DF_TEXT_LINEAR,
        DF_TEXT_BIASED_LINEAR,
        DF_TEXT_KERNEL,
        DF_TEXT_BARE_KERNEL
    } kind;
    const char *name;
    df_shape shape;
} df_text_weight;

typedef struct df_text_weights {
    const char *stem; /* of the names, before any number */
    bool numbered;
    int count;
    df_text_weight of[DF_TEXT_WEIGHTS];
} df_text_weights;

/* With transformers' names, or llama.cpp's. Its converter reorders no rows of Qwen3-VL's. */
df_text_weights df_text_weights_of(const df_text_size *size, df_text_unit unit, bool llama_cpp);
/* How many of a unit the model has. */
int df_text_unit_count(const df_text_size *size, df_text_unit unit);
/* "model.layers.7.mlp.up_proj", given the `prefix` of the language model or the tower. */
df_text df_text_weight_name(const char *prefix, const df_text_weights *weights, int index,
                            int slot);

#endif
