#include "server/jobs/queue.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* No job counts for less, so that the limit on the disk bounds their number and memory too. */
#define LEAST_JOB_BYTES (INT64_C(1) << 20)
/* Generous for an MP4 of noise; and for the states that only the running job has. */
#define PIXELS_PER_CLIP_BYTE 4
#define PIXELS_PER_STATE_BYTE 1
/* For which a deletion waits, so that the files are gone when it is answered. */
#define CANCELLING_SECONDS 10
/* A client that deletes videos as it lists them asks for those after one that is gone. */
#define REMEMBERED_DELETIONS 1024

typedef struct job {
    server_id id;
    json_t *record; /* no other thread has any part of it */
    int64_t bytes;  /* in its folder, when it was accepted or finished */
} job;

struct server_queue {
    const server_settings *settings;
    const server_store *store;
    /* Held while a record's file changes, and taken before `lock`, so that no reader waits for the
     * disk. */
    pthread_mutex_t saving;
    pthread_mutex_t lock; /* of all that follows */
    pthread_cond_t changed;
    job *jobs;
    size_t count, capacity;
    int64_t last_sequence;
    server_id running; /* empty if none is; it stays when that job is deleted */
    server_activity activity;
    struct {
        server_id id;
        int64_t sequence;
    } deleted[REMEMBERED_DELETIONS];
    size_t deletions;
    bool lacked_memory;
};

static bool is_same(const server_id *a, const server_id *b)
{
    return strcmp(a->text, b->text) == 0;
}

static job *find(const server_queue *q, const char *id)
{
    for (size_t i = q->count; i-- > 0;)
        if (strcmp(q->jobs[i].id.text, id) == 0)
            return &q->jobs[i];
    return NULL;
}

