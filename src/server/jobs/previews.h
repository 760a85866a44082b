/* The running job's latest preview. It is kept as pixels, and encoded only if a client asks, so
 * that an unwatched job pays nothing for ffmpeg. */
#ifndef DF_SERVER_JOBS_PREVIEWS_H
#define DF_SERVER_JOBS_PREVIEWS_H

#include <pthread.h>

#include "server/jobs/store.h"

typedef struct server_previews {
    const server_store *store;
    pthread_mutex_t encoding; /* taken before `lock`; it guards the next two */
    int file;                 /* a nameless MP4; -1 if there is none */
    server_id encoded_id;
    pthread_mutex_t lock; /* of the rest */
    server_id id;
    df_pictures pixels; /* their `rgb` is NULL once they have been taken to be encoded */
} server_previews;

void server_previews_init(server_previews *previews, const server_store *store);
/* Copies the pictures. Without memory it gives false, and the earlier ones stay. */
bool server_previews_keep(server_previews *previews, const server_id *id, df_pictures pictures);
/* Forgets them. */
void server_previews_clear(server_previews *previews);
/* `*file` gets a descriptor of a silent MP4, to close; -1 if that job has no preview. */
df_status server_previews_open(server_previews *previews, const server_id *id, int *file,
                               df_error *err);

#endif
