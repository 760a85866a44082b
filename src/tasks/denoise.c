/* A checkpoint and a request in, latents out. */
#include "base/hash.h"
#include "base/host.h"
#include "ditfuse/tasks.h"
#include "pipeline/sampling.h"

static json_t *settings(const df_job *job, const df_denoiser *d)
{
    const df_checkpoint *file = &job->inputs[1];
    df_digest request = {{0}};
    for (const df_stored *t = file->tensors; t < file->tensors + file->count; t++) {
        request = df_digest_add_text(df_digest_add_text(request, t->name), df_stored_text(t).text);
        request = df_digest_add(request, t->array.data, df_stored_bytes(t));
    }
    json_t *all = df_sampling_settings(job, d->dit, &d->sigmas);
    json_object_set_new(all, "request", json_string(df_digest_text(&request).text));
    return all;
}

static df_status sample_and_save(df_job *job, df_denoiser *d, df_request *request,
                                 df_saved_state *state)
{
    const int64_t bytes = df_sampling_state_bytes(&request->target);
    df_latents result = {0};
    DF_TRY(df_state_open(job, settings(job, d), state));
    DF_TRY(df_state_begin(state, bytes, bytes / 2));
    DF_TRY(df_sample(d, request, state, &result.media));

    /* The metadata holds nothing that depends on threads, budget or time: equal results are equal
     * files. */
    df_latents_write(&result, &job->writer);
    df_writer_metadata(&job->writer, "steps", df_format("%d", d->sigmas.steps).text);
    df_writer_metadata(&job->writer, "sampler", df_options_word(&job->options, "sampler").text);
    DF_TRY(df_job_save(job, "latents", DF_LATENTS_VERSION, false));
    df_state_remove(state);
    return DF_OK;
}

static df_status denoise(df_job *job)
{
    const double start = df_host_seconds();
    df_request *request = df_arena_new(&job->arena, df_request, 1);
    df_dit *dit = NULL;
    df_denoiser *d = NULL;
    if (!request)
        return df_out_of_memory(job->err);
    DF_TRY(df_job_open_dit(job, false, &dit));
    DF_TRY(df_job_open(job, 1));
    DF_TRY(df_request_read(&job->inputs[1], job->observer, request, job->err));
    DF_TRY(df_denoiser_new(job, dit, request, NULL, NULL, &d));
    df_job_report(job, "setup_s", json_real(df_host_seconds() - start));

    df_saved_state state = {0};
    df_status status = sample_and_save(job, d, request, &state);
    status = df_sampling_advise(&state, status);
    df_state_close(&state);
    return status;
}

df_status df_denoise(const char *model, const char *request, const char *output,
                     const df_options *options, const df_observer *observer, char **report,
                     df_error *err)
{
    return df_job_run(
        (df_call){
            DF_TASK_DENOISE, {model, request}, output, 2, true, options, observer, report, err},
        denoise);
}
