/* The first-block cache. Block 0 runs in every step. If what it adds to the target's rows is nearly
 * what it added in the last full step, in the video and in the audio, then the other blocks are
 * replaced by what they added in that step. */
#ifndef DF_STAGES_DENOISE_STEP_CACHE_H
#define DF_STAGES_DENOISE_STEP_CACHE_H

#include "options/options.h"
#include "runtime/stage.h"
#include "stages/denoise/row_share.h"

typedef struct df_step_decision {
    bool is_taken, is_skipped;
    bool
        is_measured[DF_STREAM_COUNT]; /* not in a run's first step, nor where no row is generated */
    double distance[DF_STREAM_COUNT];
    double seconds; /* of the whole step, set by whoever takes it */
} df_step_decision;

/* Zeroed, it is off. */
typedef struct df_step_cache {
    df_stage *stage;
    const df_options *options;
    const df_packing *packing;
    int steps;
    /* This rank's rows of the target, audio and video together: where they lie among its own rows,
     * and among all ranks' rows of the target. */
    int64_t rows, width, first_own, first_shared;
    df_stack copy, add, subtract, measure;
    df_device_array scratch;         /* block 0's input, and then a step's other saved rows */
    df_device_array reference, tail; /* what block 0 added in the last full step, and the rest */
    df_device_array device_sums[2];
    float *sums; /* [2, the target's rows]: of |change - reference|, and of |reference| */
    df_step_decision *decisions; /* by step */
    bool is_filled;              /* a full step has run */
    int run;                     /* steps that were skipped since */
} df_step_cache;

/* Adds its graphs and arrays to the stage, if the options ask for it. All arguments must outlive
 * it. */
df_status df_step_cache_add(df_step_cache *cache, df_stage *stage, const df_options *options,
                            const df_packing *packing, const df_row_share *share, int64_t width);
static inline bool df_step_cache_is_on(const df_step_cache *cache)
{
    return cache->stage != NULL;
}

/* Whether `step`, which is the next, could be skipped at any distance. */
bool df_step_cache_may_skip(const df_step_cache *cache, int step);

/* A step calls these in turn on its residual stream `x`: before block 0, after it, and after the
 * other blocks. The second fills `decisions[step]`, alike on all ranks. In a skipped step the other
 * blocks may be left out, and if they run, the third discards their work. */
df_status df_step_cache_begin(df_step_cache *cache, df_device_array x);
df_status df_step_cache_decide(df_step_cache *cache, int step, df_device_array x);
df_status df_step_cache_end(df_step_cache *cache, int step, df_device_array x);

/* Says how many steps were skipped, and adds every decision to the report. */
void df_step_cache_report(const df_step_cache *cache, json_t *report);

#endif
