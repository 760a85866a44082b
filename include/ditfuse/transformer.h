/* The DiT alone, resident, for a host that has its own text encoder, VAEs and sampler.
 *
 * Arrays are dense F32 in host memory, and latents are normalised: video [24, F, H, W] with H and W
 * even, and audio [2, 32, L]. Threads and the sharing of a GPU are as in ditfuse/pipeline.h. It
 * always works alone, under an MPI launcher too. */
#ifndef DITFUSE_TRANSFORMER_H
#define DITFUSE_TRANSFORMER_H

#include "ditfuse/observer.h"
#include "ditfuse/options.h"
#include "ditfuse/types.h"

typedef struct df_transformer df_transformer;

/* `model` is a file, an index or a folder. `options` are made for DF_TASK_TRANSFORMER, or NULL. */
DF_API df_status df_dit_open(const char *model, const df_options *options,
                             const df_observer *observer, df_transformer **out, df_error *err);
/* Frees its preparations too. No other call on it may be running. Accepts NULL. */
DF_API void df_dit_close(df_transformer *transformer);

/* What was opened, as JSON text to release with df_report_free of ditfuse/tasks.h:
 *   text_dim     the width of the text that it takes
 *   has_audio    false for MiniMax-H3-Image
 *   fixed_steps  with a head for each step, as that model and PDD have, their number; else 0
 *   attention    the mode in force, which a model's gates or "fast" may have chosen
 *   layers       each weight's shape, by its layer's name in ComfyUI's layout, whatever the file's
 */
DF_API df_status df_dit_describe(df_transformer *transformer, char **out, df_error *err);

/* Adapters */

/* Dense, and F32, F16 or BF16. */
typedef struct df_named_tensor {
    const char *name;
    df_dtype dtype;
    df_shape shape;
    const void *data;
} df_named_tensor;

/* What a LoRA's file would hold, under any of the names that "lora" takes. */
typedef struct df_adapter {
    const df_named_tensor *tensors;
    int tensor_count;
    double strength;
    double alpha; /* in place of the tensors' own; 0 if there is none */
} df_adapter;

/* Copies the adapters, and applies them after those of "lora" and in place of any that an earlier
 * call gave. Preparations stay good, and weights are loaded anew. A refusal changes nothing. */
DF_API df_status df_dit_set_adapters(df_transformer *transformer, const df_adapter *adapters,
                                     int count, const df_observer *observer, df_error *err);

/* Preparing */

typedef struct df_latent_shape {
    int64_t frames, height, width; /* F, H and W; all 0 where there is no video */
    int64_t audio_length;          /* L; 0 where there is no audio */
} df_latent_shape;

typedef enum df_condition_kind {
    DF_CONDITION_FIRST_FRAME,
    DF_CONDITION_LAST_FRAME,
    DF_CONDITION_IMAGE,
    DF_CONDITION_CLIP, /* video, audio or both */
    DF_CONDITION_GUIDE /* likewise, at the target's H and W, and pinned at one of its frames */
} df_condition_kind;

/* A keyframe, a guide or a reference, as clean latents. Video needs noise of its own shape too. */
typedef struct df_dit_condition {
    df_condition_kind kind;
    df_latent_shape shape;
    const float *video, *video_noise, *audio;
    const float *audio_noise; /* needed only with an `audio_strength` below 1 */
    int64_t frame;            /* of a guide: the target's pixel frame at which it starts, from 0 */
} df_dit_condition;

/* All that stays the same from one evaluation to the next. */
typedef struct df_dit_inputs {
    size_t size; /* sizeof(df_dit_inputs); later versions may add fields at the end */
    int64_t text_tokens, text_dim;
    const float *text;        /* [text_tokens, text_dim], the text encoder's output */
    const int32_t *text_tags; /* 1 for text and 0 for a picture's rows; NULL if all are text */
    df_latent_shape target;
    const df_dit_condition *conditions;
    int condition_count;
    /* A condition enters as strength * clean + (1 - strength) * noise. 0 means 0.999 and 1. */
    float video_strength, audio_strength;
    /* [F, H, W] and [2, L], from 0 (kept) to 1 (generated); either may be NULL. A row whose largest
     * value is m, rounded up to 1/256, is taken to have m times its stream's sigma. The caller
     * mixes the latents. */
    const float *video_mask, *audio_mask;
} df_dit_inputs;

typedef struct df_preparation df_preparation;

/* Copies the inputs, and compiles the model for them. Any number of preparations may be kept and
 * evaluated in turn, as guidance does with two: they share the weights, and only the one that was
 * evaluated last holds activations on the device. */
DF_API df_status df_dit_prepare(df_transformer *transformer, const df_dit_inputs *inputs,
                                const df_observer *observer, df_preparation **out, df_error *err);
/* While the transformer or its GPU is busy, the memory goes with its next call. Accepts NULL. */
DF_API void df_dit_discard(df_preparation *preparation);

/* Evaluating */

typedef struct df_dit_evaluation {
    size_t size;                    /* sizeof(df_dit_evaluation) */
    const float *video, *audio;     /* of the preparation's target shape */
    float video_sigma, audio_sigma; /* from 0, clean, to 1, noise */
    /* Where this lies in the caller's schedule, from step 0. Sparse attention needs that for its
     * dense steps, and MiniMax-H3-Image for its heads. Otherwise both may be 0. */
    int step, steps;
    /* The results, shaped like the latents. Each points to the data: clean = x + sigma * velocity.
     */
    float *video_velocity, *audio_velocity;
} df_dit_evaluation;

DF_API df_status df_dit_evaluate(df_preparation *preparation, const df_dit_evaluation *evaluation,
                                 const df_observer *observer, df_error *err);

/* Memory */

/* On a CPU, weights stay in their mapped files, and the three figures for a GPU are 0. */
typedef struct df_dit_memory {
    int64_t weight_bytes; /* in the model's files */
    int64_t held_bytes;   /* of GPU memory, now */
    /* For the given inputs: host memory, and GPU memory with all weights streamed and with none. */
    int64_t host_bytes, least_bytes, full_bytes;
} df_dit_memory;

/* Only the sizes and masks of `inputs` are read, and it may be NULL. */
DF_API df_status df_dit_measure(df_transformer *transformer, const df_dit_inputs *inputs,
                                df_dit_memory *out, df_error *err);
/* Frees the activations, and then weights until `bytes` of GPU memory are freed in all: 0 keeps
 * every weight, and INT64_MAX none. The next evaluation takes what it needs again. `freed` may be
 * NULL. */
DF_API df_status df_dit_release(df_transformer *transformer, int64_t bytes, int64_t *freed,
                                df_error *err);
/* Replaces "max-vram", and frees what is held beyond it. 0 is whatever is free. */
DF_API df_status df_dit_set_budget(df_transformer *transformer, int64_t bytes, df_error *err);

#endif
