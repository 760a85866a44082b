/* All that is behind the routes: admission.c lets jobs in, and worker.c runs them. */
#ifndef DF_SERVER_JOBS_JOBS_H
#define DF_SERVER_JOBS_JOBS_H

#include <stdatomic.h>
#include <time.h>

#include "server/jobs/engine.h"
#include "server/jobs/previews.h"
#include "server/jobs/queue.h"

typedef struct server_jobs {
    const server_settings *settings;
    server_store store;
    server_queue *queue;
    server_engine engine;
    server_previews previews;
    pthread_mutex_t admitting; /* one request at a time is decoded, planned and stored */
    time_t opened_at;
    atomic_bool is_closing;  /* the worker has stopped */
    atomic_bool is_in_doubt; /* a plan has failed, so the worker is to try the engine */
} server_jobs;

/* Checks a request with a dry run. Gives the video of the job, which is then on the disk; or with
 * `only_plans` its plan, and keeps nothing. NULL if it is refused. So is one whose client
 * has left, which would send it again. */
json_t *server_admit(server_jobs *jobs, json_t *body, bool only_plans, server_client client,
                     server_refusal *refusal);

/* Before the first request: refuses if the unfinished jobs could not be made now, or only with
 * other models or options than they were accepted with, unless the settings allow that. */
df_status server_check_unfinished(server_jobs *jobs, df_error *err);

/* Runs the queue until the server is to stop. It fails if no job could be made any more. */
df_status server_work(server_jobs *jobs, df_error *err);

#endif
