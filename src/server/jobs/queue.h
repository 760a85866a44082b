/* Every job, in the order of acceptance, in memory and on the disk. Any thread may call it, but
 * only one adds at a time, and only one, the worker, runs jobs. */
#ifndef DF_SERVER_JOBS_QUEUE_H
#define DF_SERVER_JOBS_QUEUE_H

#include "server/jobs/record.h"

typedef struct server_queue server_queue;

/* Takes up the jobs that the store has. Both arguments must outlive it. */
df_status server_queue_open(const server_settings *settings, const server_store *store,
                            server_queue **out, df_error *err);
void server_queue_close(server_queue *queue);

/* For clients */

/* Refuses if one more job, with inputs of `bytes`, would pass a limit. `pixels` are those of all
 * its frames, or 0 while they are not known. */
bool server_queue_check_limits(server_queue *queue, int64_t bytes, int64_t pixels,
                               server_refusal *refusal);
/* Refuses if, after `bytes` more, the disk could not hold it and the unfinished jobs. */
bool server_queue_check_disk(server_queue *queue, int64_t bytes, int64_t pixels,
                             server_refusal *refusal);
/* Saves the record of a job whose inputs are in its folder, and keeps a copy. Gives the
 * video object, or NULL with errno set if the job was not stored. */
json_t *server_queue_add(server_queue *queue, const server_id *id, json_t *record);
/* The video object, once the job is finished or `seconds` have passed; NULL if there is none. */
json_t *server_queue_video(server_queue *queue, const server_id *id, double seconds);
/* A list object. `after` may be NULL. */
json_t *server_queue_list(server_queue *queue, const char *after, int limit, bool newest_first);
/* Cancels the job and removes it. False with errno ENOENT if there is none. */
bool server_queue_delete(server_queue *queue, const server_id *id);

/* For the worker. The records that it gets and gives are its own copies. */

/* The unfinished job that follows `*id`, or the first if that is empty; NULL if there is none. */
json_t *server_queue_next_unfinished(server_queue *queue, server_id *id);
/* Makes the first unfinished job the running one; NULL if none comes within `seconds`. */
json_t *server_queue_begin(server_queue *queue, double seconds, server_id *id);
/* False once the running job has been deleted. */
bool server_queue_show(server_queue *queue, const server_activity *activity);
/* Replaces a job's record, unless the job has been deleted. If the disk fails, it warns. */
void server_queue_update(server_queue *queue, const server_id *id, const json_t *record);
void server_queue_end(server_queue *queue);

#endif
