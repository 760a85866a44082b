/* The one worker, which takes the jobs in order. */
#include <errno.h>
#include <math.h>
#include <string.h>

#include "server/jobs/jobs.h"

#define IDLE_SECONDS 0.1 /* between looks at whether the server is to stop */
/* A record's `starts` counts those since the job last got further than before, and not those that
 * were stopped in good order. */
#define MOST_STARTS 4

typedef struct work {
    server_jobs *jobs;
    server_id id;
    json_t *record;
    server_activity activity;
    bool has_begun; /* the library has accepted its plan, and any state that it found */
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
    w->has_begun |= p->plan != NULL;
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

static const char *code_of(const df_error *err)
{
    if (err->out_of_memory)
        return "out_of_memory";
    const bool is_full = strstr(err->message, strerror(ENOSPC)) ||
                         strstr(err->message, strerror(EDQUOT)) ||
                         strstr(err->message, "the disk of ");
    return is_full ? "disk_full" : "generation_failed";
}

static df_status run(work *w, df_error *err)
{
    const server_settings *settings = w->jobs->settings;
    const bool was_started = json_object_get(w->record, "starts");
    const int64_t starts = server_record_integer(w->record, "starts");
    if (starts >= MOST_STARTS) {
        finish(w, "keeps_crashing", "the server died again and again while it made this clip");
        return DF_OK;
    }
    save_with_starts(w, starts + 1);
    server_note(settings, DF_NOTE_INFO, "%s: %s", w->id.text, was_started ? "resumed" : "started");
    w->activity.progress = json_number_value(json_object_get(w->record, "progress"));
    df_error problem;
    df_status status = make(w, false, &problem);
    /* Its state may be damaged, or from settings that have since been changed by choice. Any other
     * refusal comes again, and before the state is touched. */
    if (status == DF_BAD_INPUT && was_started && !w->has_begun) {
        server_note(settings, DF_NOTE_WARNING, "%s: starts anew, since: %s", w->id.text,
                    problem.message);
        status = make(w, true, &problem);
    }
    /* The signal that stops the server may have reached ffmpeg too, so this comes before failures.
     */
    if (status != DF_OK && settings->is_stopping())
        save_with_starts(w, server_record_integer(w->record, "starts") - 1);
    else if (status == DF_CANCELLED)
        server_note(settings, DF_NOTE_INFO, "%s: cancelled", w->id.text);
    else if (status == DF_FAILED && !problem.out_of_memory &&
             !server_engine_still_works(&w->jobs->engine))
        return server_error(err, DF_FAILED,
                            "no clip can be made any more, so the server stops and keeps its "
                            "queue: %.800s",
                            problem.message);
    else
        finish(w, status == DF_OK ? NULL : code_of(&problem), problem.message);
    return DF_OK;
}

df_status server_work(server_jobs *jobs, df_error *err)
{
    df_status status = DF_OK;
    while (status == DF_OK && !jobs->settings->is_stopping()) {
        work w = {jobs};
        w.record = server_queue_begin(jobs->queue, IDLE_SECONDS, &w.id);
        if (!w.record)
            continue;
        status = run(&w, err);
        server_previews_clear(&jobs->previews);
        server_queue_end(jobs->queue);
        json_decref(w.record);
    }
    return status;
}
