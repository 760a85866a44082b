/* Latents in, a clip out. */
#include "ditfuse/tasks.h"
#include "media/clip_writer.h"
#include "pipeline/plan/plan.h"

static df_status read_latents(df_clip *p, df_latents *out)
{
    df_job *job = p->job;
    DF_TRY(df_job_open(job, DF_INPUT_LATENTS));
    DF_TRY(df_latents_read(&job->inputs[DF_INPUT_LATENTS], out, job->err));
    if (out->step < out->steps)
        return df_bad_input(job->err,
                            "%s is a run that stopped after step %d of %d; finish it with --resume",
                            job->paths[DF_INPUT_LATENTS], out->step, out->steps);
    const df_latent_size size = out->media.size;
    p->request.target = p->result = out->media;
    p->settings = out->settings;
    p->scene.width = size.width * DF_PIXELS_PER_LATENT;
    p->scene.height = size.height * DF_PIXELS_PER_LATENT;
    p->scene.frames = size.frames == 1 ? 1 : size.frames / 5 * 17 + 5;
    return DF_OK;
}

static df_status decode(df_job *job)
{
    df_clip *p = df_arena_new(&job->arena, df_clip, 1);
    df_latents latents;
    if (!p)
        return df_out_of_memory(job->err);
    p->job = job;
    p->folder = job->paths[0];
    p->first_stage = DF_STAGE_AUDIO;
    if (!job->paths[DF_INPUT_LATENTS])
        return df_bad_input(job->err, "decode was given NULL for the latents");
    if (df_job_leads(job))
        DF_TRY(df_clip_file_check(job->output, job->err));
    DF_TRY(read_latents(p, &latents));
    DF_TRY(df_clip_open(p, DF_WANT_VIDEO | (latents.media.audio_length ? DF_WANT_AUDIO : 0)));
    DF_TRY(df_job_open_engine(job));
    DF_TRY(df_plan_fit(p));
    DF_TRY(df_plan_announce(p));
    if (job->options.dry_run)
        return DF_OK;

    DF_TRY(df_clip_allocate(p));
    DF_TRY(df_clip_run(p, DF_STAGE_AUDIO, DF_STAGE_COUNT));
    df_plan_report_outcome(p);
    return DF_OK;
}

df_status df_decode(const char *models, const char *latents, const char *output,
                    const df_options *options, const df_observer *observer, char **report,
                    df_error *err)
{
    return df_job_run(
        (df_call){
            DF_TASK_DECODE, {models, latents}, output, 0, true, options, observer, report, err},
        decode);
}
