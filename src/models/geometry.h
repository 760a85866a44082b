/* H3's fixed dimensions, and how a clip's size maps to its latents. */
#ifndef DF_MODELS_GEOMETRY_H
#define DF_MODELS_GEOMETRY_H

#include "base/common.h"

enum {
    DF_HEAD_SIZE = 128,
    DF_VIDEO_CHANNELS = 24,
    DF_PATCH_VALUES = 96, /* a row: 24 channels of 2x2 latent pixels */
    DF_AUDIO_CHANNELS = 32,
    DF_SINUSOID_VALUES = 256,
    DF_ROPE_FREQUENCIES = 16,
    DF_ROPE_PAIRS = 3 * DF_ROPE_FREQUENCIES, /* on each of three axes */
    DF_PIXELS_PER_LATENT = 16
};

/* A row's modality, which picks its third of the modulation. */
enum { DF_TAG_VIDEO, DF_TAG_TEXT, DF_TAG_AUDIO, DF_TAG_COUNT };

#define DF_LARGEST_CANVAS_AREA (INT64_C(768) * 1344) /* of a default canvas, in pixels */
#define DF_NORM_EPSILON 1e-5f

/* All zero where there is no video. */
typedef struct df_latent_size {
    int64_t frames, height, width;
} df_latent_size;

static inline int64_t df_latent_rows(df_latent_size size)
{
    return size.frames * (size.height / 2) * (size.width / 2);
}

/* What a file holds as `rope.inv_freq`. */
void df_rope_frequencies(float out[DF_ROPE_FREQUENCIES]);

/* To the nearest multiple of 32, ties to the even one, and at least 32. */
int64_t df_round_side(int64_t pixels);
/* The model's canvas for `ratio` = width / height, which is brought into [1/4, 4]. */
void df_default_canvas(double ratio, int64_t *width, int64_t *height);
/* Up to 17k + 5. */
int64_t df_round_frames(int64_t frames);
/* For a frame count that is already rounded. */
int64_t df_latent_frames(int64_t frames);
/* The frames that so many latent frames cover: five cover 17, the first of them only one. */
int64_t df_pixel_frames(int64_t latent_frames);
int64_t df_audio_latents(int64_t frames);

#endif
