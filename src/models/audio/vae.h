/* H3's audio VAE, bound to the tensors of a mapped checkpoint in any published layout. */
#ifndef DF_MODELS_AUDIO_VAE_H
#define DF_MODELS_AUDIO_VAE_H

#include "models/audio/layers.h"
#include "models/dit/synth.h"

/* A layer with the taps that its tensor has. Tensors that its kind lacks are NULL. */
typedef struct df_audio_bound {
    df_audio_layer layer;
    const df_stored *values, *bias;
    const df_stored *lengths;    /* weight norm's g: `values` give only directions */
    const df_stored *second;     /* a smoothed snake's beta, or QKV's bias of v */
    const df_stored *filters[2]; /* up and down */
} df_audio_bound;

typedef struct df_audio_layers {
    df_audio_bound *bound;
    int count;
} df_audio_layers;

typedef struct df_audio_vae {
    const df_checkpoint *checkpoint;
    const char *layout; /* "official", "diffusers" or "comfyui" */
    df_audio_size size;
    df_audio_layers parts[DF_AUDIO_PARTS];
    float mean[DF_AUDIO_CHANNELS], deviation[DF_AUDIO_CHANNELS]; /* of the latents */
    df_error encoder_problem; /* why it cannot encode; empty if it can */
} df_audio_vae;

/* Takes every size from the tensors and checks every layer against them, reading no weights.
 * The result is allocated in `arena`; `checkpoint` must outlive it. */
df_status df_audio_vae_open(const df_checkpoint *checkpoint, const df_observer *observer,
                            df_arena *arena, df_audio_vae **out, df_error *err);
/* Only references need the encoder, so a file opens without one. */
df_status df_audio_vae_check_encoder(const df_audio_vae *vae, df_error *err);

/* Adds a model with random weights, laid out as ComfyUI's single file is. */
void df_audio_vae_synthesise(df_writer *writer, df_preset preset, uint64_t seed);

#endif
