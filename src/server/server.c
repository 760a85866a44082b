#include "server/server.h"

#include <malloc.h>

#include "server/http/listener.h"

static df_status open_jobs(server_jobs *jobs, df_error *err)
{
    const server_settings *settings = jobs->settings;
    df_status status = server_store_open(settings->jobs, &jobs->store, err);
    if (status == DF_OK)
        status = server_engine_open(settings, &jobs->store, &jobs->engine, err);
    if (status == DF_OK)
        status = server_queue_open(settings, &jobs->store, &jobs->queue, err);
    return status == DF_OK ? server_check_unfinished(jobs, err) : status;
}

df_status server_run(const server_settings *settings, df_error *err)
{
    server_jobs jobs = {settings, .admitting = PTHREAD_MUTEX_INITIALIZER, .opened_at = time(NULL)};
    server_listener listener;
    /* Each connection's thread would otherwise keep a heap as large as its largest upload. */
    (void)mallopt(M_ARENA_MAX, 1);
    server_previews_init(&jobs.previews, &jobs.store);
    df_status status = server_listener_open(settings, &listener, err);
    if (status == DF_OK)
        status = open_jobs(&jobs, err);
    if (status == DF_OK)
        status = server_listener_start(&listener, &jobs, err);
    if (status == DF_OK) {
        server_note(settings, DF_NOTE_INFO, "jobs: %s", jobs.store.folder);
        settings->announce(listener.url);
        status = server_work(&jobs, err);
    }
    jobs.is_closing = true;
    server_listener_close(&listener);
    server_queue_close(jobs.queue);
    server_engine_close(&jobs.engine);
    server_store_close(&jobs.store);
    return status;
}
