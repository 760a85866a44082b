/* A prompt in, a clip out. */
#include "ditfuse/tasks.h"
#include "pipeline/clip.h"
#include "tasks/batch.h"
#include "tasks/from.h"

static df_status run(df_job *job)
{
    return df_options_make_batch(&job->options)
               ? df_batch_run(job)
               : df_clip_make(&job->pipeline, job->paths[0], job->paths[1], (df_sink){0});
}

static df_status generate(const char *models, const char *prompt, const char *output,
                          const df_options *options, const df_observer *observer, char **report,
                          df_error *err)
{
    return df_job_run(
        (df_task_call){
            DF_TASK_GENERATE, {models, prompt}, output, 0, false, options, observer, report, err},
        run);
}

df_status df_generate(const char *models, const char *prompt, const char *output,
                      const df_options *options, const df_observer *observer, char **report,
                      df_error *err)
{
    if (!options || !options->from)
        return generate(models, prompt, output, options, observer, report, err);
    df_remake remake;
    df_status status = df_remake_open(options, prompt, &remake, err);
    if (status == DF_OK)
        status = generate(models, remake.prompt, output, &remake.options, observer, report, err);
    df_remake_close(&remake);
    return status;
}
