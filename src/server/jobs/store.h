/* The jobs folder. A job is a folder in it, named by its id, with the inputs, the sampler's state,
 * the clip and a record. The job exists exactly while its record does: that is written last, by an
 * atomic rename, and removed first. Calls that give false leave the reason in errno. */
#ifndef DF_SERVER_JOBS_STORE_H
#define DF_SERVER_JOBS_STORE_H

#include <limits.h>

#include "server/messages.h"

#define SERVER_CLIP_FILE "clip.mp4"

typedef struct server_id {
    char text[sizeof "video_" + 32];
} server_id;

/* In place of an id: a folder for what the running job cannot keep in its own. */
static const server_id server_scratch = {".scratch"};

bool server_id_draw(server_id *out);
/* False unless the text has an id's pattern. No other text of a client's reaches a path. */
bool server_id_read(const char *text, size_t length, server_id *out);

typedef struct server_path {
    char text[PATH_MAX];
} server_path;

typedef struct server_store {
    char *folder; /* its real path; NULL while it is closed */
    int lock;
} server_store;

/* Makes the folder if need be, and refuses one that another server has or other users can change.
 */
df_status server_store_open(const char *folder, server_store *out, df_error *err);
void server_store_close(server_store *store);

/* `id` may be NULL, for a file beside the jobs. */
server_path server_store_path(const server_store *store, const server_id *id, const char *name);
server_path server_store_input(const server_store *store, const server_id *id, int index);

bool server_store_make_job(const server_store *store, const server_id *id);
/* These two are on the disk when they return. */
bool server_store_write(const char *path, const void *bytes, size_t size);
bool server_store_save_record(const server_store *store, const server_id *id, const json_t *record);
bool server_store_remove_record(const server_store *store, const server_id *id);
/* Removes what is left of a job that has no record. */
void server_store_sweep(const server_store *store, const server_id *id);

/* Calls `take` with each job's record, which is NULL if it is no JSON, and sweeps the folders that
 * have none. */
bool server_store_scan(const server_store *store,
                       void (*take)(void *user, const server_id *id, json_t *record), void *user);
int64_t server_store_job_bytes(const server_store *store, const server_id *id);
/* INT64_MAX if the disk does not say. */
int64_t server_store_free_bytes(const server_store *store);

#endif
