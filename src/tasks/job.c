#include "tasks/job.h"

#include <string.h>

#include "options/files.h"
#include "pipeline/ranks.h"
#include "pipeline/recipe.h"

static df_status check_call(const df_task_call *call)
{
    DF_TRY(df_options_check_task(call->options, call->task, call->err));
    bool missing = call->writes && !call->output;
    for (int i = 0; i < call->required_paths; i++)
        missing |= !call->paths[i];
    return missing
               ? df_bad_input(call->err, "%s was given NULL for a path", df_task_name(call->task))
               : DF_OK;
}

static void name_parts(df_job *job)
{
    df_pipeline *p = &job->pipeline;
    job->observer = &p->observer;
    job->err = p->call.err;
    job->report = p->call.report;
    job->stage = &p->stage;
    p->inputs = job->inputs;
    p->input_count = DF_JOB_PATHS;
}

typedef struct errand {
    df_job job;
    df_status (*work)(df_job *job);
} errand;

static df_status run_errand(df_pipeline *pipeline, void *user)
{
    (void)pipeline;
    errand *e = user;
    name_parts(&e->job);
    return e->work(&e->job);
}

df_status df_job_run(df_task_call call, df_status (*work)(df_job *job))
{
    DF_TRY(check_call(&call));
    errand e = {
        {call.options ? *call.options : df_options_default(call.task), .output = call.output},
        work};
    df_job *job = &e.job;
    memcpy(job->paths, call.paths, sizeof job->paths);
    df_pipeline_init(&job->pipeline);
    const df_status status = df_pipeline_call(
        &job->pipeline, (df_call){&job->options, call.output, call.observer, call.err}, call.report,
        run_errand, &e);
    df_job_close(job);
    return status;
}

df_status df_job_enter(df_job *job, const df_observer *observer, json_t *report, df_error *err)
{
    df_pipeline_init(&job->pipeline);
    const df_status status =
        df_pipeline_enter(&job->pipeline, (df_call){&job->options, NULL, observer, err, report});
    name_parts(job);
    return status;
}

void df_job_close(df_job *job)
{
    if (job->pipeline.call.options)
        df_pipeline_leave(&job->pipeline);
    df_pipeline_finish(&job->pipeline);
    df_writer_free(&job->writer);
    for (int i = 0; i < DF_JOB_PATHS; i++)
        df_checkpoint_close(&job->inputs[i]);
    df_arena_free(&job->arena);
}

df_status df_job_protect(const df_job *job, const char *input)
{
    return df_options_protect(&job->options, job->pipeline.call.output, input, job->err);
}

df_status df_job_open(df_job *job, int index)
{
    df_checkpoint *input = &job->inputs[index];
    DF_TRY(df_checkpoint_open_needed(job->paths[index], df_text_encoder_needs, job->observer, input,
                                     job->err));
    return df_options_protect_checkpoint(&job->options, job->pipeline.call.output, input, job->err);
}

df_status df_job_open_dit(df_job *job, bool refiner_optional, const df_dit **out)
{
    df_models *models = &job->pipeline.models;
    DF_TRY(df_models_open_dit(models, job->paths[0], &job->options, refiner_optional, job->observer,
                              job->err));
    DF_TRY(df_opened_dit_protect(models->dit, &job->options, job->pipeline.call.output, job->err));
    DF_TRY(df_recipe_follow(models->dit, &job->options, job->observer, job->report, job->err));
    df_opened_dit_report(models->dit, job->report);
    *out = &models->dit->dit;
    return DF_OK;
}

static void count_held_bytes(df_job *job)
{
    int64_t bytes = job->arena.bytes + job->promised_bytes;
    for (int i = 0; i < DF_JOB_PATHS; i++)
        bytes += df_checkpoint_heap_bytes(&job->inputs[i]);
    job->stage->context.held_bytes = df_pipeline_context(&job->pipeline, bytes).held_bytes;
}

df_status df_job_use_device(df_job *job)
{
    DF_TRY(df_pipeline_use_device(&job->pipeline, &job->inputs[1]));
    count_held_bytes(job);
    return DF_OK;
}

df_status df_job_fit(df_job *job)
{
    count_held_bytes(job);
    return df_stage_fit(job->stage);
}

df_status df_job_allocate_denoiser(df_job *job, const df_denoiser *denoiser)
{
    df_pipeline *p = &job->pipeline;
    DF_TRY(df_ranks_report(p, denoiser->load));
    if (p->team)
        DF_TRY(df_report_show_plan(p));
    return df_pipeline_allocate_denoiser(p, denoiser);
}

df_status df_job_check_before_saving(const df_job *job)
{
    DF_TRY(df_pipeline_check_files(&job->pipeline));
    return df_options_spare(&job->options, job->output, true, job->err) == DF_OK ? DF_OK
                                                                                 : DF_FAILED;
}

df_status df_job_save(df_job *job, const char *format, int version, bool show_progress)
{
    if (!df_pipeline_leads(&job->pipeline))
        return DF_OK;
    DF_TRY(df_job_check_before_saving(job));
    df_writer_metadata(&job->writer, "ditfuse.format", format);
    df_writer_metadata(&job->writer, "ditfuse.format_version", df_format("%d", version).text);
    df_job_report(job, "output", df_json_text(job->output));
    return df_writer_save_as(&job->writer, job->output, show_progress ? job->observer : NULL,
                             job->err);
}

void df_job_report(df_job *job, const char *key, json_t *value)
{
    df_json_set(job->report, key, value);
}
