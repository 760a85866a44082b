/* Whether a job is let in: its inputs are stored and examined, and its clip is planned. */
#include <errno.h>
#include <string.h>

#include "server/jobs/jobs.h"

typedef struct applicant {
    server_jobs *jobs;
    server_client client;
    server_order order;
    server_id id;
    json_t *record;
    server_refusal *refusal;
} applicant;

static bool refuse_for_disk(const applicant *a)
{
    const int cause = errno;
    const bool is_full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
    server_note(a->jobs->settings, DF_NOTE_WARNING, "cannot store a job in %s: %s",
                a->jobs->store.folder, strerror(cause));
    return server_refuse(a->refusal, is_full ? 507 : 500, is_full ? "disk_full" : "disk_error", "",
                         "the server cannot store the job: %s", strerror(cause));
}

/* The field that a message of the library's is about, as far as it shows. */
static const char *field_in(const applicant *a, const server_public_text *text, bool lacks_memory)
{
    const server_field *steps = &a->order.fields.at[SERVER_STEPS];
    if (text->alias[0])
        return text->alias;
    if (lacks_memory)
        return a->order.size_name ? a->order.size_name : "size";
    if (strncmp(text->text, "the prompt", strlen("the prompt")) == 0)
        return "prompt";
    return steps->value && strstr(text->text, "--steps") ? steps->name : "";
}

static bool is_still_wanted(const applicant *a)
{
    if (a->jobs->is_closing || a->jobs->settings->is_stopping())
        return server_refuse(a->refusal, 503, "stopping", "", "the server is stopping");
    return !a->client.has_left(a->client.user) ||
           server_refuse(a->refusal, 400, "connection_closed", "",
                         "the client closed the connection while it waited, so no job was queued");
}

static bool refuse_as_library(const applicant *a, df_status status, const df_error *err)
{
    const server_public_text text =
        server_engine_explain(&a->jobs->engine, &a->id, a->record, err->message);
    if (!is_still_wanted(a))
        return false;
    if (status == DF_BAD_INPUT)
        return server_refuse(a->refusal, 400, err->out_of_memory ? "too_large" : "invalid_value",
                             field_in(a, &text, err->out_of_memory), "%s", text.text);
    server_note(a->jobs->settings, DF_NOTE_WARNING, "a request could not be checked: %s",
                err->message);
    a->jobs->is_in_doubt = true;
    return server_refuse(a->refusal, 500, "check_failed", "", "%s", text.text);
}

static bool store_inputs(applicant *a)
{
    for (int i = 0; i < a->order.inputs.count; i++) {
        server_input *input = &a->order.inputs.each[i];
        const server_path path = server_store_input(&a->jobs->store, &a->id, i);
        df_error err = {""};
        if (!server_store_write(path.text, json_string_value(input->bytes),
                                json_string_length(input->bytes)))
            return refuse_for_disk(a);
        const df_status status = df_media_examine(path.text, &input->found, &err);
        if (status != DF_OK)
            return refuse_as_library(a, status, &err);
    }
    return true;
}

static bool plan(applicant *a)
{
    json_t *report = NULL;
    df_error err = {""};
    if (!server_order_settle(&a->order, &a->jobs->settings->limits, a->refusal))
        return false;
    if (!server_record_take_order(a->record, &a->order))
        return server_lacks_memory(a->refusal);
    const df_status status =
        server_engine_plan(&a->jobs->engine, &a->id, a->record, a->client, &report, &err);
    const bool is_taken = status == DF_OK && server_record_take_plan(a->record, report);
    json_decref(report);
    if (status != DF_OK)
        return refuse_as_library(a, status, &err);
    return is_taken || server_lacks_memory(a->refusal);
}

static json_t *enqueue(applicant *a)
{
    server_jobs *jobs = a->jobs;
    const int64_t pixels = server_record_pixels(a->record);
    if (!is_still_wanted(a) ||
        !server_queue_check_limits(jobs->queue, server_store_job_bytes(&jobs->store, &a->id),
                                   pixels, a->refusal) ||
        !server_queue_check_disk(jobs->queue, 0, pixels, a->refusal))
        return NULL;
    json_t *video = server_queue_add(jobs->queue, &a->id, a->record);
    if (video)
        server_note(jobs->settings, DF_NOTE_INFO, "%s: queued, %s, %s s", a->id.text,
                    server_text_at(video, "size"), server_text_at(video, "seconds"));
    else
        (void)refuse_for_disk(a);
    return video;
}

