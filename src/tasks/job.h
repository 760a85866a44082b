/* What every task shares: its options, open files, engine and report, and one way out. */
#ifndef DF_TASKS_JOB_H
#define DF_TASKS_JOB_H

#include "models/dit/dit.h"
#include "options/options.h"
#include "stages/denoise/chosen_kernels.h"

#define DF_REPORT_VERSION 1
#define DF_JOB_INPUTS 5

typedef struct df_job {
    df_options options;
    const df_observer *observer;
    const char *paths[DF_JOB_INPUTS]; /* what the task reads, in its own order; may be NULL */
    const char *output;               /* NULL if the task writes no file */
    df_error *err;
    df_team *team; /* NULL for one process */
    /* On ranks but 0, `observer` is the second, which hides notes from the first. */
    const df_observer *callers_observer;
    df_observer quiet_observer;

    df_checkpoint inputs[DF_JOB_INPUTS], loras[DF_MAX_LORAS];
    df_engine engine;
    df_chosen_kernels chosen;
    df_writer writer;
    df_arena arena;
    int64_t promised_bytes; /* that the arena will still take, once a plan has room for them */
    json_t *report;
} df_job;

/* Whether this process writes the files. */
static inline bool df_job_leads(const df_job *job)
{
    return df_team_rank(job->team) == 0;
}

typedef struct df_call {
    df_task task;
    const char *paths[DF_JOB_INPUTS], *output;
    int required_paths;
    bool writes;
    const df_options *options;
    const df_observer *observer;
    char **report;
    df_error *err;
} df_call;

/* Checks that the outputs can be written, runs `work`, delivers the report and releases all. */
df_status df_job_run(df_call call, df_status (*work)(df_job *job));
/* For a job within another, which df_job_run does not see. The first reports its engine as it
 * stands; df_job_run does that only if the job has not. */
void df_job_report_engine(df_job *job);
void df_job_close(df_job *job);

/* Refuses if one of the job's outputs would replace `input`, which may be NULL. */
df_status df_job_protect(const df_job *job, const char *input);
/* Opens `paths[index]` as `inputs[index]`; refuses if an output would replace one of its files. */
df_status df_job_open(df_job *job, int index);
/* Opens `paths[0]` as a DiT with any LoRAs, and says what it found. A model with a head for each
 * step sets the options of its schedule. */
df_status df_job_open_dit(df_job *job, bool refiner_optional, df_dit **out);
/* Warns if block 0's values point to the other QKV order. */
void df_job_check_qkv(const df_job *job, const df_dit *dit);
/* Binds the files that `owner` opened so again, with the QKV order of `job`. */
df_status df_job_rebind_dit(const df_job *owner, df_job *job, df_dit *out);
/* What tells its LoRAs and their scales from others. */
json_t *df_job_lora_settings(const df_job *job);
/* With several ranks, it also checks that they have one job: open the inputs first. */
df_status df_job_open_engine(df_job *job);
/* The heap that the job holds outside its engine. */
int64_t df_job_host_bytes(const df_job *job);
/* "cpu, avx2, 8 threads" */
df_text df_job_device_text(const df_job *job);
/* What decides how results round, beside the precision and the fusions. */
df_text df_job_arithmetic(const df_job *job);
/* Says what the engine chose, and allocates its memory. */
df_status df_job_allocate(df_job *job);
/* Saves `writer` as the output, marked with what it is and the version of that format. */
df_status df_job_save(df_job *job, const char *format, int version, bool show_progress);

/* Sets a field of the report, taking over `value`. */
void df_job_report(df_job *job, const char *key, json_t *value);
json_t *df_shape_json(df_shape shape);
/* The layout, QKV order, sizes and formats. */
json_t *df_dit_json(const df_dit *dit);

#endif
