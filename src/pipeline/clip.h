/* The making of one clip: its stages, and what passes between them. A generated clip has every
 * stage, and a decoded one the last two. */
#ifndef DF_PIPELINE_CLIP_H
#define DF_PIPELINE_CLIP_H

#include "pipeline/long_waveform.h"
#include "pipeline/plan/estimate.h"
#include "pipeline/sampling.h"
#include "pipeline/scene.h"

/* In the order in which they run. */
typedef enum df_clip_stage {
    DF_STAGE_TEXT,
    DF_STAGE_CONDITIONS,
    DF_STAGE_DENOISE,
    DF_STAGE_AUDIO,
    DF_STAGE_VIDEO,
    DF_STAGE_COUNT
} df_clip_stage;

enum { DF_OUTPUT_CLIP, DF_OUTPUT_LATENTS, DF_OUTPUT_PREVIEW, DF_CLIP_OUTPUTS };

/* It lives within one call of its pipeline, which has the options, the output and the report. */
typedef struct df_clip {
    /* Set by its maker. */
    df_pipeline *pipeline;
    df_scene scene;       /* to decode, only the size */
    df_sink sink;         /* for its callbacks */
    int64_t held_bytes;   /* of host memory, by the maker */
    bool follows_another; /* in a batch, so its plan is not shown again */

    df_arena arena;
    int64_t promised_bytes; /* that the arena and the outputs' writers will still take */
    const df_opened_dit *dit;
    df_clip_stage first_stage;
    df_sequence sequence;
    df_digest window_tokens; /* of a film: all its windows' */
    int64_t most_window_tokens;
    df_arena excerpts;  /* of a film's part: its scene's arena */
    df_request request; /* to decode, only the target's size */
    df_sampling sampling;
    /* The latents. Where they come from a file, set them before planning; they are copied only if
     * they are not aligned F32. */
    df_media result;
    df_origin origin; /* of the latents; only the first rank has it */
    char *label;      /* what the clip will say of itself, as JSON text */
    struct df_clip_output {
        df_output_lock lock;
        df_digest found; /* the stamp of what was there */
    } outputs[DF_CLIP_OUTPUTS];
    bool drew_seed;
    bool is_sound_only; /* nobody wants its pictures, so the video is not decoded */
    bool is_done;       /* its outputs were there already */

    /* Set by df_clip_allocate. */
    float *conditioning, *noise, *conditions[DF_MAX_CONDITIONS][DF_STREAM_COUNT];
    float *sources[DF_STREAM_COUNT]; /* the latents of what is edited */
    float *latents[DF_STREAM_COUNT], *waveform;
    df_long_waveform long_waveform; /* in place of memory for that, which is then its mapping */
    float *moments; /* of one picture to edit at a time, and then the latents drawn from them */

    df_cost costs[DF_STAGE_COUNT];
    df_ranges openings[DF_STAGE_COUNT]; /* what each reads first, once it is estimated */
    double seconds[DF_STAGE_COUNT];
} df_clip;

/* Whether it is made window by window, as film/film.h has it. */
static inline bool df_clip_is_film(const df_clip *c)
{
    return c->scene.film.timeline.window > 0;
}

/* Whether it is decoded in memory that does not grow with its length. */
static inline bool df_clip_is_long(const df_clip *c)
{
    return df_clip_is_film(c) || c->scene.frames > DF_LONGEST_TRAINED_FRAMES;
}

/* NULL without memory. */
df_clip *df_clip_new(df_pipeline *pipeline, const df_scene *scene, int64_t held_bytes);
/* Accepts NULL. */
void df_clip_free(df_clip *clip);

/* clip_making.c */

/* All of a call that makes one clip. A pipeline that has no models open finds them in `folder`.
 * `prompt` may be NULL if the options name a file with it. */
df_status df_clip_make(df_pipeline *pipeline, const char *folder, const char *prompt, df_sink sink);

/* Its parts, in order. */

