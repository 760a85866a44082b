/* The parsed form of the public options. */
#ifndef DF_OPTIONS_OPTIONS_H
#define DF_OPTIONS_OPTIONS_H

#include <limits.h>

#include "discovery/discovery.h"
#include "ditfuse/media.h"
#include "ditfuse/options.h"
#include "media/fit.h"
#include "models/adapters/lora.h"
#include "models/dit/recipes.h"
#include "runtime/engine.h"

#define DF_MAX_OPTIONS 192
#define DF_MAX_GUIDES 16
#define DF_MAX_REFERENCES 16 /* MiniMax-H3-Image's; a clip takes fewer */
#define DF_MAX_BATCH 10000
#define DF_MAX_SECONDS 86400
#define DF_MAX_WINDOW_FRAMES 10000
#define DF_WINDOW_OFF (-1)

/* What depends on an option. options/identity.h acts on these. */
typedef enum df_option_flag {
    /* Saved with the latents, and a resumed run must have the same. */
    DF_CHANGES_RESULT = 1 << 0,
    /* A block gives another output for the same inputs: saved in a trace, and a side of a
     * comparison may choose it. Without DF_CHANGES_RESULT, it changes only how a GPU rounds. */
    DF_CHANGES_BLOCK = 1 << 1,
    DF_CHANGES_ENCODING = 1 << 2, /* part of the key of a cached encoding */
    DF_ALWAYS_RECORDED = 1 << 3,  /* at its default too; only for those in version 1 of the files */
    DF_ONLY_SPARSE = 1 << 4,      /* in effect exactly under its kind of sparse attention */
    DF_ADAPTS_MODEL = 1 << 5,
    DF_LOCAL = 1 << 6, /* it describes a machine, so ranks may differ in it */
    DF_READS_FILE = 1 << 7,
    DF_WRITES_FILE = 1 << 8,
    DF_NEEDED_AGAIN = 1 << 9 /* no part of the settings, but --from needs it to get the same clip */
} df_option_flag;

/* The stages that can be tuned. */
enum {
    DF_TUNED_QKV,
    DF_TUNED_OUT,
    DF_TUNED_FC1,
    DF_TUNED_FC2,
    DF_TUNED_ATTENTION,
    DF_TUNED_STAGES
};
#define DF_TUNED_WORDS "qkv|out|fc1|fc2|attention"
#define DF_TUNED_ALL ((1u << DF_TUNED_STAGES) - 1)

/* Choices hold the position of the chosen word in the option's list, which is also the value of
 * the enum named beside them. Numbers that are 0 were not given. */
struct df_options {
    bool given[DF_MAX_OPTIONS];
    const struct df_option_use *latest; /* of the calls of df_options_set */
    df_arena strings; /* of those, and the paths; copies of the options borrow it */
    int alone;        /* --ranks off */
    int64_t threads, max_memory, max_vram;
    int64_t mlp_chunk, query_chunk, prefix_rows, max_depth, max_arrays;
    int64_t steps;
    int64_t dense_steps, dense_blocks; /* the first is -1 for a fifth of the steps */
    double sparse_tau, vsa_sparsity;
    int64_t tail_iterations;
    double shift_video, shift_audio, sigmas[DF_MAX_STEPS + 1];

    const df_weight_format *format;
    uint64_t seed;
    int64_t blocks, heads, rows, width, height, frames, text_tokens;
    int64_t block_index, sampler_step, warmup, iterations;

    const char *kernel_plugin, *sides[2];
    int64_t repeats;
    double max_rel_l2;
    unsigned tuned;   /* a bit for each stage whose stored plan is used */
    int linear;       /* one of those stages */
    bool needs_plans; /* a missing one is an error */

    const char *trace, *save_trace, *chrome_trace;
    int64_t trace_step, trace_block;

    df_model_paths models;
    const char *prompt_file, *prompts, *save_latents, *json, *from;
    const json_t *expected; /* of --from: each [section, key, digest] that the origin must have */
    int64_t count;
    df_source first_frame, last_frame;
    df_reference references[DF_MAX_REFERENCES];
    double seconds;
    int64_t min_canvas;
    int reference_count;

    df_source extend;
    int64_t window, overlap; /* in frames; the first may be DF_WINDOW_OFF */
    const char *window_prompts_file;
    const char *const *window_prompts; /* of df_clip_settings or --from, in place of that */
    int window_prompt_count;

    df_source audio, video, mask;
    double strength; /* -1 if it was not given */
    int video_sound; /* keep, new */

    double step_cache, step_cache_audio;
    int64_t step_cache_warmup, step_cache_run;

