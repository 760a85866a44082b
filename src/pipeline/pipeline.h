/* What stays open between calls, and the frame of one call.
 *
 * A public pipeline and a resident transformer keep one for many calls. A file-to-file task has one
 * for its one call. */
#ifndef DF_PIPELINE_PIPELINE_H
#define DF_PIPELINE_PIPELINE_H

#include "base/lock.h"
#include "ditfuse/pipeline.h"
#include "pipeline/film/earlier.h"
#include "pipeline/model_sets.h"
#include "pipeline/plan/linear_timing.h"
#include "stages/denoise/denoiser.h"

typedef struct df_call {
    df_options *options;
    const char *output; /* the file that it writes; NULL if none, or on a rank but the first */
    const df_observer *observer;
    df_error *err;
    json_t *report;
} df_call;

/* The device's speed, measured for the first plan. Zeroed, nothing is. */
typedef struct df_rates {
    df_ceilings peak;
    double upload; /* bytes a second; 0 if it was not measured */
    df_linear_timing *linears;
} df_rates;

/* What a report says of a call's main stage. */
typedef struct df_stage_summary {
    bool taken;
    df_text activations;
    int64_t chunk_rows, resident_bytes, streamed_bytes;
} df_stage_summary;

/* It must not move. */
struct df_pipeline {
    df_options options; /* of df_pipeline_open or df_dit_open */
    bool keeps_weights; /* beyond the stage that loaded them */
    /* A planner's budgets, as it found them. They are 0 in any other pipeline. */
    df_engine_options planner;
    df_lock lock;
    df_observer observer; /* passes on to the call's; all that outlives a call holds this one */

    df_models models;
    df_model_sets model_sets;
    const df_dit *own_dit;       /* the lab's, which runs in place of theirs; may be NULL */
    const df_checkpoint *inputs; /* a task's other files of tensors, open or closed */
    int input_count;
    df_device *device;
    df_text fresh_arithmetic; /* df_device_arithmetic, before any attention mode was used */
    df_read_ahead *reader;
    df_weight_store weights;
    df_chosen_kernels kernels;
    df_rates rates;

    /* The rest is the current call's. `call.options` is NULL between calls. */
    df_call call;
    df_team *team;            /* NULL for one process */
    df_engine_options engine; /* with its budgets, once it uses the device */
    df_usage usage;
    df_stage stage; /* the main one: the DiT's, or what the lab measures */
    df_stage_summary summary;
    df_earlier earlier;  /* what --extend names */
    int window, windows; /* as df_progress has them */
};

void df_pipeline_init(df_pipeline *pipeline);
/* Closes all that it has opened. */
void df_pipeline_finish(df_pipeline *pipeline);

/* Runs `work` as a call. That is: waits for any other, joins the ranks, checks the options and the
 * files that they name, and at the end delivers the report and gives all ranks one status. */
df_status df_pipeline_call(df_pipeline *pipeline, df_call call, char **report,
                           df_status (*work)(df_pipeline *pipeline, void *user), void *user);
/* Only the start and the end of that, for work within another pipeline's call. The first takes over
 * `call.report`; call the second only if it succeeded. */
df_status df_pipeline_enter(df_pipeline *pipeline, df_call call);
void df_pipeline_leave(df_pipeline *pipeline);

static inline bool df_pipeline_only_plans(const df_pipeline *pipeline)
{
    return pipeline->planner.budget != 0;
}

/* Whether this process writes the files. */
static inline bool df_pipeline_leads(const df_pipeline *pipeline)
{
    return df_team_rank(pipeline->team) == 0;
}

/* Fails if a model or an input has changed since it was opened. Call it before keeping anything
 * that was computed from them. */
df_status df_pipeline_check_files(const df_pipeline *pipeline);
/* Passes on `status`, unless it is a failure and that check fails too, which is then its cause. */
df_status df_pipeline_explain(const df_pipeline *pipeline, df_status status);
/* How this call reads a whole file for its digest. */
static inline df_reading df_pipeline_reading(const df_pipeline *pipeline)
{
    const df_options *o = pipeline->call.options;
    return (df_reading){(int)o->threads, o->allow_zeros, &pipeline->observer};
}

/* Opens the device unless it is open, resolves --fast, waits for its turn, finds the budgets and
 * opens `stage`. With several ranks it checks that they have one job, so open the models and any
 * `input` first. */
df_status df_pipeline_use_device(df_pipeline *pipeline, const df_checkpoint *input);
/* For a stage of this call. `held_bytes` is the caller's own host memory. */
df_stage_context df_pipeline_context(df_pipeline *pipeline, int64_t held_bytes);
/* Says what was chosen for the fitted main stage, and allocates its memory. */
df_status df_pipeline_allocate(df_pipeline *pipeline);
/* The same where that is a denoiser. */
df_status df_pipeline_allocate_denoiser(df_pipeline *pipeline, const df_denoiser *denoiser);

#endif
