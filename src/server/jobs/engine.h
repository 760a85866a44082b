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

/* A dry run, at any time and on any thread. It adds its warnings to the record. */
df_status server_engine_plan(const server_engine *engine, const server_id *id, json_t *record,
                             json_t **report, df_error *err);
/* Makes the clip in the job's folder, from any state that is there unless `anew`. */
df_status server_engine_make(const server_engine *engine, const server_id *id, const json_t *record,
                             bool anew, const df_observer *observer, df_preview_callback preview,
                             df_error *err);
/* After a failure: false if the device or the model files now fail any clip. */
bool server_engine_still_works(const server_engine *engine);

/* A message about that job as its client may see it, with fields' names for its inputs. */
server_public_text server_engine_explain(const server_engine *engine, const server_id *id,
                                         const json_t *record, const char *message);

#endif
