/* A job's record, which is a JSON object laid out as docs/files.md says, and the video object that
 * a client sees of it. */
#ifndef DF_SERVER_JOBS_RECORD_H
#define DF_SERVER_JOBS_RECORD_H

#include "server/jobs/store.h"
#include "server/request/order.h"

/* What a running job is doing. Zeroed, it has only begun. */
typedef struct server_activity {
    char stage[48];
    int step, steps, previews;
    double progress; /* of the whole job, from 0 to 1 */
} server_activity;

/* Queued, with the prompt and the inputs' names. NULL without memory. */
json_t *server_record_new(const server_order *order);
/* Once that is settled: its options, and a seed if it has none. */
bool server_record_take_order(json_t *record, const server_order *order);
/* From a dry run's report: pins the size, and keeps the settings and the stages' times. */
bool server_record_take_plan(json_t *record, const json_t *report);
/* Whether the report's settings are others than those that were kept; `names` gets their list. */
bool server_record_differs(const json_t *record, const json_t *report, char *names, size_t room);
/* `code` and `message` are NULL if the clip was made. */
void server_record_finish(json_t *record, const char *code, const char *message);
void server_record_warn(json_t *record, const char *warning);

/* NULL for a record that this version can use, or else what is wrong with it. */
const char *server_record_fault(const json_t *record);
/* These two take a video object as well. */
bool server_record_has_status(const json_t *record, const char *status);
bool server_record_is_finished(const json_t *record);
int64_t server_record_integer(const json_t *record, const char *key);
/* Over all of the clip's frames. */
int64_t server_record_pixels(const json_t *record);
/* How far the job is when that much of that stage of the library's is done; 0 for a stage that the
 * plan does not have. */
double server_record_progress(const json_t *record, const char *stage, double fraction);

json_t *server_record_plan(const json_t *record);
/* `activity` is NULL unless it is running. */
json_t *server_record_video(const json_t *record, const server_id *id,
                            const server_activity *activity);

#endif
