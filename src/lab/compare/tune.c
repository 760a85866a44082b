/* `tune`: a plan is kept only if the whole block shows its gain. */
#include <string.h>

#include "base/file.h"
#include "ditfuse/lab.h"
#include "lab/checks.h"
#include "lab/compare/comparison.h"
#include "lab/compare/search.h"

#define MARGIN 1.01

/* A block that is off is a reason not to store the plans, and no failure of the command. */
static df_status confirm(const df_fixture *block, const df_tuning *plans, bool *out)
{
    df_job *job = block->job;
    json_t *report = json_object();
    const df_comparison comparison = {
        {"--tuned off", "--tuned on"}, plans, df_comparison_limit(job, DF_ROUNDING_TOLERANCE)};
    const df_status status = df_comparison_run(block, comparison, report);
    const char *verdict = json_string_value(json_object_get(report, "verdict"));
    *out = status == DF_OK && strcmp(verdict, "faster") == 0;
    df_job_report(job, "confirmation", report);
    if (status == DF_CHECK_FAILED)
        df_note(job->observer, DF_NOTE_WARNING, "the plans are not stored: %s",
                job->err ? job->err->message : "they change the block's result");
    return status == DF_CHECK_FAILED ? DF_OK : status;
}

/* What is stored for other shapes stays. For these, the new choice replaces it, even where that is
 * the default. */
static df_status store(const df_job *job, const df_search *search, bool confirmed)
{
    const df_device *device = job->pipeline.device;
    df_tuning all;
    df_tuning_load(device, job->observer, &all);
    df_status status = df_tuning_merge(&all, search->tuning, confirmed, job->err);
    if (status == DF_OK)
        status = df_tuning_save(&all, device, job->err);
    df_tuning_free(&all);
    return status;
}

static df_status tune_with(df_job *job, df_search *search)
{
    df_fixture block;
    char path[PATH_MAX];
    bool confirmed = false;
    job->options.tuned = 0;
    DF_TRY(df_fixture_take(job, false, &block));
    DF_TRY_IN(df_tuning_path(job->pipeline.device, path, job->err), job->err, "cannot store plans");
    DF_TRY(df_output_check(path, job->err));
    DF_TRY(df_search_plans(&block, search));
    df_job_report(job, "kernels", json_incref(search->kernels));
    df_job_report(job, "confirmation", json_null());
    if (search->chosen)
        DF_TRY(confirm(&block, search->tuning, &confirmed));
    df_job_report(job, "stored", json_boolean(confirmed));
    df_job_report(job, "file", df_json_text(path));
    return store(job, search, confirmed);
}

static df_status tune(df_job *job)
{
    df_tuning tuning = {0};
    df_search search = {DF_TUNED_ALL, MARGIN, &tuning, json_array()};
    const df_status status = tune_with(job, &search);
    json_decref(search.kernels);
    df_tuning_free(&tuning);
    return status;
}

df_status df_tune(const char *model, const df_options *options, const df_observer *observer,
                  char **report, df_error *err)
{
    return df_job_run(
        (df_task_call){DF_TASK_TUNE, {model}, NULL, 0, false, options, observer, report, err},
        tune);
}
