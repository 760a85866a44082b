/* The audio VAE's parts as stacks of a stage, for decoding and encoding alike. */
#ifndef DF_STAGES_AUDIO_PARTS_H
#define DF_STAGES_AUDIO_PARTS_H

#include "stages/audio/codec.h"

#define DF_STEREO 2

typedef struct df_audio_stack {
    const df_audio_vae *vae;
    df_audio_part part;
    int64_t length; /* in latents */
    df_stack stack;
    df_weight *weights;
    float *derived;
    int64_t *starts; /* in `derived`, by layer */
} df_audio_stack;

/* Opens a stage that computes as the audio VAE must. */
void df_audio_stage_open(const df_stage_context *context, const char *name, df_stage *out);
/* Compiles the part that the first three fields of `part` name, to be run `runs` times. */
df_status df_audio_stack_add(df_stage *stage, df_audio_stack *part, int64_t runs);
/* Works out its weights, once the stage has started. */
df_status df_audio_stack_derive(const df_stage *stage, const df_audio_stack *part);

/* The index of the first NaN or infinity, or -1. */
static inline int64_t df_audio_non_finite(const float *values, int64_t count)
{
    return df_array_find_non_finite((df_array){values, DF_F32, count});
}

#endif