static int64_t bytes_of_inputs(const server_inputs *inputs)
{
    int64_t bytes = 0;
    for (int i = 0; i < inputs->count; i++)
        bytes += (int64_t)json_string_length(inputs->each[i].bytes);
    return bytes;
}

static json_t *admit(applicant *a, bool only_plans)
{
    const server_store *store = &a->jobs->store;
    /* First, so that a full server does no work, and its running job keeps the disk that is left.
     */
    const int64_t bytes = bytes_of_inputs(&a->order.inputs);
    if (!only_plans && !server_queue_check_limits(a->jobs->queue, bytes, 0, a->refusal))
        return NULL;
    if (!server_queue_check_disk(a->jobs->queue, bytes, 0, a->refusal) || !is_still_wanted(a))
        return NULL;
    if (!server_id_draw(&a->id)) {
        (void)refuse_for_disk(a);
        return NULL;
    }
    json_t *answer = NULL;
    if ((server_store_make_job(store, &a->id) || refuse_for_disk(a)) && store_inputs(a) && plan(a))
        answer = only_plans ? server_record_plan(a->record) : enqueue(a);
    if (only_plans || !answer) {
        (void)server_store_remove_record(store, &a->id);
        server_store_sweep(store, &a->id);
    }
    return answer;
}

json_t *server_admit(server_jobs *jobs, json_t *body, bool only_plans, server_client client,
                     server_refusal *refusal)
{
    applicant a = {jobs, client, .refusal = refusal};
    json_t *answer = NULL;
    if (server_order_read(body, jobs->settings, &a.order, refusal)) {
        a.record = server_record_new(&a.order);
        pthread_mutex_lock(&jobs->admitting);
        answer = a.record ? admit(&a, only_plans) : NULL;
        pthread_mutex_unlock(&jobs->admitting);
    }
    if (!answer && !refusal->status)
        (void)server_lacks_memory(refusal);
    json_decref(a.record);
    server_order_free(&a.order);
    return answer;
}

/* With --changed-jobs remake. One that cannot be planned is left to fail in its turn. */
static void remake(server_jobs *jobs, const server_id *id, json_t *record, const json_t *report)
{
    if (!report || !server_record_take_plan(record, report))
        return;
    json_object_del(record, "progress");
    server_queue_update(jobs->queue, id, record);
    server_note(jobs->settings, DF_NOTE_INFO, "%s: to be made with the new settings", id->text);
}

static df_status check_job(server_jobs *jobs, const server_id *id, json_t *record, df_error *err)
{
    json_t *report = NULL;
    df_error cause = {""};
    json_array_clear(json_object_get(record, "warnings"));
    df_status status =
        server_engine_plan(&jobs->engine, id, record, (server_client){0}, &report, &cause);
    const bool is_unchanged =
        status == DF_OK &&
        !server_record_differs(record, report, cause.message, sizeof cause.message);
    if (status == DF_CANCELLED) {
        *err = cause;
    } else if (!is_unchanged && jobs->settings->remakes_changed_jobs) {
        remake(jobs, id, record, report);
        status = DF_OK;
    } else if (!is_unchanged) {
        status = server_error(
            err, DF_BAD_INPUT,
            "%s in %.300s is unfinished, and %s: %.400s. Start as when it was "
            "accepted, or with other --jobs; --changed-jobs remake tries it as things are",
            id->text, jobs->store.folder,
            report ? "was accepted with other settings than these" : "cannot be made now",
            cause.message);
    }
    json_decref(report);
    return status;
}

df_status server_check_unfinished(server_jobs *jobs, df_error *err)
{
    df_status status = DF_OK;
    server_id id = {""};
    for (json_t *record;
         status == DF_OK && (record = server_queue_next_unfinished(jobs->queue, &id)) != NULL;
         json_decref(record))
        status = check_job(jobs, &id, record, err);
    return status;
}
