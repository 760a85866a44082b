/* `compare`: one comparison, or the standard set. */
#include <math.h>
#include <string.h>

#include "ditfuse/lab.h"
#include "lab/checks.h"
#include "lab/compare/comparison.h"
#include "lab/compare/search.h"

#define QK_ROPE "attn_qk_rms_rope"

static const char *stage_of(const df_options *o)
{
    if (o->task == DF_TASK_COMPARE_ATTENTION)
        return df_tuned_stage_name(DF_TUNED_ATTENTION);
    if (o->task == DF_TASK_COMPARE_LINEAR)
        return df_tuned_stage_name(o->linear);
    return o->task == DF_TASK_COMPARE_QK_ROPE ? QK_ROPE : NULL;
}

/* Before the weights are made or read. */
static df_status check_side(const df_job *job, const char *words)
{
    df_options options;
    df_loaded_plugin plugin = {0};
    df_status status = df_side_options(&job->options, words, &options, job->err);
    if (status == DF_OK && options.kernel_plugin)
        status = df_plugin_open(options.kernel_plugin, &plugin, job->err);
    df_plugin_close(&plugin);
    df_arena_free(&options.strings);
    return status;
}

static df_status compare(df_job *job)
{
    const df_options *o = &job->options;
    const char *stage = stage_of(o);
    df_comparison comparison = {.limit = df_comparison_limit(job, INFINITY)};
    for (int i = 0; i < 2; i++) {
        comparison.words[i] = o->sides[i] ? o->sides[i] : "";
        DF_TRY_IN(check_side(job, comparison.words[i]), job->err, "in --%c", 'a' + i);
    }
    df_fixture whole, part;
    df_job_report(job, "subject", json_string(strchr(df_task_name(o->task), ' ') + 1));
    if (stage)
        df_job_report(job, "stage", json_string(stage));
    DF_TRY(df_fixture_take(job, o->task == DF_TASK_COMPARE_STEP, &whole));
    if (stage)
        DF_TRY(df_fixture_for_stage(&whole, stage, &part));
    return df_comparison_run(stage ? &part : &whole, comparison, job->report);
}

/* Generated kernels are off throughout, so that the control runs primitives. */
#define PRIMITIVES "--fusion on,-regions,-qk_rope"
#define FUSED "--fusion on,-regions"

static const struct finalist {
    const char *name, *a, *b;
    bool whole_block, tuned;
} finalists[] = {
    {"fused Q/K, token-major", PRIMITIVES " --qk-layout token", FUSED " --qk-layout token"},
    {"fused Q/K, head-major", PRIMITIVES " --qk-layout head", FUSED " --qk-layout head"},
    {"tuned fc2", PRIMITIVES, PRIMITIVES " --tuned fc2", true, true},
    {"fused Q/K", PRIMITIVES, FUSED, true},
    {"tuned fc2 and fused Q/K", PRIMITIVES, FUSED " --tuned fc2", true, true},
};

/* A check that fails ends nothing, and the first such is the task's result. */
static df_status run_finalists(df_job *job, df_search *search, json_t *list)
{
    df_fixture block, rope;
    df_error failure = {""};
    df_status result = DF_OK;
    DF_TRY(df_fixture_take(job, false, &block));
    DF_TRY(df_fixture_for_stage(&block, QK_ROPE, &rope));
    DF_TRY(df_search_plans(&block, search));
    for (const struct finalist *f = finalists; f < finalists + DF_COUNT(finalists); f++) {
        json_t *entry = json_pack("{s:s, s:s}", "name", f->name, "subject",
                                  f->whole_block ? "block" : "qk-rope");
        if (json_array_append_new(list, entry) != 0)
            return df_out_of_memory(job->err);
        if (f->tuned && !search->chosen) {
            json_object_set_new(entry, "skipped",
                                json_string("fc2 has no other plan at this size"));
            continue;
        }
        df_note(job->observer, DF_NOTE_INFO, "%s: %s", f->whole_block ? "block" : "qk-rope",
                f->name);
        const df_comparison c = {{f->a, f->b}, search->tuning, df_comparison_limit(job, INFINITY)};
        const df_status status = df_comparison_run(f->whole_block ? &block : &rope, c, entry);
        if (status != DF_CHECK_FAILED)
            DF_TRY_IN(status, job->err, "%s", f->name);
        else if (result == DF_OK)
            df_error_set(&failure, "%s: %s", f->name,
                         json_string_value(json_object_get(entry, "failure")));
        result = result == DF_OK ? status : result;
    }
    df_check_record(job->report, result == DF_OK ? NULL : failure.message);
    if (result != DF_OK)
        df_error_set(job->err, "%s", failure.message);
    return result;
}

static df_status compare_finalists(df_job *job)
{
    DF_TRY(df_options_refuse(&job->options, "fusion qk-layout",
                             "to compare finalists, which sets it", job->err));
    job->options.tuned = 0;
    df_tuning tuning = {0};
    df_search search = {1u << DF_TUNED_FC2, 0, &tuning, json_array()};
    json_t *list = json_array();
    const df_status status = run_finalists(job, &search, list);
    df_job_report(job, "kernels", search.kernels);
    df_job_report(job, "comparisons", list);
    df_tuning_free(&tuning);
    return status;
}

df_status df_compare(df_task task, const char *model, const df_options *options,
                     const df_observer *observer, char **report, df_error *err)
{
    if (task < DF_TASK_COMPARE_BLOCK || task > DF_TASK_COMPARE_FINALISTS)
        return df_bad_input(err, "df_compare needs one of the tasks DF_TASK_COMPARE_...");
    return df_job_run((df_task_call){task, {model}, NULL, 0, false, options, observer, report, err},
                      task == DF_TASK_COMPARE_FINALISTS ? compare_finalists : compare);
}
