/* What to denoise: conditioning, starting noise, and any keyframes, guides or references. */
#ifndef DF_MODELS_DIT_REQUEST_H
#define DF_MODELS_DIT_REQUEST_H

#include "base/random.h"
#include "ditfuse/transformer.h"
#include "formats/checkpoint.h"
#include "formats/writer.h"
#include "models/dit/masks.h"
#include "models/dit/sampler.h"
#include "models/geometry.h"

#define DF_MAX_CONDITIONS 32
/* Row indices are 32-bit. Real clips have about a hundred thousand rows. */
#define DF_MAX_ROWS (INT64_C(1) << 24)

/* Video latents [24, F, H, W] and audio latents [2, 32, L]; either may be absent. */
typedef struct df_media {
    df_latent_size size;
    int64_t audio_length;
    df_array video, audio; /* the target's are its noise */
    /* A condition's. Its audio needs noise only at a strength below 1. */
    df_array video_noise, audio_noise;
} df_media;

typedef struct df_condition {
    df_condition_kind kind;
    df_media media;
    int64_t frame; /* of a guide: the target's pixel frame at which it starts */
} df_condition;

/* References come before the target in time. Keyframes and guides lie within it. */
static inline bool df_is_reference(df_condition_kind kind)
{
    return kind == DF_CONDITION_IMAGE || kind == DF_CONDITION_CLIP;
}

/* Whose draws from a seed are followed. */
typedef enum df_noise_order { DF_NOISE_DIFFUSERS, DF_NOISE_COMFYUI } df_noise_order;

/* The sizes alone are enough to plan a job; the arrays are borrowed. */
typedef struct df_request {
    int64_t text_tokens, text_dim;
    df_array conditioning;
    df_array text_tags; /* I32 or I64 */
    df_media target;
    df_condition conditions[DF_MAX_CONDITIONS]; /* in any order: see df_request_packed */
    int condition_count;
    /* What the masks keep, in the streams that have one. Its sizes are the target's. Its noise is
     * the starting noise, and is needed only once the target holds a later step's latents. */
    df_media source;
    df_mask masks[DF_STREAM_COUNT];
    uint64_t seed; /* of the generator that drew its noise, with which renoise goes on */
    df_noise_order noise_order;
    float strengths[DF_STREAM_COUNT]; /* both 0 for the usual: see df_request_strength */
} df_request;

/* Checks every shape and value of a request file. */
df_status df_request_read(const df_checkpoint *file, const df_observer *observer, df_request *out,
                          df_error *err);
int64_t df_request_tag(const df_request *request, int64_t token);
/* The index of the condition that is packed at `place`: keyframes and guides come first, then
 * references, each in their own order. */
int df_request_packed(const df_request *request, int place);
bool df_request_has_references(const df_request *request);
/* The share of clean latents in a stream's conditions, the rest being noise. */
float df_request_strength(const df_request *request, df_stream stream);
/* A value of 0 leaves that stream's as it is. */
void df_request_set_strengths(df_request *request, float video, float audio);
/* The audio latents from pixel frame `frame` to the target's end: the most that a guide there has.
 */
int64_t df_guide_audio_room(const df_media *target, int64_t frame);
/* Refuses a condition whose audio lacks the noise that its strength needs. */
df_status df_request_check_noise(const df_request *request, df_error *err);
/* Refuses a guide that has another canvas than the target, or does not lie within it. */
df_status df_request_check_guides(const df_request *request, df_error *err);

/* The values in a stream's latents. */
int64_t df_media_values(const df_media *media, df_stream stream);
/* The 4-byte words that df_request_draw_noise needs, and that df_request_randomise does. */
int64_t df_request_noise_words(const df_request *request);
int64_t df_request_words(const df_request *request);
/* Points the noise arrays into `memory`, filled from torch's CPU generator in the request's
 * `noise_order`. Returns the first word that it did not use. */
float *df_request_draw_noise(df_request *request, uint64_t seed, float *memory);
/* That generator, after it has also drawn a whole target for each of `steps` steps. */
void df_request_resume_noise(const df_request *request, int steps, df_torch_random *out);
/* Gives a request without conditions that noise, random conditioning, and text tags. */
void df_request_randomise(df_request *request, uint64_t seed, float *memory);
/* Adds the tensors that df_request_read takes. */
void df_request_write(const df_request *request, df_writer *writer);

/* Where element `value` of row `row` lies in the latents [24, F, H, W] or [2, 32, L]. */
int64_t df_latent_index(const df_media *media, df_stream stream, int64_t row, int64_t value);
df_shape df_video_shape(df_latent_size size);
df_shape df_audio_shape(int64_t length);

#endif