/* Refuses an output that could not be written, or that is needed and missing. */
df_status df_clip_check_output(const df_pipeline *pipeline, bool has_callbacks);
/* Probes the scene, which keeps `arena`, opens the models unless they are open, follows their
 * recipe, and takes the device. */
df_status df_clip_set_up(df_pipeline *pipeline, const char *folder, const char *prompt,
                         df_arena *arena, df_scene *out);
/* Chooses the DiT, and tokenizes the scene. */
df_status df_clip_begin(df_clip *clip);
/* After that, for a batch that has read its scene: refuses what df_clip_generate would refuse to
 * replace or to resume, and sets `is_done`. */
df_status df_clip_survey(df_clip *clip);
/* Or: plans the clip and, unless it is a dry run or done, makes it. */
df_status df_clip_generate(df_clip *clip);
/* In place of the last two. `latents` must outlive the clip. */
df_status df_clip_decode(df_clip *clip, const df_latents *latents);

/* clip_settings.c */

/* All that decides the latents, as the state and the clip's metadata hold it. NULL without memory.
 */
json_t *df_clip_settings_json(const df_clip *clip);
/* What ranks must agree on, beside the options and the files. */
json_t *df_clip_facts(const df_clip *clip);

/* Once it has its origin: refuses if --from has found other files than the clip was made with. */
df_status df_clip_check_expected(const df_clip *clip);

/* clip_label.c. These need the settings, and run on the first rank. The first to be called may read
 * every model whole. */

/* Sets the sources of a clip that is generated. */
df_status df_clip_identify(df_clip *clip);
/* The label's digest; only its first half while there are no latents. */
df_status df_clip_digest(df_clip *clip, df_text *out);
df_status df_clip_make_label(df_clip *clip);

/* clip_outputs.c */

/* Refuses --quality for an output that has none. */
df_status df_check_quality(const df_options *options, const char *output, df_error *err);
/* On every rank, once the clip has its size: refuses a format that cannot hold it, sets
 * `is_sound_only`, and locks the outputs. */
df_status df_clip_claim_outputs(df_clip *clip);
bool df_clip_outputs_are_taken(const df_clip *clip);
/* Sets `is_done`, and refuses to replace other work without --overwrite. */
df_status df_clip_judge_outputs(df_clip *clip);
/* Just before it is saved: fails if other work has come to that output since it was locked. */
df_status df_clip_check_output_again(const df_clip *clip, int which);
df_status df_refuse_to_replace(const char *path, df_error *err);

/* clip.c */

/* The call's options for every stage but the DiT's. */
df_options df_clip_options_beside_dit(const df_clip *clip);
/* Adds those of them that change an encoder's or a decoder's result. */
df_status df_clip_add_arithmetic(const df_clip *clip, df_digest *digest);

/* The bytes of encoded prompts that the disk cache will surely keep until they are used, on every
 * rank. It is 0 without the cache. */
df_status df_clip_room_to_encode_ahead(const df_pipeline *pipeline, int64_t *out);

/* Checks the prompt's tags, tokenizes the scene into `arena`, and sets the request's sizes. */
df_status df_clip_tokenize(df_clip *clip, df_arena *arena);
/* What df_clip_allocate will take. */
int64_t df_clip_bytes(df_clip *clip);
df_status df_clip_allocate(df_clip *clip);
/* Makes latents of the target's size the result. */
void df_clip_take_latents(df_clip *clip, df_media media);

/* clip_stages.c */

bool df_clip_has(const df_clip *clip, df_clip_stage stage);
/* "encoding text" */
const char *df_clip_stage_name(df_clip_stage stage);
/* Fills the stage's cost, and `estimate` unless that is NULL. */
df_status df_clip_plan_stage(df_clip *clip, df_clip_stage stage, df_estimate *estimate);
/* Runs those that it has, from `first` and before `end`. */
df_status df_clip_run(df_clip *clip, df_clip_stage first, df_clip_stage end);

#endif