static struct timespec deadline_in(double seconds)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    const int64_t nanoseconds = time.tv_nsec + (int64_t)(seconds * 1e9);
    return (struct timespec){time.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

/* False once the deadline has passed. */
static bool await_change(server_queue *q, const struct timespec *deadline)
{
    return pthread_cond_clockwait(&q->changed, &q->lock, CLOCK_MONOTONIC, deadline) == 0;
}

static bool make_room_for_one(server_queue *q)
{
    if (q->count < q->capacity)
        return true;
    job *jobs = realloc(q->jobs, (2 * q->capacity + 16) * sizeof *jobs);
    if (!jobs)
        return false;
    q->jobs = jobs;
    q->capacity = 2 * q->capacity + 16;
    return true;
}

static void take_up(void *user, const server_id *id, json_t *record)
{
    server_queue *q = user;
    const char *fault = server_record_fault(record);
    if (fault)
        server_note(q->settings, DF_NOTE_WARNING, "%s is left alone, as its record %s",
                    server_store_path(q->store, id, "").text, fault);
    else if (make_room_for_one(q))
        q->jobs[q->count++] = (job){*id, json_incref(record), server_store_job_bytes(q->store, id)};
    else
        q->lacked_memory = true;
}

static int64_t sequence_of(const job *j)
{
    return server_record_integer(j->record, "sequence");
}

static int by_sequence(const void *a, const void *b)
{
    const int64_t first = sequence_of(a), second = sequence_of(b);
    return (first > second) - (first < second);
}

df_status server_queue_open(const server_settings *settings, const server_store *store,
                            server_queue **out, df_error *err)
{
    server_queue *q = *out = malloc(sizeof *q);
    if (!q)
        return server_error(err, DF_FAILED, "out of memory");
    *q = (server_queue){settings, store, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
                        PTHREAD_COND_INITIALIZER};
    if (!server_store_scan(store, take_up, q) || q->lacked_memory)
        return server_error(err, DF_FAILED, "cannot read the jobs in %.800s: %s", store->folder,
                            strerror(q->lacked_memory ? ENOMEM : errno));
    if (q->count > 0) {
        qsort(q->jobs, q->count, sizeof *q->jobs, by_sequence);
        q->last_sequence = sequence_of(&q->jobs[q->count - 1]);
    }
    return DF_OK;
}

void server_queue_close(server_queue *q)
{
    if (!q)
        return;
    for (size_t i = 0; i < q->count; i++)
        json_decref(q->jobs[i].record);
    free(q->jobs);
    free(q);
}

static int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

typedef struct load {
    int64_t unfinished;
    int64_t coming_bytes; /* that those are yet to write */
    int64_t total_bytes;  /* of all jobs, with that */
    int64_t most_pixels;  /* of one that is unfinished */
} load;

static void add_unfinished(load *l, int64_t bytes, int64_t pixels)
{
    const int64_t clip = pixels / PIXELS_PER_CLIP_BYTE;
    l->coming_bytes += larger(clip, LEAST_JOB_BYTES);
    l->total_bytes += larger(bytes + clip, LEAST_JOB_BYTES);
    l->most_pixels = larger(l->most_pixels, pixels);
}

/* With one more job, which is not counted among the unfinished. */
static load measure(server_queue *q, int64_t bytes, int64_t pixels)
{
    load l = {0};
    add_unfinished(&l, bytes, pixels);
    pthread_mutex_lock(&q->lock);
    for (size_t i = 0; i < q->count; i++) {
        const job *j = &q->jobs[i];
        if (server_record_is_finished(j->record)) {
            l.total_bytes += larger(j->bytes, LEAST_JOB_BYTES);
        } else {
            add_unfinished(&l, j->bytes, server_record_pixels(j->record));
            l.unfinished++;
        }
    }
    pthread_mutex_unlock(&q->lock);
    l.coming_bytes += l.most_pixels / PIXELS_PER_STATE_BYTE;
    l.total_bytes += l.most_pixels / PIXELS_PER_STATE_BYTE;
    return l;
}

bool server_queue_check_limits(server_queue *q, int64_t bytes, int64_t pixels,
                               server_refusal *refusal)
{
    const server_limits *limits = &q->settings->limits;
    const load l = measure(q, bytes, pixels);
    if (l.unfinished >= limits->queue)
        return server_refuse(refusal, 429, "queue_full", "",
                             "the queue is full, with %" PRId64
                             " jobs (--max-queue); try again when one has finished",
                             l.unfinished);
    return l.total_bytes <= limits->disk_bytes ||
           server_refuse(refusal, 507, "disk_full", "",
                         "with this job the videos could pass the server's limit of %" PRId64
                         " MiB on its disk (--max-disk); delete some",
                         limits->disk_bytes >> 20);
}

bool server_queue_check_disk(server_queue *q, int64_t bytes, int64_t pixels,
                             server_refusal *refusal)
{
    return bytes + measure(q, 0, pixels).coming_bytes <= server_store_free_bytes(q->store) ||
           server_refuse(refusal, 507, "disk_full", "",
                         "the server's disk is too full for this job; delete some videos");
}

static json_t *video_of(const server_queue *q, const job *j)
{
    const bool runs = is_same(&j->id, &q->running) && !server_record_is_finished(j->record);
    return server_record_video(j->record, &j->id, runs ? &q->activity : NULL);
}

/* All that can fail comes before the record is saved, or a client would send the job again. */
json_t *server_queue_add(server_queue *q, const server_id *id, json_t *record)
{
    pthread_mutex_lock(&q->lock);
    const bool is_ready =
        make_room_for_one(q) &&
        json_object_set_new(record, "sequence", json_integer(++q->last_sequence)) == 0 &&
        json_object_set_new(record, "created_at", json_integer(time(NULL))) == 0;
    pthread_mutex_unlock(&q->lock);
    json_t *own = is_ready ? json_deep_copy(record) : NULL;
    json_t *video = own ? server_record_video(own, id, NULL) : NULL;
    errno = ENOMEM;
    if (!video || !server_store_save_record(q->store, id, record)) {
        json_decref(video);
        json_decref(own);
        return NULL;
    }
    const job added = {*id, own, server_store_job_bytes(q->store, id)};
    pthread_mutex_lock(&q->lock);
    q->jobs[q->count++] = added;
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&q->lock);
    return video;
}

json_t *server_queue_video(server_queue *q, const server_id *id, double seconds)
{
    const struct timespec deadline = deadline_in(seconds);
    pthread_mutex_lock(&q->lock);
    const job *j = find(q, id->text);
    for (bool waits = seconds > 0; waits && j && !server_record_is_finished(j->record);) {
        waits = await_change(q, &deadline);
        j = find(q, id->text);
    }
    json_t *video = j ? video_of(q, j) : NULL;
    pthread_mutex_unlock(&q->lock);
    return video;
}

/* How many jobs a list passes over; all of them for an id that is not known. */
static size_t count_up_to(const server_queue *q, const char *after, bool newest_first)
{
    const job *last = find(q, after);
    int64_t sequence = last ? sequence_of(last) : 0;
    for (size_t i = 0; i < REMEMBERED_DELETIONS; i++)
        if (strcmp(q->deleted[i].id.text, after) == 0)
            sequence = q->deleted[i].sequence;
    size_t count = 0;
    for (const job *j = q->jobs; j < q->jobs + q->count; j++)
        count +=
            !sequence || (newest_first ? sequence_of(j) >= sequence : sequence_of(j) <= sequence);
    return count;
}

