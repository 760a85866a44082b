/* A file-to-file task: one call of a pipeline of its own, with the files that it reads and writes.
 */
#ifndef DF_TASKS_JOB_H
#define DF_TASKS_JOB_H

#include "pipeline/report.h"

enum { DF_JOB_PATHS = 3 };

/* Zeroed, it is closed. It must not move while it is open. */
typedef struct df_job {
    df_options options;
    const char *paths[DF_JOB_PATHS]; /* what the task reads, in its own order; may be NULL */
    const char *output;              /* NULL if the task writes no file */
    df_pipeline pipeline;
    /* The pipeline's, under shorter names. */
    const df_observer *observer;
    df_error *err;
    json_t *report;
    df_stage *stage;

    df_checkpoint inputs[DF_JOB_PATHS];
    df_writer writer;
    df_arena arena;
    int64_t promised_bytes; /* that the arena will still take, once a plan has room for them */
} df_job;

/* A public function's arguments. */
typedef struct df_task_call {
    df_task task;
    const char *paths[DF_JOB_PATHS], *output;
    int required_paths;
    bool writes;
    const df_options *options;
    const df_observer *observer;
    char **report;
    df_error *err;
} df_task_call;

/* Runs `work` as df_pipeline_call does, and releases all. */
df_status df_job_run(df_task_call call, df_status (*work)(df_job *job));
/* For a job within another, whose `options` are set. It takes over `report`. Close it after a
 * failure too. */
df_status df_job_enter(df_job *job, const df_observer *observer, json_t *report, df_error *err);
void df_job_close(df_job *job);

/* Refuses if one of the job's outputs would replace `input`, which may be NULL. */
df_status df_job_protect(const df_job *job, const char *input);
/* Opens `paths[index]` as `inputs[index]`; refuses if an output would replace one of its files. */
df_status df_job_open(df_job *job, int index);
/* Opens `paths[0]` as a DiT with any LoRAs, and reports it. A model with a head for each step sets
 * the options of its schedule. */
df_status df_job_open_dit(df_job *job, bool refiner_optional, const df_dit **out);

/* Opens the device and `stage`. Ranks compare their models and `inputs[1]`, so open those first. */
df_status df_job_use_device(df_job *job);
/* Fits `stage` to the budgets, beside all that the job now holds. */
df_status df_job_fit(df_job *job);
/* For a denoiser that was planned on `stage`: reports each rank's load, and allocates. */
df_status df_job_allocate_denoiser(df_job *job, const df_denoiser *denoiser);

/* Fails if, during the work, an input has changed or something has come to the output. */
df_status df_job_check_before_saving(const df_job *job);
/* Saves `writer` as the output, marked with what it is and the version of that format. */
df_status df_job_save(df_job *job, const char *format, int version, bool show_progress);
/* Sets a field of the report, taking over `value`. */
void df_job_report(df_job *job, const char *key, json_t *value);

#endif
