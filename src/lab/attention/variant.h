/* One way of running attention on the profile's inputs: planned, run and timed on its own. */
#ifndef DF_LAB_ATTENTION_VARIANT_H
#define DF_LAB_ATTENTION_VARIANT_H

#include "lab/attention/inputs.h"
#include "stages/denoise/attention_policy.h"

typedef enum df_phase {
    DF_PHASE_K_MEAN,
    DF_PHASE_Q_QUANT,
    DF_PHASE_K_QUANT,
    DF_PHASE_V_TRANSPOSE,
    DF_PHASE_V_QUANT,
    DF_PHASE_V_DIRECT,
    DF_PHASE_TILING,
    DF_PHASE_ROUTING,
    DF_PHASE_MAIN_LOOP,
    DF_PHASE_TOTAL, /* of a run without hooks */
    DF_PHASE_COUNT
} df_phase;

extern const char *const df_phase_names[DF_PHASE_COUNT];

/* What a variant keeps, as bits. */
enum { DF_KEEP_OUT = 1, DF_KEEP_V = 2, DF_KEEP_PAIRS = 4 };

typedef struct df_variant {
    df_job *job;
    df_qkv *qkv;
    int64_t queries, keys; /* the first so many of each */
    unsigned keeps;        /* what a mode does not have is left out */
    bool two_stage;

    /* Set by df_variant_prepare, and valid until the next. */
    df_stack stack;
    df_block_call call;
    const df_program *program;
    uint16_t *staging;
    /* Set by df_variant_collect. */
    float *out;
    df_array v_codes;
    df_channel_stats *v_stats;
    int32_t *pairs;
} df_variant;

/* Empties the stage, plans and allocates, and uploads the inputs. */
df_status df_variant_prepare(df_variant *variant);
/* Adds to `seconds`: with `by_phase`, each phase's, waiting for each; otherwise the total. */
df_status df_variant_run(df_variant *variant, bool by_phase, double seconds[DF_PHASE_COUNT]);
/* One run, with a profiler capturing its first launch of the main loop. */
df_status df_variant_capture(df_variant *variant);
/* Downloads what the variant keeps. Fails if the output is not finite. */
df_status df_variant_collect(df_variant *variant);
/* Whether the variant has a phase, and the least bytes that its kernels move. */
bool df_variant_has(const df_variant *variant, df_phase phase, double *bytes);

#endif
