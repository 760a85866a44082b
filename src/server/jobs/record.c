#include "server/jobs/record.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#define FORMAT "ditfuse-job"
#define VERSION 1
#define MOST_WARNINGS 16
#define LEAST_STAGE_SECONDS 1e-3 /* so that a plan of no time still has shares */

static bool set_number_option(json_t *record, const char *name, int64_t value)
{
    return json_object_set_new(json_object_get(record, "options"), name,
                               json_sprintf("%" PRId64, value)) == 0;
}

static int64_t number_option(const json_t *record, const char *name)
{
    return strtoll(server_text_at(json_object_get(record, "options"), name), NULL, 10);
}

json_t *server_record_new(const server_order *order)
{
    json_t *record =
        json_pack("{s:s, s:i, s:s, s:O, s:{}, s:[], s:[]}", "format", FORMAT, "format_version",
                  VERSION, "status", "queued", "prompt", order->fields.at[SERVER_PROMPT].value,
                  "options", "inputs", "warnings");
    for (int i = 0; i < order->inputs.count; i++)
        if (json_array_append_new(json_object_get(record, "inputs"),
                                  json_pack("{s:s}", "field", order->inputs.each[i].name)) != 0) {
            json_decref(record);
            return NULL;
        }
    return record;
}

bool server_record_take_order(json_t *record, const server_order *order)
{
    for (size_t i = 0; i < SERVER_COUNT(order->warnings); i++)
        if (order->warnings[i])
            server_record_warn(record, order->warnings[i]);
    uint32_t seed; /* the noise depends on no more bits than these */
    bool is_whole = getrandom(&seed, sizeof seed, 0) == sizeof seed &&
                    set_number_option(record, "seed", seed) &&
                    json_object_update(json_object_get(record, "options"), order->options) == 0;
    for (int i = 0; i < order->inputs.count && is_whole; i++)
        is_whole = json_object_set_new(json_array_get(json_object_get(record, "inputs"), (size_t)i),
                                       "option", json_string(order->inputs.each[i].option)) == 0;
    return is_whole;
}

/* Without what the record has already, and what only rounds. */
static json_t *deciding_settings(const json_t *report)
{
    static const char *const others[] = {"prompt", "notes", "arithmetic", "tuned_plans"};
    json_t *settings = json_copy(json_object_get(report, "settings"));
    for (size_t i = 0; i < SERVER_COUNT(others); i++)
        json_object_del(settings, others[i]);
    return settings;
}

bool server_record_take_plan(json_t *record, const json_t *report)
{
    static const char *const sides[] = {"width", "height", "frames"};
    const json_t *plan = json_object_get(report, "plan"), *stages = json_object_get(plan, "stages");
    json_t *seconds = json_object();
    bool is_whole =
        json_object_set_new(record, "stage_s", seconds) == 0 &&
        json_object_set_new(record, "settings", deciding_settings(report)) == 0 &&
        json_object_set(record, "estimated_s", json_object_get(plan, "estimated_s")) == 0;
    for (size_t i = 0; i < json_array_size(stages) && is_whole; i++) {
        const json_t *stage = json_array_get(stages, i);
        is_whole = json_object_set(seconds, server_text_at(stage, "name"),
                                   json_object_get(stage, "estimated_s")) == 0;
    }
    for (size_t i = 0; i < SERVER_COUNT(sides) && is_whole; i++)
        is_whole = set_number_option(record, sides[i], server_record_integer(report, sides[i]));
    return is_whole;
}

bool server_record_differs(const json_t *record, const json_t *report, char *names, size_t room)
{
    json_t *then = json_object_get(record, "settings"), *now = deciding_settings(report);
    json_t *both = json_copy(then), *unused;
    const char *key;
    names[0] = '\0';
    json_object_update(both, now);
    json_object_foreach(both, key, unused)
    {
        const size_t used = strlen(names);
        if (!json_equal(json_object_get(then, key), json_object_get(now, key)))
            snprintf(names + used, room - used, "%s%s", used ? ", " : "", key);
    }
    json_decref(both);
    json_decref(now);
    return names[0];
}

void server_record_finish(json_t *record, const char *code, const char *message)
{
    json_object_set_new(record, "status", json_string(code ? "failed" : "completed"));
    json_object_set_new(record, "completed_at", json_integer(time(NULL)));
    if (code)
        json_object_set_new(
            record, "error",
            json_pack("{s:s, s:o}", "code", code, "message", server_json_text(message)));
}

void server_record_warn(json_t *record, const char *warning)
{
    json_t *warnings = json_object_get(record, "warnings"), *text = server_json_text(warning);
    bool is_new = json_array_size(warnings) < MOST_WARNINGS;
    for (size_t i = 0; i < json_array_size(warnings); i++)
        is_new &= !json_equal(json_array_get(warnings, i), text);
    if (is_new)
        json_array_append(warnings, text);
    json_decref(text);
}