json_t *server_queue_list(server_queue *q, const char *after, int limit, bool newest_first)
{
    json_t *data = json_array();
    bool is_whole = data;
    pthread_mutex_lock(&q->lock);
    size_t place = after ? count_up_to(q, after, newest_first) : 0;
    for (; place < q->count && limit > 0 && is_whole; place++, limit--)
        is_whole =
            json_array_append_new(
                data, video_of(q, &q->jobs[newest_first ? q->count - 1 - place : place])) == 0;
    const bool has_more = place < q->count;
    pthread_mutex_unlock(&q->lock);
    json_t *list =
        is_whole ? json_pack("{s:s, s:O, s:O?, s:O?, s:b}", "object", "list", "data", data,
                             "first_id", json_object_get(json_array_get(data, 0), "id"), "last_id",
                             json_object_get(json_array_get(data, json_array_size(data) - 1), "id"),
                             "has_more", has_more)
                 : NULL;
    json_decref(data);
    return list;
}

static bool has(server_queue *q, const server_id *id)
{
    pthread_mutex_lock(&q->lock);
    const bool is_there = find(q, id->text);
    pthread_mutex_unlock(&q->lock);
    return is_there;
}

bool server_queue_delete(server_queue *q, const server_id *id)
{
    pthread_mutex_lock(&q->saving);
    errno = ENOENT;
    if (!has(q, id) || !server_store_remove_record(q->store, id)) {
        pthread_mutex_unlock(&q->saving);
        return false;
    }
    pthread_mutex_lock(&q->lock);
    job *j = find(q, id->text);
    q->deleted[q->deletions % REMEMBERED_DELETIONS].id = *id;
    q->deleted[q->deletions++ % REMEMBERED_DELETIONS].sequence = sequence_of(j);
    json_decref(j->record);
    memmove(j, j + 1, (size_t)(q->jobs + --q->count - j) * sizeof *j);
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&q->saving);

    /* The worker sweeps the folder of a job that it has, once it has stopped writing there. */
    const bool was_running = is_same(id, &q->running);
    const struct timespec deadline = deadline_in(CANCELLING_SECONDS);
    while (is_same(id, &q->running) && await_change(q, &deadline))
        continue;
    pthread_mutex_unlock(&q->lock);
    if (!was_running)
        server_store_sweep(q->store, id);
    return true;
}

static json_t *copy_unfinished(const server_queue *q, server_id *id)
{
    const job *before = find(q, id->text);
    for (size_t i = before ? (size_t)(before - q->jobs) + 1 : 0; i < q->count; i++)
        if (!server_record_is_finished(q->jobs[i].record)) {
            *id = q->jobs[i].id;
            return json_deep_copy(q->jobs[i].record);
        }
    return NULL;
}

json_t *server_queue_next_unfinished(server_queue *q, server_id *id)
{
    pthread_mutex_lock(&q->lock);
    json_t *record = copy_unfinished(q, id);
    pthread_mutex_unlock(&q->lock);
    return record;
}

json_t *server_queue_begin(server_queue *q, double seconds, server_id *id)
{
    const struct timespec deadline = deadline_in(seconds);
    *id = (server_id){""};
    pthread_mutex_lock(&q->lock);
    json_t *record = copy_unfinished(q, id);
    if (!record && await_change(q, &deadline))
        record = copy_unfinished(q, id);
    if (record) {
        q->running = *id;
        q->activity =
            (server_activity){.progress = json_number_value(json_object_get(record, "progress"))};
    }
    pthread_mutex_unlock(&q->lock);
    return record;
}

bool server_queue_show(server_queue *q, const server_activity *activity)
{
    pthread_mutex_lock(&q->lock);
    q->activity = *activity;
    const bool is_wanted = find(q, q->running.text);
    pthread_mutex_unlock(&q->lock);
    return is_wanted;
}

void server_queue_update(server_queue *q, const server_id *id, const json_t *record)
{
    json_t *copy = json_deep_copy(record);
    pthread_mutex_lock(&q->saving);
    if (copy && has(q, id)) {
        if (!server_store_save_record(q->store, id, copy))
            server_note(q->settings, DF_NOTE_WARNING, "%s: cannot save its record: %s", id->text,
                        strerror(errno));
        const int64_t bytes =
            server_record_is_finished(copy) ? server_store_job_bytes(q->store, id) : 0;
        pthread_mutex_lock(&q->lock);
        job *j = find(q, id->text);
        json_decref(j->record);
        *j = (job){*id, copy, bytes ? bytes : j->bytes};
        copy = NULL;
        pthread_cond_broadcast(&q->changed);
        pthread_mutex_unlock(&q->lock);
    }
    pthread_mutex_unlock(&q->saving);
    json_decref(copy);
}

void server_queue_end(server_queue *q)
{
    pthread_mutex_lock(&q->lock);
    const server_id id = q->running;
    if (!find(q, id.text)) {
        pthread_mutex_unlock(&q->lock);
        server_store_sweep(q->store, &id);
        pthread_mutex_lock(&q->lock);
    }
    q->running = (server_id){""};
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&q->lock);
}
