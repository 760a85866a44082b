/* The loaded models: a pipeline that makes the clips, and one that plans them meanwhile. */
#ifndef DF_SERVER_JOBS_ENGINE_H
#define DF_SERVER_JOBS_ENGINE_H

#include "server/jobs/privacy.h"
#include "server/jobs/record.h"

/* Zeroed, it is closed. */
typedef struct server_engine {
    const server_settings *settings;
    const server_store *store;
    df_pipeline *maker, *planner;
    json_t *aliases; /* for server_make_public; constant once it is open */
} server_engine;

/* Refuses settings under which no clip could be made or written. Close it after a failure too. */
df_status server_engine_open(const server_settings *settings, const server_store *store,
                             server_engine *out, df_error *err);
void server_engine_close(server_engine *engine);

/* Whoever waits for a plan. Zeroed, it is the server itself. */
typedef struct server_client {
    bool (*has_left)(void *user);
    void *user;
} server_client;

/* A dry run, at any time and on any thread. It adds its warnings to the record, and is cancelled
 * if the client leaves or the server is to stop. */
df_status server_engine_plan(const server_engine *engine, const server_id *id, json_t *record,
                             server_client client, json_t **report, df_error *err);
/* Makes the clip in the job's folder, from any state that is there unless `anew`. */
df_status server_engine_make(const server_engine *engine, const server_id *id, const json_t *record,
                             bool anew, const df_observer *observer, df_preview_callback preview,
                             df_error *err);
/* After a failure, whether any clip would fail too. The first tries the device and the models'
 * files, which only a new start mends. The second tries ffmpeg and the disk. */
df_status server_engine_try_making(const server_engine *engine, df_error *err);
df_status server_engine_try_writing(const server_engine *engine, df_error *err);

/* A message about that job as its client may see it, with fields' names for its inputs. */
server_public_text server_engine_explain(const server_engine *engine, const server_id *id,
                                         const json_t *record, const char *message);

#endif
