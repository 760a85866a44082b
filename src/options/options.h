/* The parsed form of the public options. */
#ifndef DF_OPTIONS_OPTIONS_H
#define DF_OPTIONS_OPTIONS_H

#include <limits.h>

#include "discovery/discovery.h"
#include "ditfuse/options.h"
#include "models/adapters/lora.h"
#include "models/dit/sampler.h"
#include "runtime/engine.h"

#define DF_MAX_OPTIONS 128
#define DF_MAX_REFERENCES 12

typedef enum df_reference_kind {
    DF_REFERENCE_IMAGE,
    DF_REFERENCE_VIDEO,
    DF_REFERENCE_SOUND,
    DF_REFERENCE_KINDS
} df_reference_kind;

typedef struct df_reference {
    df_reference_kind kind;
    const char *path;
} df_reference;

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
    uint32_t given[DF_MAX_OPTIONS]; /* 0, or a hash of the last value */
    int alone;                      /* --ranks off */
    df_arena strings;               /* of the paths; copies of the options borrow it */
    int64_t threads, max_memory, max_vram;
    int64_t mlp_chunk, query_chunk, prefix_rows, max_depth, max_arrays;
    int64_t steps;
    int64_t dense_steps, dense_blocks; /* the first is -1 for a fifth of the steps */
    double sparse_tau;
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
    const char *prompt_file, *first_frame, *last_frame, *save_latents;
    df_reference references[DF_MAX_REFERENCES];
    double seconds;
    int reference_count;

    df_lora_choice loras[DF_MAX_LORAS];
    double lora_alpha; /* for those without their own */
    int lora_count;

    df_task task;
    unsigned fusions;   /* df_fusion bits */
    unsigned paths_off; /* df_cuda_path bits */
    int spot_checks;    /* 0 for on */
    int precision;      /* df_precision */
    int qkv_layout;     /* df_qkv_order */
    int sampler;        /* df_sampler */
    int preset;         /* df_preset */
    int qk_layout;      /* token, head */
    int adaln;          /* pruned, full */
    int attention;      /* df_attention_mode */
    int sparse_rule;    /* df_sparse_rule */
    int part, sigma_count;
    bool still, skip_stages, resume, dry_run;
    bool skip_tail_study, profiler_capture, lora_allow_unused;
    char expected_sha256[80];
    char device[32], json[PATH_MAX], layer[256];
};

/* Of `part`. */
enum { DF_SYNTH_DIT, DF_SYNTH_LLM, DF_SYNTH_VAE, DF_SYNTH_AUDIO, DF_SYNTH_TOKENIZER, DF_SYNTH_ALL };

df_options df_options_default(df_task task);
const char *df_task_name(df_task task);

/* `name` must be an option's. */
bool df_option_applies(const char *name, df_task task);
bool df_options_given(const df_options *options, const char *name);
/* Fails if any of the space-separated `names` was given, saying that it does not apply `when`. */
df_status df_options_refuse(const df_options *options, const char *names, const char *when,
                            df_error *err);
/* The word chosen for an option that is a list of words. */
df_text df_options_word(const df_options *options, const char *name);
/* "on", "generated", "off", or "off" and the fusions that are on. */
df_text df_fusions_text(unsigned fusions);

df_engine_options df_options_engine(const df_options *options);
df_status df_options_sigmas(const df_options *options, df_sigmas *out, df_error *err);

#endif
