/* The one worker, which takes the jobs in order. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "server/jobs/jobs.h"

#define IDLE_SECONDS 0.1 /* between looks at whether the server is to stop */
/* A record's `starts` counts those since the job last got further than before, and not those that
 * were stopped in good order. */
#define MOST_STARTS 4
#define LONGEST_PAUSE_SECONDS 30

typedef struct work {
    server_jobs *jobs;
    server_id id;
    json_t *record;
    server_activity activity;
} work;

static void save_with_starts(work *w, int64_t starts)
{
    json_object_set_new(w->record, "starts", json_integer(starts));
    server_queue_update(w->jobs->queue, &w->id, w->record);
}

static bool goes_on(work *w)
{
    return server_queue_show(w->jobs->queue, &w->activity) && !w->jobs->settings->is_stopping();
}

static bool on_progress(void *user, const df_progress *p)
{
    work *w = user;
    server_activity *a = &w->activity;
    const double fraction =
        p->windows && p->steps ? (p->window - 1 + p->fraction) / p->windows : p->fraction;
    const double progress = server_record_progress(w->record, p->stage, fraction);
    const bool is_new_step = p->steps && p->step != a->step;
    snprintf(a->stage, sizeof a->stage, "%s", p->stage);
    a->step = p->step;
    a->steps = p->steps;
    a->progress = fmax(a->progress, progress);
    if (is_new_step && progress > json_number_value(json_object_get(w->record, "progress"))) {
        json_object_set_new(w->record, "progress", json_real(progress));
        save_with_starts(w, 1);
    }
    return goes_on(w);
}

static void on_note(void *user, df_note_level level, const char *text)
{
    work *w = user;
    const bool is_warning = level == DF_NOTE_WARNING;
    server_note(w->jobs->settings, is_warning ? level : DF_NOTE_DETAIL, "%s: %s", w->id.text, text);
    if (is_warning)
        server_record_warn(w->record,
                           server_engine_explain(&w->jobs->engine, &w->id, w->record, text).text);
}

static bool on_preview(void *user, const df_preview *preview)
{
    work *w = user;
    w->activity.previews += server_previews_keep(&w->jobs->previews, &w->id, preview->pictures);
    return goes_on(w);
}

static df_status make(work *w, bool anew, df_error *err)
{
    *err = (df_error){""};
    return server_engine_make(&w->jobs->engine, &w->id, w->record, anew,
                              &(df_observer){w, on_progress, on_note},
                              (df_preview_callback){on_preview, w}, err);
}

static void finish(work *w, const char *code, const char *message)
{
    server_record_finish(
        w->record, code,
        code ? server_engine_explain(&w->jobs->engine, &w->id, w->record, message).text : NULL);
    server_queue_update(w->jobs->queue, &w->id, w->record);
    if (code)
        server_note(w->jobs->settings, DF_NOTE_WARNING, "%s: failed: %s", w->id.text, message);
    else
        server_note(w->jobs->settings, DF_NOTE_INFO, "%s: completed", w->id.text);
}

/* The code of a failure that may pass by itself; else NULL. */
static const char *shortage_in(const df_error *err)
{
    if (err->out_of_memory)
        return "out_of_memory";
    const bool is_full = strstr(err->message, strerror(ENOSPC)) ||
                         strstr(err->message, strerror(EDQUOT)) ||
                         strstr(err->message, "the disk of ");
    return is_full ? "disk_full" : NULL;
}

/* The library advises these flags for a state or a clip that is damaged, or is from the settings
 * before --changed-jobs remake. */
static df_status make_or_remake(work *w, df_error *err)
{
    const df_status status = make(w, false, err);
    if (status != DF_BAD_INPUT ||
        !(strstr(err->message, "--restart discards") || strstr(err->message, "--overwrite")))
        return status;
    server_note(w->jobs->settings, DF_NOTE_WARNING, "%s: starts anew, since: %s", w->id.text,
                err->message);
    return make(w, true, err);
}