bool server_record_has_status(const json_t *record, const char *status)
{
    return strcmp(server_text_at(record, "status"), status) == 0;
}

bool server_record_is_finished(const json_t *record)
{
    return server_record_has_status(record, "completed") ||
           server_record_has_status(record, "failed");
}

const char *server_record_fault(const json_t *record)
{
    if (strcmp(server_text_at(record, "format"), FORMAT) == 0 &&
        server_record_integer(record, "format_version") > VERSION)
        return "is from a later version of ditfuse";
    const bool is_whole =
        json_unpack_ex((json_t *)record, NULL, JSON_VALIDATE_ONLY,
                       "{s:s, s:i, s:I, s:I, s:s, s:{s:s, s:s, s:s, s:s}, s:[], s:[], s:{}, s:{}}",
                       "format", "format_version", "sequence", "created_at", "prompt", "options",
                       "seed", "width", "height", "frames", "inputs", "warnings", "stage_s",
                       "settings") == 0;
    return is_whole &&
                   (server_record_has_status(record, "queued") || server_record_is_finished(record))
               ? NULL
               : "is damaged";
}

int64_t server_record_integer(const json_t *record, const char *key)
{
    return json_integer_value(json_object_get(record, key));
}

int64_t server_record_pixels(const json_t *record)
{
    return number_option(record, "width") * number_option(record, "height") *
           number_option(record, "frames");
}

double server_record_progress(const json_t *record, const char *stage, double fraction)
{
    const bool encodes_input =
        strncmp(stage, "encoding ", 9) == 0 && strcmp(stage, "encoding text") != 0;
    double total = 0, done = 0;
    const char *name;
    json_t *seconds;
    json_object_foreach(json_object_get(record, "stage_s"), name, seconds)
    {
        const double share = json_number_value(seconds) + LEAST_STAGE_SECONDS;
        if (strcmp(name, encodes_input ? "encoding inputs" : stage) == 0)
            done = total + share * fraction;
        total += share;
    }
    return done > 0 ? done / total : 0;
}

/* The true length, without trailing zeros. */
static json_t *seconds_text(int64_t frames)
{
    char text[32];
    size_t length = (size_t)snprintf(text, sizeof text, "%.6f", (double)frames / DF_FRAME_RATE);
    while (text[length - 1] == '0')
        length--;
    return json_stringn(text, length - (text[length - 1] == '.'));
}

/* An answer outlives the queue's lock, so it shares nothing with the record. */
static json_t *copy_of(const json_t *record, const char *key)
{
    return json_deep_copy(json_object_get(record, key));
}

static const char *task_of(const json_t *record)
{
    const char *option =
        server_text_at(json_array_get(json_object_get(record, "inputs"), 0), "option");
    return !option[0] ? "t2va" : strncmp(option, "ref-", 4) == 0 ? "ref2va" : "fl2va";
}

json_t *server_record_plan(const json_t *record)
{
    const int64_t frames = number_option(record, "frames");
    return json_pack("{s:s, s:s, s:s, s:o, s:o, s:I, s:f, s:o}", "object", "video.plan", "task",
                     task_of(record), "model", SERVER_MODEL, "size",
                     json_sprintf("%" PRId64 "x%" PRId64, number_option(record, "width"),
                                  number_option(record, "height")),
                     "seconds", seconds_text(frames), "frames", (json_int_t)frames,
                     "estimated_seconds", json_number_value(json_object_get(record, "estimated_s")),
                     "warnings", copy_of(record, "warnings"));
}

static json_t *count_or_null(int count)
{
    return count ? json_integer(count) : json_null();
}

json_t *server_record_video(const json_t *record, const server_id *id,
                            const server_activity *activity)
{
    const server_activity *now = activity ? activity : &(server_activity){""};
    const double progress =
        activity ? now->progress : json_number_value(json_object_get(record, "progress"));
    json_t *video =
        json_pack("{s:s, s:s, s:s, s:i, s:I, s:o?, s:n, s:n, s:o?, s:o, s:I, s:s?, s:o, s:o, s:i}",
                  "id", id->text, "object", "video", "status",
                  activity ? "in_progress" : server_text_at(record, "status"), "progress",
                  server_record_has_status(record, "completed") ? 100 : (int)(99 * progress),
                  "created_at", (json_int_t)server_record_integer(record, "created_at"),
                  "completed_at", copy_of(record, "completed_at"), "expires_at",
                  "remixed_from_video_id", "error", copy_of(record, "error"), "prompt",
                  copy_of(record, "prompt"), "seed", (json_int_t)number_option(record, "seed"),
                  "stage", now->stage[0] ? now->stage : NULL, "step", count_or_null(now->step),
                  "steps", count_or_null(now->steps), "previews", now->previews);
    if (json_object_update_missing_new(video, server_record_plan(record)) == 0)
        return video;
    json_decref(video);
    return NULL;
}
