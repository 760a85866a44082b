/* Latents in, a clip out. */
#include "ditfuse/tasks.h"
#include "pipeline/clip.h"
#include "pipeline/still.h"
#include "pipeline/unfinished.h"
#include "tasks/job.h"

enum { FOLDER, LATENTS }; /* among the job's paths */

static df_status take_unfinished(df_job *job, df_latents *state)
{
    DF_TRY(df_unfinished_read(&job->inputs[LATENTS], &job->arena, state, job->err));
    df_note(job->observer, DF_NOTE_WARNING,
            "%s is an unfinished run, so this clip is only its estimate after step %d of %d",
            job->paths[LATENTS], state->step, state->steps);
    df_job_report(job, "unfinished",
                  json_pack("{s:i, s:i}", "step", state->step, "steps", state->steps));
    return DF_OK;
}

static df_status read_latents(df_job *job, df_latents *out)
{
    if (!job->paths[LATENTS])
        return df_bad_input(job->err, "decode was given NULL for the latents");
    DF_TRY(df_job_open(job, LATENTS));
    DF_TRY(df_latents_read(&job->inputs[LATENTS], out, job->err));
    DF_TRY(df_latents_check_copy(&job->inputs[LATENTS], out, job->options.allow_zeros, job->err));
    if (out->window) {
        df_note(job->observer, DF_NOTE_WARNING,
                "%s is the state of an unfinished film, so this clip is only its window %d of %d",
                job->paths[LATENTS], out->window, out->windows);
        df_job_report(job, "unfinished_film",
                      json_pack("{s:i, s:i}", "window", out->window, "windows", out->windows));
    }
    return out->step < out->steps ? take_unfinished(job, out) : DF_OK;
}

static unsigned parts_for(const df_latents *latents, const df_scene *scene)
{
    return DF_WANT_VIDEO | (latents->media.audio_length ? DF_WANT_AUDIO : 0) |
           (latents->media.size.frames == 1 ? DF_WANT_STILL : 0) |
           (df_scene_is_for_image_model(scene) ? DF_WANT_IMAGE_MODEL : 0);
}

static df_status decode(df_job *job)
{
    df_pipeline *p = &job->pipeline;
    df_latents latents;
    if (df_options_requantise(&job->options))
        return df_bad_input(job->err,
                            "--precision %s requantises the DiT, which decode does not run; give "
                            "auto, f32, native or bf16",
                            df_options_word(&job->options, "precision").text);
    DF_TRY(df_clip_check_output(p, false));
    DF_TRY(read_latents(job, &latents));
    if (!latents.origin.settings)
        DF_TRY(df_options_refuse(&job->options, "embed-settings",
                                 "to latents that hold no settings", job->err));
    df_scene scene = {0};
    DF_TRY_IN(df_still_recall_scene(&latents, &scene, job->err), job->err, "%s",
              job->paths[LATENTS]);
    DF_TRY(df_models_open(&p->models, job->paths[FOLDER], parts_for(&latents, &scene),
                          &job->options, job->observer, job->err));
    DF_TRY(df_models_protect(&p->models, &job->options, p->call.output, job->err));
    DF_TRY(df_job_use_device(job));
    df_clip *clip = df_clip_new(p, &scene, df_checkpoint_heap_bytes(&job->inputs[LATENTS]));
    const df_status status = clip ? df_clip_decode(clip, &latents) : df_out_of_memory(job->err);
    df_clip_free(clip);
    return status;
}

df_status df_decode(const char *models, const char *latents, const char *output,
                    const df_options *options, const df_observer *observer, char **report,
                    df_error *err)
{
    return df_job_run(
        (df_task_call){
            DF_TASK_DECODE, {models, latents}, output, 0, true, options, observer, report, err},
        decode);
}
