#include "media/png_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "media/vips.h"

#define LABEL_KEY "Comment"
#define PIXELS_KEY "ditfuse.pixels"

static df_digest add_rows(df_digest digest, const uint8_t *rgb, int64_t width, int64_t count)
{
    for (int64_t y = 0; y < count; y++)
        digest = df_digest_add(digest, rgb + y * width * 3, width * 3);
    return digest;
}

/* The size comes first, so that a scaled copy need not be decoded. `digest` may be NULL. */
static df_text pixels_text(int64_t width, int64_t height, const df_digest *digest)
{
    return df_format("%" PRId64 "x%" PRId64 " %s", width, height,
                     digest ? df_digest_text(digest).text : "");
}

df_status df_png_write(df_output *file, df_pictures p, const char *label, df_error *err)
{
    const df_digest digest = add_rows((df_digest){{0}}, p.rgb, p.width, p.height);
    const df_text pixels = pixels_text(p.width, p.height, &digest);
    /* Other programs read these comments as Latin-1. */
    json_t *parsed = label ? json_loads(label, 0, NULL) : NULL;
    char *ascii = json_dumps(parsed, JSON_COMPACT | JSON_ENSURE_ASCII);
    const char *const comments[][2] = {{PIXELS_KEY, pixels.text},
                                       {LABEL_KEY, ascii ? ascii : label}};
    const df_status status = df_vips_save_png(p, comments, label ? 2 : 1, file, err);
    free(ascii);
    json_decref(parsed);
    return status;
}

static bool is_unedited(df_vips_picture *p)
{
    const char *comment = df_vips_png_comment(p, PIXELS_KEY);
    const df_text saved = df_format("%s", comment ? comment : "");
    df_digest digest = {{0}};
    if (!df_starts_with(saved.text, pixels_text(p->width, p->height, NULL).text) ||
        df_pixel_bytes(p->layout) != 3 || p->orientation != 1 || p->icc ||
        p->decoder_bytes > df_vips_streaming_bytes(3 * p->width, p->height))
        return false;
    for (int64_t y = 0; y < p->height; y += DF_VIPS_STRIP_ROWS) {
        const int64_t count = df_min(DF_VIPS_STRIP_ROWS, p->height - y);
        const uint8_t *strip = NULL;
        if (df_vips_read_rows(p, y, count, &strip, NULL) != DF_OK)
            return false;
        digest = add_rows(digest, strip, p->width, count);
    }
    return strcmp(saved.text, pixels_text(p->width, p->height, &digest).text) == 0;
}

df_status df_png_read_facts(const char *path, df_media_facts *out, df_error *err)
{
    df_vips_picture picture;
    *out = (df_media_facts){0};
    DF_TRY(df_vips_load(err));
    const bool opened = df_vips_open(path, 0, &picture, NULL) == DF_OK;
    const char *label = opened ? df_vips_png_comment(&picture, LABEL_KEY) : NULL;
    out->label = label ? strdup(label) : NULL;
    const bool lost = label && !out->label;
    out->frames = opened && is_unedited(&picture);
    df_vips_close(&picture);
    return lost ? df_out_of_memory(err) : DF_OK;
}
