/* What the audio VAE's tensors do not tell. */
#ifndef DF_MODELS_AUDIO_CONFIG_H
#define DF_MODELS_AUDIO_CONFIG_H

#include "models/audio/vae.h"

#define DF_AUDIO_METADATA "minimax_h3_audio_vae"

/* Fills the layout and the latents' statistics, from the file or else from the config.json beside
 * it or else H3's, and refuses a model whose settings differ from those that it would run with. */
df_status df_audio_read_config(df_audio_vae *vae, const df_observer *observer, df_error *err);

#endif
