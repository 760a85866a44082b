/* What the video VAE's weights do not say: the settings in its metadata or its config files. */
#ifndef DF_MODELS_VIDEO_CONFIG_H
#define DF_MODELS_VIDEO_CONFIG_H

#include "models/video/vae.h"

#define DF_VAE_METADATA "minimax_h3_video_vae"
#define DF_VAE_GROUPS 32

/* For a VAE whose decoder is bound: sets the latents' statistics and the number of groups, and
 * refuses settings that differ from those it would run with. */
df_status df_video_vae_configure(df_video_vae *vae, const df_observer *observer, df_error *err);

#endif
