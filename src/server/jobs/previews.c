#include "server/jobs/previews.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREVIEW_FILE ".preview.mp4"

void server_previews_init(server_previews *previews, const server_store *store)
{
    *previews = (server_previews){store, PTHREAD_MUTEX_INITIALIZER, .file = -1,
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
}

static void replace_pixels(server_previews *p, const server_id *id, df_pictures pictures)
{
    pthread_mutex_lock(&p->lock);
    free((void *)p->pixels.rgb);
    p->id = *id;
    p->pixels = pictures;
    pthread_mutex_unlock(&p->lock);
}

bool server_previews_keep(server_previews *p, const server_id *id, df_pictures pictures)
{
    const size_t bytes = (size_t)(pictures.count * pictures.height * pictures.width * 3);
    uint8_t *copy = malloc(bytes);
    if (!copy)
        return false;
    pictures.rgb = memcpy(copy, pictures.rgb, bytes);
    replace_pixels(p, id, pictures);
    return true;
}

static void replace_file(server_previews *p, const server_id *id, int file)
{
    if (p->file >= 0)
        close(p->file);
    p->file = file;
    p->encoded_id = *id;
}

void server_previews_clear(server_previews *p)
{
    replace_pixels(p, &(server_id){""}, (df_pictures){0});
    pthread_mutex_lock(&p->encoding);
    replace_file(p, &(server_id){""}, -1);
    pthread_mutex_unlock(&p->encoding);
}

static df_status encode(server_previews *p, const server_id *id, df_pictures pixels, df_error *err)
{
    const server_path path = server_store_path(p->store, NULL, PREVIEW_FILE);
    const df_clip_info clip = {pixels.width, pixels.height, pixels.count};
    const df_status status = df_clip_save_at(path.text, &clip, pixels.rgb, "medium", true, err);
    if (status == DF_OK)
        replace_file(p, id, open(path.text, O_RDONLY | O_CLOEXEC));
    (void)unlink(path.text);
    return status;
}

df_status server_previews_open(server_previews *p, const server_id *id, int *file, df_error *err)
{
    df_pictures pixels = {0};
    pthread_mutex_lock(&p->encoding);
    pthread_mutex_lock(&p->lock);
    if (strcmp(p->id.text, id->text) == 0) {
        pixels = p->pixels;
        p->pixels.rgb = NULL;
    }
    pthread_mutex_unlock(&p->lock);
    const df_status status = pixels.rgb ? encode(p, id, pixels, err) : DF_OK;
    free((void *)pixels.rgb);
    *file = status == DF_OK && p->file >= 0 && strcmp(p->encoded_id.text, id->text) == 0
                ? fcntl(p->file, F_DUPFD_CLOEXEC, 0)
                : -1;
    pthread_mutex_unlock(&p->encoding);
    return status;
}