    df_guide guides[DF_MAX_GUIDES];
    double cond_strength_video, cond_strength_audio;
    int guide_count;
    int first_frame_fit; /* df_keyframe_fit */
    int like;            /* df_likeness */
    int schedule;        /* df_sigma_grid */

    df_lora_choice loras[DF_MAX_LORAS];
    double lora_alpha;          /* for those without their own */
    const char *time_embedding; /* the file that has a pruned model's full one */
    int lora_count;
    int lora_qkv_layout; /* df_qkv_order, for those without their own */

    const char *preview, *preview_vae;
    df_preview_callback on_preview; /* of df_clip_settings */
    int quality;                    /* df_quality */

    df_task task;
    unsigned fusions;   /* df_fusion bits */
    unsigned paths_off; /* df_cuda_path bits */
    int spot_checks;    /* 0 for on */
    int encoding_cache; /* 0 for on */
    int precision;      /* df_precision */
    int qkv_layout;     /* df_qkv_order */
    int sampler;        /* df_sampler */
    int recipe;         /* df_recipe_id */
    int reference_size; /* df_reference_size */
    int preset;         /* df_preset */
    int qk_layout;      /* token, head */
    int adaln;          /* pruned, full */
    int attention;      /* df_attention_mode */
    int sparse_rule;    /* df_sparse_rule */
    int part, sigma_count;
    bool fast; /* until it is resolved into `attention` and `precision` */
    bool still, skip_stages, resume, dry_run, random_seed;
    bool literal_prompt, ignore_model_name, text_only_llm, allow_zeros;
    bool restart, same_inputs, overwrite, embed_settings;
    bool skip_tail_study, profiler_capture, lora_allow_unused;
    char expected_sha256[80];
    char device[32], layer[256];
};

typedef enum df_keyframe_fit { DF_FIT_AUTO, DF_FIT_STRETCH, DF_FIT_CROP } df_keyframe_fit;
/* Whose conventions a clip follows: see pipeline/conventions.h. */
typedef enum df_likeness { DF_LIKE_DITFUSE, DF_LIKE_COMFYUI } df_likeness;
/* The grid that is shifted: even, or as ComfyUI's `simple` picks it from a thousand points. */
typedef enum df_sigma_grid { DF_SCHEDULE_EVEN, DF_SCHEDULE_SIMPLE } df_sigma_grid;

/* Of `part`. */
enum { DF_SYNTH_DIT, DF_SYNTH_LLM, DF_SYNTH_VAE, DF_SYNTH_AUDIO, DF_SYNTH_TOKENIZER, DF_SYNTH_ALL };

df_options df_options_default(df_task task);
const char *df_task_name(df_task task);

/* Sets in `to` all that was set in `from`, in that order and whatever their tasks. */
df_status df_options_repeat(df_options *to, const df_options *from, df_error *err);
/* Refuses options that were made for another task. `options` may be NULL. */
df_status df_options_check_task(const df_options *options, df_task task, df_error *err);
df_status df_options_add_reference(df_options *options, df_reference reference, df_error *err);
df_status df_options_add_guide(df_options *options, df_guide guide, df_error *err);
/* Refuses more references than the video model takes. */
df_status df_options_check_references(const df_options *options, df_error *err);

/* `name` must be an option's. */
bool df_option_applies(const char *name, df_task task);
bool df_options_given(const df_options *options, const char *name);
/* The same, but a pipeline's own options count for its clips. */
bool df_options_were_set(const df_options *options, const char *name);
/* Fails if any of the space-separated `names` was given, saying that it does not apply `when`. */
df_status df_options_refuse(const df_options *options, const char *names, const char *when,
                            df_error *err);
/* The word chosen for an option that is a list of words. */
df_text df_options_word(const df_options *options, const char *name);
/* "on", "generated", "off", or "off" and the fusions that are on. */
df_text df_fusions_text(unsigned fusions);

df_engine_options df_options_engine(const df_options *options);
static inline bool df_options_make_batch(const df_options *options)
{
    return options->count || options->prompts;
}

static inline bool df_options_cache_encodings(const df_options *options)
{
    return options->encoding_cache == 0;
}

static inline bool df_options_requantise(const df_options *options)
{
    return options->precision == DF_PRECISION_INT8 || options->precision == DF_PRECISION_FP8;
}

/* --steps, or as many as --sigmas lists. */
int df_options_steps(const df_options *options);
bool df_options_have_picture_reference(const df_options *options);
bool df_options_use_vsa(const df_options *options);
/* Of the tasks that open a DiT, the others measure or copy it. */
bool df_options_make_results(const df_options *options);
/* The first steps of `steps` in which sparse attention skips nothing. */
int64_t df_options_dense_steps(const df_options *options, int steps);
df_status df_options_sigmas(const df_options *options, df_sigmas *out, df_error *err);

#endif
