/* Reading a report that ditfuse, or a script with the same fields, has written. */
#include <string.h>

#include "lab/report/sections.h"
#include "lab/timing.h"
#include "tasks/job.h"

#define MOST_SECONDS 1e9
#define MOST_DEPTH 12
#define MOST_STAGES 4096

bool df_is_timing(const json_t *value)
{
    return json_is_number(json_object_get(value, "p50_s"));
}

static df_text member_place(const char *place, const char *key)
{
    df_text text = df_format("%.300s%s%.100s", place, place[0] ? "." : "", key);
    for (char *c = text.text; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
    return text;
}

static bool is_time(const char *key)
{
    return df_ends_with(key, "_s") && !df_ends_with(key, "_per_s");
}

static df_status check_time(const json_t *value, const char *place, df_error *err)
{
    const double seconds = json_number_value(value);
    if (!json_is_number(value))
        return df_bad_input(err, "%s is %s, but should be a number of seconds", place,
                            json_is_string(value) ? "in quotes" : "not a number");
    if (seconds < 0)
        return df_bad_input(err, "%s is %g, but a time cannot be negative", place, seconds);
    if (seconds > MOST_SECONDS)
        return df_bad_input(err, "%s is %g, too much for a time in seconds", place, seconds);
    return DF_OK;
}

/* A null is a time that was not taken, except among samples. */
static df_status check_times(json_t *value, bool timed, const char *place, int depth, df_error *err)
{
    if (depth > MOST_DEPTH)
        return df_bad_input(err, "%s is nested too deeply for a report", place);
    if (timed && !json_is_array(value))
        return check_time(value, place, err);
    for (size_t i = 0; i < json_array_size(value); i++)
        DF_TRY(check_times(json_array_get(value, i), timed, df_format("%.400s[%zu]", place, i).text,
                           depth + 1, err));
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member)
    {
        DF_TRY(check_times(member, is_time(key) && !json_is_null(member) && !json_is_object(member),
                           member_place(place, key).text, depth + 1, err));
    }
    return DF_OK;
}

/* Works out from the samples whatever statistics are missing. */
static df_status complete_timing(json_t *timing, const char *place, df_error *err)
{
    const json_t *list = json_object_get(timing, "samples_s");
    const size_t count = json_array_size(list);
    double samples[DF_MAX_SAMPLES] = {0};
    for (size_t i = 0; i < count && i < DF_MAX_SAMPLES; i++)
        samples[i] = json_number_value(json_array_get(list, i));
    if (count ? count <= DF_MAX_SAMPLES : json_is_true(json_object_get(timing, "view"))) {
        json_t *statistics = df_timing_json(samples, count ? (int)count : 1);
        json_object_update_missing(timing, statistics);
        json_decref(statistics);
    }
    if (!df_is_timing(timing))
        return df_bad_input(
            err, "%s has no p50_s; a timing is {mean_s, p50_s, p95_s, min_s, samples_s}", place);
    return DF_OK;
}

static df_status check_timings(json_t *timings, df_error *err)
{
    if (!json_is_object(timings))
        return df_bad_input(err, "timings should be an object with a timing for each stage");
    if (json_object_size(timings) == 0)
        return df_bad_input(err, "timings is empty, so there is nothing to report; profile again");
    if (json_object_size(timings) > MOST_STAGES)
        return df_bad_input(err, "timings has %zu stages, and a report shows at most %d",
                            json_object_size(timings), MOST_STAGES);
    const char *name;
    json_t *timing;
    json_object_foreach(timings, name, timing)
    {
        DF_TRY(complete_timing(timing, member_place("timings", name).text, err));
    }
    return DF_OK;
}

static df_status check_report(json_t *report, df_error *err)
{
    const char *format = json_string_value(json_object_get(report, "format")),
               *command = json_string_value(json_object_get(report, "command"));
    const bool ours = format && strcmp(format, "ditfuse-report") == 0;
    const double version = df_figure_at(report, "format_version");
    json_t *timings = json_object_get(report, "timings");
    if (ours && version > DF_REPORT_VERSION)
        return df_bad_input(err,
                            "has format version %g, but this ditfuse reads up to %d; update it",
                            version, DF_REPORT_VERSION);
    const bool needs_timings =
        ours ? command && (strcmp(command, df_task_name(DF_TASK_PROFILE_BLOCK)) == 0 ||
                           strcmp(command, df_task_name(DF_TASK_PROFILE_STEP)) == 0)
             : !json_object_get(report, "speedup") &&
                   !json_is_array(json_object_get(report, "rows"));
    if (needs_timings && !timings)
        return df_bad_input(err, "has no `timings`; pass a file that profile, compare or tune "
                                 "wrote with --json");
    DF_TRY(check_times(report, false, "", 0, err));
    return timings ? check_timings(timings, err) : DF_OK;
}

df_status df_report_read(const char *path, json_t **out, df_error *err)
{
    json_t *report = NULL;
    DF_TRY(df_json_load(path, &report, err));
    const df_status status = check_report(report, err);
    if (status == DF_OK) {
        *out = report;
        return DF_OK;
    }
    json_decref(report);
    df_error_prefix(err, "%s", path);
    return status;
}
