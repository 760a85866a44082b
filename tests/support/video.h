/* Running the video VAE's stages on tensors in scratch memory, and checking them against cases. */
#ifndef DF_TESTS_SUPPORT_VIDEO_H
#define DF_TESTS_SUPPORT_VIDEO_H

#include "stages/video/codec.h"
#include "support/tensors.h"

/* Under `fixtures/` or `cases/`. */
#define VIDEO_VAE "pipeline/tiny-h3/FL2VA/video_vae/source"

typedef struct vae_file {
    df_checkpoint checkpoint;
    df_arena arena;
    df_video_vae *vae;
} vae_file;

/* Close `out` after a failure too. */
df_status vae_try_open(const char *path, const df_observer *observer, vae_file *out);
vae_file *vae_open(const char *path);
void vae_close(vae_file *file);

/* Writes a VAE with random weights. */
void vae_synthesise(const char *path, df_vae_size size, const df_weight_format *format);
/* Write the VAE at `from`, which has official names, as one ComfyUI file or as a diffusers folder.
 */
void vae_save_as_comfy(const char *from, const char *to);
void vae_save_as_diffusers(const char *from, const char *to);

/* As the commands would run it, in F32, with a cost of its own. */
df_stage_context video_setting(df_device *device);

/* Seeded latents [24, T, h, w], and frames [F, H, W, 3]. */
tensor *random_latents(df_latent_size size);
df_pictures random_pictures(int64_t count, int64_t height, int64_t width);

/* Frames [F, H, W, 3], as U8 or, if `raw`, as F32. */
tensor *decode_latents(df_stage_context setting, const vae_file *file, const tensor *latents,
                       bool raw);
tensor *encode_moments(df_stage_context setting, const vae_file *file, df_pictures pictures);
void require_same_tensor(const tensor *got, const tensor *want);

/* These take a case's file. The first two return the relative error, and the third the largest
 * difference of a pixel. */
double decoding_error(df_stage_context setting, const vae_file *file, const char *path);
double encoding_error(df_stage_context setting, const vae_file *file, const char *path,
                      const char *result /* "moments" or "latents" */);
int pixel_error(df_stage_context setting, const vae_file *file, const char *path);

#endif
