/* The socket, and the threads that take each request from its headers to its answer. */
#ifndef DF_SERVER_HTTP_LISTENER_H
#define DF_SERVER_HTTP_LISTENER_H

#include "server/jobs/jobs.h"

typedef struct server_listener {
    int socket; /* -1 if it has none */
    char url[128];
    struct MHD_Daemon *daemon;
} server_listener;

/* Takes the address, so that a mistake shows before the models are opened. Refuses one beyond
 * loopback without a key. Close `out` after a failure too. */
df_status server_listener_open(const server_settings *settings, server_listener *out,
                               df_error *err);
df_status server_listener_start(server_listener *listener, server_jobs *jobs, df_error *err);
/* Waits for the requests that are being answered. */
void server_listener_close(server_listener *listener);

#endif