/* False if the job is deleted or the server is to stop meanwhile. */
static bool pause_for(work *w, int64_t seconds, const df_error *cause)
{
    char text[sizeof cause->message + 32];
    snprintf(text, sizeof text, "it had to wait: %s", cause->message);
    if (seconds == 1) {
        on_note(w, DF_NOTE_WARNING, text);
        server_queue_update(w->jobs->queue, &w->id, w->record);
    }
    w->activity = (server_activity){"waiting to try again", .previews = w->activity.previews,
                                    w->activity.progress};
    for (int64_t i = 0; (double)i * IDLE_SECONDS < (double)seconds && goes_on(w); i++)
        usleep((useconds_t)(1e6 * IDLE_SECONDS));
    return goes_on(w);
}

static df_status check_engine(const server_jobs *jobs, df_error *err)
{
    df_error cause = {""};
    if (server_engine_try_making(&jobs->engine, &cause) == DF_OK)
        return DF_OK;
    return server_error(
        err, DF_FAILED,
        "no clip can be made any more, so the server stops and keeps its queue: %.800s",
        cause.message);
}

/* A job was planned to fit, so it is not to blame for all that goes wrong. While no clip at all can
 * be written it waits, and through a shortage it waits for a while. `*outcome` is the job's, and
 * the result is the server's. */
static df_status make_patiently(work *w, df_status *outcome, df_error *problem, df_error *err)
{
    const server_settings *settings = w->jobs->settings;
    for (int64_t waited = 0, pause = 1;;
         waited += pause, pause = (int64_t)fmin(2.0 * (double)pause, LONGEST_PAUSE_SECONDS)) {
        df_error obstacle = {""};
        *outcome = make_or_remake(w, problem);
        if (*outcome == DF_OK || !goes_on(w))
            return DF_OK;
        if (*outcome == DF_FAILED && !shortage_in(problem) && check_engine(w->jobs, err) != DF_OK)
            return DF_FAILED;
        const bool waits = server_engine_try_writing(&w->jobs->engine, &obstacle) != DF_OK ||
                           (shortage_in(problem) && waited < settings->limits.retry_seconds);
        if (!waits || !pause_for(w, pause, problem))
            return DF_OK;
    }
}

static df_status run(work *w, df_error *err)
{
    const server_settings *settings = w->jobs->settings;
    const int64_t starts = server_record_integer(w->record, "starts");
    if (starts >= MOST_STARTS) {
        finish(w, "keeps_crashing", "the server died again and again while it made this clip");
        return DF_OK;
    }
    server_note(settings, DF_NOTE_INFO, "%s: %s", w->id.text,
                json_object_get(w->record, "starts") ? "resumed" : "started");
    save_with_starts(w, starts + 1);
    w->activity.progress = json_number_value(json_object_get(w->record, "progress"));
    df_error problem;
    df_status outcome = DF_OK;
    if (make_patiently(w, &outcome, &problem, err) != DF_OK)
        return DF_FAILED;
    /* The signal that stops the server may have reached ffmpeg too, so that comes before failures.
     */
    if (outcome == DF_OK)
        finish(w, NULL, NULL);
    else if (settings->is_stopping())
        save_with_starts(w, server_record_integer(w->record, "starts") - 1);
    else if (!goes_on(w))
        server_note(settings, DF_NOTE_INFO, "%s: cancelled", w->id.text);
    else
        finish(w, shortage_in(&problem) ? shortage_in(&problem) : "generation_failed",
               problem.message);
    return DF_OK;
}

df_status server_work(server_jobs *jobs, df_error *err)
{
    df_status status = DF_OK;
    while (status == DF_OK && !jobs->settings->is_stopping()) {
        work w = {jobs};
        w.record = server_queue_begin(jobs->queue, IDLE_SECONDS, &w.id);
        if (!w.record) {
            status = atomic_exchange(&jobs->is_in_doubt, false) ? check_engine(jobs, err) : DF_OK;
            continue;
        }
        status = run(&w, err);
        if (status == DF_OK && !jobs->settings->is_stopping())
            server_store_sweep(&jobs->store, &server_scratch);
        server_previews_clear(&jobs->previews);
        server_queue_end(jobs->queue);
        json_decref(w.record);
    }
    return status;
}
