/* A checkpoint and a request in, latents out. */
#include <inttypes.h>

#include "base/hash.h"
#include "base/host.h"
#include "ditfuse/tasks.h"
#include "pipeline/recipe.h"
#include "pipeline/sampling.h"
#include "tasks/job.h"

enum { REQUEST = 1 }; /* among the job's paths */

/* With no seed of its own, a request's noise cannot be continued, and any other will do. */
static df_status read_seed(const df_job *job, df_request *request)
{
    const char *seed = df_checkpoint_metadata(&job->inputs[REQUEST], "noise_seed");
    if (job->options.sampler != DF_SAMPLER_RENOISE)
        return DF_OK;
    if (!seed)
        df_note(job->observer, DF_NOTE_INFO, "the request has no noise_seed, so renoise takes 0");
    else if (!df_read_seed(seed, &request->seed))
        return df_bad_input(job->err, "request %s: its noise_seed is no whole number below 2^64",
                            job->paths[REQUEST]);
    return DF_OK;
}

/* Options win over the request's own, and then say what is in force, as the settings must. */
static df_status take_strengths(df_job *job, df_request *request)
{
    df_options *o = &job->options;
    if (request->strengths[DF_STREAM_VIDEO] > 0 && !df_options_given(o, "cond-strength-video"))
        o->cond_strength_video = request->strengths[DF_STREAM_VIDEO];
    if (request->strengths[DF_STREAM_AUDIO] > 0 && !df_options_given(o, "cond-strength-audio"))
        o->cond_strength_audio = request->strengths[DF_STREAM_AUDIO];
    df_request_set_strengths(request, (float)o->cond_strength_video, (float)o->cond_strength_audio);
    DF_TRY_IN(df_request_check_noise(request, job->err), job->err, "request %s",
              job->paths[REQUEST]);
    return DF_OK;
}

static json_t *settings(const df_job *job, uint64_t seed)
{
    const df_checkpoint *file = &job->inputs[REQUEST];
    df_digest request = {{0}};
    for (const df_stored *t = file->tensors; t < file->tensors + file->count; t++) {
        request = df_digest_add_text(df_digest_add_text(request, t->name), df_stored_text(t).text);
        request = df_digest_add(request, t->array.data, df_stored_bytes(t));
    }
    json_t *all = df_sampling_settings(&job->pipeline, job->pipeline.models.dit);
    json_object_set_new(all, "request", df_json_digest(request));
    if (job->options.sampler == DF_SAMPLER_RENOISE)
        json_object_set_new(all, "noise_seed", json_string(df_format("%" PRIu64, seed).text));
    return all;
}

static df_status settle(df_job *job, df_saved_state *state, uint64_t seed)
{
    DF_TRY(df_state_set_settings(state, settings(job, seed)));
    DF_TRY(df_state_check(state, job->err)); /* what needs no reading of the whole model, first */
    json_t *digests = json_object();
    const df_status status =
        df_sampling_add_digests(&job->pipeline, job->pipeline.models.dit, digests);
    DF_TRY(df_state_set_sources(state, json_pack("{s:o}", DF_SOURCES_DIGESTS, digests)));
    DF_TRY(status);
    DF_TRY(df_state_check(state, job->err));
    DF_TRY(df_trace_check_resume(&job->pipeline, &state->resumed));
    df_state_announce(state);
    return DF_OK;
}

static df_status sample_and_save(df_job *job, df_sampling *sampling, df_request *request)
{
    const int64_t bytes = df_sampling_state_bytes(&request->target);
    df_saved_state *state = &sampling->state;
    df_latents result = {0};
    DF_TRY(df_state_open(&job->pipeline, state));
    if (df_pipeline_leads(&job->pipeline))
        DF_TRY(settle(job, state, request->seed));
    DF_TRY(df_state_check_room(state, bytes, bytes / 2));
    DF_TRY(df_sample(&job->pipeline, sampling, request, &result.media));

    /* The metadata holds nothing that depends on threads, budget or time: equal results are equal
     * files. */
    df_latents_write(&result, &job->writer);
    df_writer_metadata(&job->writer, "steps",
                       df_format("%d", sampling->denoiser.sigmas.steps).text);
    df_writer_metadata(&job->writer, "sampler", df_options_word(&job->options, "sampler").text);
    DF_TRY(df_job_save(job, "latents", DF_LATENTS_VERSION, false));
    df_state_remove(state);
    return DF_OK;
}

static df_status denoise(df_job *job)
{
    const double start = df_host_seconds();
    df_request *request = df_arena_new(&job->arena, df_request, 1);
    df_sampling *sampling = df_arena_new(&job->arena, df_sampling, 1);
    const df_dit *dit = NULL;
    if (!request || !sampling)
        return df_out_of_memory(job->err);
    DF_TRY(df_job_open_dit(job, false, &dit));
    DF_TRY(df_job_open(job, REQUEST));
    DF_TRY(df_request_read(&job->inputs[REQUEST], job->observer, request, job->err));
    DF_TRY(read_seed(job, request));
    DF_TRY(take_strengths(job, request));
    df_recipe_check_task(job->pipeline.models.dit, request->condition_count,
                         df_request_has_references(request), job->observer);
    DF_TRY(df_job_use_device(job));
    DF_TRY(df_sampling_plan(&job->pipeline, dit, request, sampling));
    DF_TRY(df_job_allocate_denoiser(job, &sampling->denoiser));
    df_job_report(job, "setup_s", json_real(df_host_seconds() - start));

    df_output_lock lock = {0};
    if (df_pipeline_leads(&job->pipeline))
        DF_TRY(df_output_lock_take(job->output, &lock, job->err));
    const df_status status =
        df_state_advise(&sampling->state, sample_and_save(job, sampling, request));
    df_state_close(&sampling->state);
    df_output_lock_release(&lock);
    return status;
}

df_status df_denoise(const char *model, const char *request, const char *output,
                     const df_options *options, const df_observer *observer, char **report,
                     df_error *err)
{
    return df_job_run(
        (df_task_call){
            DF_TASK_DENOISE, {model, request}, output, 2, true, options, observer, report, err},
        denoise);
}
