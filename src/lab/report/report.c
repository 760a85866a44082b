/* A JSON report in, Markdown or HTML out. */
#include <string.h>
#include <strings.h>

#include "base/buffer.h"
#include "base/c_locale.h"
#include "ditfuse/lab.h"
#include "lab/report/sections.h"
#include "tasks/job.h"

static void add_phrase(df_text *line, const char *before, const json_t *value, const char *after)
{
    if (json_is_string(value) || json_is_number(value))
        *line = df_format("%.380s%s%s%.80s%s", line->text, line->text[0] ? " · " : "", before,
                          df_field_text("", value).text, after);
}

static df_text subtitle(const json_t *report)
{
    const json_t *environment = json_object_get(report, "environment"),
                 *options = json_object_get(environment, "options"),
                 *shape = json_object_get(report, "hidden_shape"),
                 *threads = json_object_get(environment, "threads");
    const size_t rank = json_array_size(shape);
    df_text line = {""};
    add_phrase(&line, "block ", json_object_get(report, "block_index"), "");
    add_phrase(&line, "", json_array_get(shape, rank - 2), " rows");
    add_phrase(&line, "width ", json_array_get(shape, rank - 1), "");
    if (json_is_true(json_object_get(json_object_get(report, "model"), "synthetic")))
        line = df_format("%.380s%srandom weights", line.text, line.text[0] ? " · " : "");
    add_phrase(&line, "", json_object_get(report, "attention"), " attention");
    add_phrase(&line, "fusion ", json_object_get(options, "fusion"), "");
    add_phrase(&line, "", json_object_get(environment, "device_name"), "");
    add_phrase(&line, "", json_object_get(environment, "instruction_set"), "");
    if (json_integer_value(threads) > 1)
        add_phrase(&line, "", threads, " threads");
    return line;
}

/* The name of the total if `timings` are a block's or a step's stages; else NULL. */
static const char *total_of(const json_t *report, const char *command)
{
    const json_t *timings = json_object_get(report, "timings");
    if (!timings)
        return NULL;
    if (strcmp(command, df_task_name(DF_TASK_PROFILE_STEP)) == 0)
        return "step_total";
    return strcmp(command, df_task_name(DF_TASK_PROFILE_BLOCK)) == 0 ? "block_total" : NULL;
}

static void show_verdict(df_page *page, const json_t *report)
{
    const json_t *error = json_object_get(report, "error");
    const df_card cards[] = {
        {"B against A", df_field_text("", json_object_get(report, "verdict"))},
        {"speed-up", df_field_text("speedup", json_object_get(report, "speedup"))},
        {"95% interval", df_field_text("speedup", json_object_get(report, "speedup_ci95"))},
        {"relative L2 error", df_field_text("", json_object_get(error, "rel_l2"))},
    };
    df_page_cards(page, cards, DF_COUNT(cards));
}

/* Markdown is read from the top, so it starts with the settings; a page starts with its plots. */
static df_status show(df_job *job, json_t *report, df_page *page)
{
    static const char settings[] = "Workload and settings";
    const char *command = json_string_value(json_object_get(report, "command"));
    if (!command || !json_object_get(report, "format"))
        command = json_object_get(report, "speedup")   ? "compare"
                  : json_object_get(report, "timings") ? df_task_name(DF_TASK_PROFILE_BLOCK)
                                                       : "report";
    const char *total = total_of(report, command);
    const bool failed = df_mark_failures(report);
    df_page_begin(page, df_format("%sditfuse %s", failed ? "FAILED: " : "", command).text,
                  subtitle(report).text);
    if (!failed && !total)
        show_verdict(page, report);
    df_show_verdicts(page, report, command, true);
    df_show_verdicts(page, report, command, false);
    if (!page->html)
        df_show_settings(page, settings, report);
    if (total)
        DF_TRY(df_show_stages(page, report, total, &job->arena, job->err));
    DF_TRY(df_show_ratios(page, report, &job->arena, job->err));
    if (page->html)
        df_show_settings(page, settings, report);
    df_show_details(page, report, total ? "timings" : NULL);
    df_page_end(page, job->paths[0]);
    return DF_OK;
}

/* The caller's locale could put commas into the plots' coordinates. */
static df_status print(df_job *job, json_t *report, bool html, df_buffer *out)
{
    df_c_locale locale;
    if (!df_c_locale_enter(&locale))
        return df_out_of_memory(job->err);
    df_status status = df_buffer_open(out, job->err);
    if (status == DF_OK)
        status = df_buffer_finish(out, show(job, report, &(df_page){out->stream, html}), job->err);
    df_c_locale_leave(&locale);
    return status;
}

static df_status write_report(df_job *job)
{
    const char *dot = strrchr(job->output, '.'), *ending = dot ? dot : "";
    const bool html = strcasecmp(ending, ".html") == 0 || strcasecmp(ending, ".htm") == 0;
    if (!html && strcasecmp(ending, ".md") != 0 && strcasecmp(ending, ".markdown") != 0)
        return df_bad_input(job->err, "the output %s must end in .md or .html", job->output);
    DF_TRY(df_job_protect(job, job->paths[0]));

    json_t *report = NULL;
    df_buffer text = {0};
    df_status status = df_report_read(job->paths[0], &report, job->err);
    if (status == DF_OK)
        status = print(job, report, html, &text);
    if (status == DF_OK)
        status = df_buffer_save(&text, job->output, job->err);
    df_job_report(job, "output", df_json_text(job->output));
    df_buffer_free(&text);
    json_decref(report);
    return status;
}

df_status df_report(const char *input, const char *output, const df_options *options,
                    const df_observer *observer, char **report, df_error *err)
{
    return df_job_run(
        (df_task_call){DF_TASK_REPORT, {input}, output, 1, true, options, observer, report, err},
        write_report);
}
