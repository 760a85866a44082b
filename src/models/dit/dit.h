/* H3's transformer, bound to the tensors of a mapped checkpoint in any published layout. */
#ifndef DF_MODELS_DIT_DIT_H
#define DF_MODELS_DIT_DIT_H

#include "base/hash.h"
#include "formats/weight.h"
#include "models/dit/layers.h"
#include "models/dit/qkv_order.h"
#include "models/identify.h"

typedef struct df_dit_block {
    df_weight layers[DF_BLOCK_LAYERS];
} df_dit_block;

/* MiniMax-H3-Image's, or a PDD adapter's; `count` is 0 without either. They are made for `count`
 * steps of Euler on one schedule. */
typedef struct df_step_heads {
    int count;
    df_weight *layers; /* for each step, the outer layers with that step's heads */
    double *sigmas;    /* the video's `count` + 1; NULL for an even grid */
    double shift_video, shift_audio;
    const char *owner; /* what has them, for messages */
    const char *file;  /* that they came from, if not the checkpoint */
    bool are_layers;   /* of the checkpoint, one for each step, as diffusers stores them */
    df_digest digest;
} df_step_heads;

/* Whatever the files hold, the weights present QKV as all q, all k, all v and fc1 as gate, up. */
typedef struct df_dit {
    const df_checkpoint *checkpoint;
    df_identity identity;
    const char *layout; /* "official", "diffusers", "comfyui" or "gguf" */
    df_qkv_choice qkv;
    df_dit_size size;
    df_weight layers[DF_DIT_LAYERS];
    df_dit_block *blocks, *refiner;
    df_step_heads heads;
} df_dit;

typedef struct df_dit_options {
    df_qkv_order qkv;      /* the user's override, or DF_QKV_AUTO */
    bool refiner_optional; /* for synthetic workloads; a real file without one is incomplete */
} df_dit_options;

/* Takes every size from the tensors and checks every layer against them, reading no weights but
 * any step heads. The blocks are allocated in `arena`; `checkpoint` must outlive the result. */
df_status df_dit_bind(const df_checkpoint *checkpoint, df_dit_options options,
                      const df_observer *observer, df_arena *arena, df_dit *out, df_error *err);

/* What the values of its first few blocks say of its QKV order. */
df_qkv_verdict df_dit_judge_qkv(const df_dit *dit);
/* Tests a guessed order by the values, before any adapter is attached. Takes the other order if
 * they agree on it, and refuses if they leave doubt. */
df_status df_dit_settle_qkv(df_dit *dit, df_error *err);

/* How many linear layers have each format: {"bf16": 6, "nvfp4": 200}. */
json_t *df_dit_count_formats(const df_dit *dit);
/* Each linear layer's format, by its native name. */
json_t *df_dit_list_formats(const df_dit *dit);

#endif
