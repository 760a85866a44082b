/* The making of one clip: its parts, its stages, and what passes between them. `generate` has every
 * stage, and `decode` the last two. */
#ifndef DF_PIPELINE_CLIP_H
#define DF_PIPELINE_CLIP_H

#include "models/audio/vae.h"
#include "models/text/encoder.h"
#include "models/video/vae.h"
#include "pipeline/sampling.h"
#include "pipeline/scene.h"

/* Places among the job's inputs. */
enum { DF_INPUT_DIT, DF_INPUT_LATENTS, DF_INPUT_TEXT, DF_INPUT_VIDEO, DF_INPUT_AUDIO };

/* In the order in which they run. */
typedef enum df_clip_stage {
    DF_STAGE_TEXT,
    DF_STAGE_CONDITIONS,
    DF_STAGE_DENOISE,
    DF_STAGE_AUDIO,
    DF_STAGE_VIDEO,
    DF_STAGE_COUNT
} df_clip_stage;

/* The job's engine owns the device, and holds something only while the DiT is planned or run. */
typedef struct df_clip {
    df_job *job;
    const char *folder; /* of models; may be NULL */
    df_model_paths paths;
    df_tokenizer *tokenizer;
    df_text_encoder *text_encoder;
    df_dit *dit;
    df_video_vae *video_vae;
    df_audio_vae *audio_vae;

    df_clip_stage first_stage;
    df_scene scene; /* without a DiT, only the size */
    df_sequence sequence;
    df_request request; /* without a DiT, only the target's size */
    df_denoiser denoiser;
    df_saved_state state;
    /* The latents. Where they come from a file, set them before planning; they are copied only if
     * they are not aligned F32. */
    df_media result;
    const char *settings; /* JSON text for the clip's metadata, or NULL */

    /* Set by df_clip_allocate. */
    float *conditioning, *noise, *conditions[DF_MAX_REFERENCES][DF_STREAM_COUNT];
    float *latents[DF_STREAM_COUNT], *waveform;

    df_cost costs[DF_STAGE_COUNT];
    df_ranges openings[DF_STAGE_COUNT]; /* what each reads first, once it is estimated */
    double seconds[DF_STAGE_COUNT];
} df_clip;

/* Finds the `wanted` parts (DF_WANT_ bits) and binds them, reading only headers. */
df_status df_clip_open(df_clip *p, unsigned wanted);
void df_clip_close(df_clip *p);
/* Tokenizes the scene into `arena`, and sets the request's sizes from it. */
df_status df_clip_prepare(df_clip *p, df_arena *arena);

/* What df_clip_allocate will take. */
int64_t df_clip_bytes(df_clip *p);
df_status df_clip_allocate(df_clip *p);
/* Makes latents of the target's size the result. */
void df_clip_take_latents(df_clip *p, df_media media);

bool df_clip_has(const df_clip *p, df_clip_stage stage);
/* "encoding text" */
const char *df_clip_stage_name(df_clip_stage stage);
/* Fills the stage's cost, and `estimate` unless that is NULL. */
df_status df_clip_plan(df_clip *p, df_clip_stage stage, df_estimate *estimate);
/* Runs those that it has, from `first` and before `end`. */
df_status df_clip_run(df_clip *p, df_clip_stage first, df_clip_stage end);

#endif
