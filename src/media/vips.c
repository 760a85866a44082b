#include "media/vips.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/host.h"
#include "base/loader.h"
#include "base/lock.h"
#include "base/text.h"

#define LIBRARY "libvips.so.42"
#define OLDEST_MINOR 12 /* of version 8: the first with `fail_on` */
#define ADVICE                                                                                     \
    "install libvips 8.12 or later (`apt install libvips42` or `conda install -c conda-forge "     \
    "libvips`)"
#define LOG_DOMAIN "VIPS"
#define ALL_LOG_LEVELS (~3)
#define MOST_BANDS 8
/* Rows that its loaders and caches hold while they stream. */
#define CACHED_ROWS 640
/* For a colour transform, and a codec's tables and threads. */
#define CODEC_BYTES (8 * DF_MIB)
#define COMMENT_FIELD "png-comment-%d-%s"
#define MOST_COMMENTS 32
#define PIXELS_PER_MILLIMETRE (72 / 25.4)
#define PNG_LEVEL 4

enum { ACCESS_SEQUENTIAL = 1 };
enum { FAIL_ON_ERROR = 2, FAIL_ON_WARNING = 3 };
enum { FORMAT_UCHAR = 0, FORMAT_USHORT = 2 };
enum { FILTER_PAETH = 0x80 };
enum { GREY = 1, CMYK = 15, RGB = 17, SRGB = 22, RGB16 = 25, GREY16 = 26 };

typedef void log_fn(const char *domain, int level, const char *message, void *user);
typedef int64_t write_fn(void *target, const void *data, int64_t size, void *user);

static struct {
    int (*vips_init)(const char *name);
    int (*vips_version)(int part);
    const char *(*vips_version_string)(void);
    size_t (*vips_type_find)(const char *base, const char *name);
    char *(*vips_error_buffer_copy)(void); /* and clears it */
    int (*vips_cache_get_max)(void);
    void (*vips_cache_set_max)(int operations);
    int (*vips_concurrency_get)(void);
    void (*vips_concurrency_set)(int threads);
    void *(*vips_source_new_from_file)(const char *path);
    int (*vips_foreign_is_a_source)(const char *loader, void *source);
    int (*vips_call)(const char *operation, ...);
    int (*vips_image_get_width)(const void *image);
    int (*vips_image_get_height)(const void *image);
    int (*vips_image_get_bands)(const void *image);
    int (*vips_image_get_format)(const void *image);
    int (*vips_image_get_interpretation)(const void *image);
    int (*vips_image_get_orientation)(void *image);
    int (*vips_image_get_n_pages)(void *image);
    size_t (*vips_image_get_typeof)(const void *image, const char *field);
    int (*vips_image_get_int)(const void *image, const char *field, int *out);
    int (*vips_image_get_blob)(const void *image, const char *field, const void **data,
                               size_t *size);
    int (*vips_image_get_string)(const void *image, const char *field, const char **out);
    void (*vips_image_set_string)(void *image, const char *field, const char *text);
    void *(*vips_image_new_from_memory)(const void *data, size_t size, int width, int height,
                                        int bands, int format);
    void *(*vips_target_custom_new)(void);
    void *(*vips_region_new)(void *image);
    void *(*vips_region_fetch)(void *region, int left, int top, int width, int height,
                               size_t *size);
    unsigned (*g_log_set_handler)(const char *domain, int levels, log_fn *handler, void *user);
    void (*g_log_remove_handler)(const char *domain, unsigned handler);
    unsigned long (*g_signal_connect_data)(void *object, const char *signal, write_fn *handler,
                                           void *user, void *destroy, int flags);
    void (*g_object_unref)(void *object);
    void (*g_free)(void *memory);
} vips;
static df_error absence;
DF_STATIC_LOCK(turn);
/* The process that has saved a PNG, or 0. Only saving starts libvips's threads. */
static atomic_int saver;

/* A decoder that cannot stream holds the whole picture, in several forms. */
static const struct loader {
    const char *name;
    int fail_on;
    const char *whole_if; /* the field that tells it; NULL if it never streams */
    int sample_copies;    /* of the samples as we get them */
    int pixel_bytes;      /* beside those */
} loaders[] = {
    {"jpegload_source", FAIL_ON_ERROR, "jpeg-multiscan", 2},
    {"pngload_source", FAIL_ON_ERROR, "interlaced", 1},
    {"webpload_source", FAIL_ON_WARNING, NULL, 0, 20},
    {"gifload_source", FAIL_ON_WARNING, NULL, 0, 12},
    {"tiffload_source", FAIL_ON_ERROR, NULL, 2}, /* one strip may be all of it */
    {"heifload_source", FAIL_ON_ERROR, NULL, 5, 4},
};
#define JPEG (&loaders[0])
#define WEBP (&loaders[2])
#define GIF (&loaders[3])
#define HEIF (&loaders[DF_COUNT(loaders) - 1])

/* libjpeg fills in what it cannot decode, and only warns. Its other warnings are harmless, and so
 * are stray bytes among the headers: those before any marker but a restart (0xd0 to 0xd7) or the
 * end. */
static bool tells_of_damage(const char *message)
{
    static const char stray[] = "extraneous bytes before marker ";
    const char *at = strstr(message, stray);
    const long marker = at ? strtol(at + strlen(stray), NULL, 16) : 0;
    return (strstr(message, "Corrupt JPEG data") && (!at || (marker >= 0xd0 && marker <= 0xd9))) ||
           strstr(message, "Premature end");
}

/* Inside a TIFF, such a warning comes through the log. It belongs to the thread that reads. */
static _Thread_local bool warned_of_damage;

static void take_message(const char *domain, int level, const char *message, void *user)
{
    (void)domain, (void)level, (void)user;
    warned_of_damage |= tells_of_damage(message);
}

/* On one line. */
static df_text take_errors(void)
{
    char *all = vips.vips_error_buffer_copy();
    df_text text = df_format("%.200s", all);
    vips.g_free(all);
    size_t length = strlen(text.text);
    while (length > 0 && text.text[length - 1] == '\n')
        text.text[--length] = '\0';
    for (char *c = text.text; (c = strchr(c, '\n')) != NULL;)
        *c = ' ';
    return text;
}

static void start(void)
{
    const df_import symbols[] = {DF_IMPORT(vips, vips_init),
                                 DF_IMPORT(vips, vips_version),
                                 DF_IMPORT(vips, vips_version_string),
                                 DF_IMPORT(vips, vips_type_find),
                                 DF_IMPORT(vips, vips_error_buffer_copy),
                                 DF_IMPORT(vips, vips_cache_get_max),
                                 DF_IMPORT(vips, vips_cache_set_max),
                                 DF_IMPORT(vips, vips_concurrency_get),
                                 DF_IMPORT(vips, vips_concurrency_set),
                                 DF_IMPORT(vips, vips_source_new_from_file),
                                 DF_IMPORT(vips, vips_foreign_is_a_source),
                                 DF_IMPORT(vips, vips_call),
                                 DF_IMPORT(vips, vips_image_get_width),
                                 DF_IMPORT(vips, vips_image_get_height),
                                 DF_IMPORT(vips, vips_image_get_bands),
                                 DF_IMPORT(vips, vips_image_get_format),
                                 DF_IMPORT(vips, vips_image_get_interpretation),
                                 DF_IMPORT(vips, vips_image_get_orientation),
                                 DF_IMPORT(vips, vips_image_get_n_pages),
                                 DF_IMPORT(vips, vips_image_get_typeof),
                                 DF_IMPORT(vips, vips_image_get_int),
                                 DF_IMPORT(vips, vips_image_get_blob),
                                 DF_IMPORT(vips, vips_image_get_string),
                                 DF_IMPORT(vips, vips_image_set_string),
                                 DF_IMPORT(vips, vips_image_new_from_memory),
                                 DF_IMPORT(vips, vips_target_custom_new),
                                 DF_IMPORT(vips, vips_region_new),
                                 DF_IMPORT(vips, vips_region_fetch),
                                 DF_IMPORT(vips, g_log_set_handler),
                                 DF_IMPORT(vips, g_log_remove_handler),
                                 DF_IMPORT(vips, g_signal_connect_data),
                                 DF_IMPORT(vips, g_object_unref),
                                 DF_IMPORT(vips, g_free)};
    if (!df_loader_bind(LIBRARY, symbols, DF_COUNT(symbols), &absence))
        return;
    const unsigned handler = vips.g_log_set_handler(LOG_DOMAIN, ALL_LOG_LEVELS, take_message, NULL);
    if (vips.vips_version(1) < OLDEST_MINOR)
        df_error_set(&absence, "its version is %s", vips.vips_version_string());
    else if (vips.vips_init("ditfuse") != 0)
        df_error_set(&absence, "it did not start: %s", take_errors().text);
    vips.g_log_remove_handler(LOG_DOMAIN, handler);
}

df_status df_vips_load(df_error *err)
{
    DF_STATIC_ONCE(once);
    df_run_once(&once, start);
    if (!absence.message[0])
        return DF_OK;
    return df_bad_input(err, "pictures need libvips, which cannot be used (%s); " ADVICE,
                        absence.message);
}

static bool has(const struct loader *loader)
{
    return vips.vips_type_find("VipsForeignLoad", loader->name) != 0;
}

json_t *df_vips_describe(void)
{
    if (df_vips_load(NULL) != DF_OK)
        return json_pack("{s:b, s:o}", "found", false, "advice",
                         df_json_text(df_format("for pictures, " ADVICE).text));
    const char *path = df_loader_path_of(vips.vips_version_string());
    const df_text version =
        df_format("%s%s", vips.vips_version_string(), has(HEIF) ? "" : " without HEIC and AVIF");
    return json_pack("{s:b, s:o, s:o}", "found", true, "version", df_json_text(version.text),
                     "path", df_json_text(path ? path : LIBRARY));
}

static df_status blame_the_file(df_text cause, df_error *err)
{
    return df_bad_input(err, "is damaged or cut short; copy it again or save a fresh copy (%s)",
                        cause.text[0] ? cause.text : "libvips could not decode it");
}

static df_status read_layout(const void *image, df_pixel_layout *out, df_error *err)
{
    const int space = vips.vips_image_get_interpretation(image);
    const int format = vips.vips_image_get_format(image), bands = vips.vips_image_get_bands(image);
    const int colours = space == GREY || space == GREY16                  ? 1
                        : space == RGB || space == SRGB || space == RGB16 ? 3
                        : space == CMYK                                   ? 4
                                                                          : 0;
    if (!colours || bands < colours || bands > MOST_BANDS ||
        (format != FORMAT_UCHAR && format != FORMAT_USHORT))
        return df_bad_input(err,
                            "is not grey, RGB or CMYK of 8 or 16 bits; save it as one of those");
    *out = (df_pixel_layout){colours, bands, format == FORMAT_USHORT ? 2 : 1};
    return DF_OK;
}

int64_t df_vips_streaming_bytes(int64_t row_bytes, int64_t rows)
{
    return CODEC_BYTES + df_min(CACHED_ROWS, 4 * rows) * row_bytes;
}

static int64_t decoder_bytes(const struct loader *loader, const df_vips_picture *p,
                             int64_t file_bytes)
{
    int whole = !loader->whole_if;
    if (!whole && vips.vips_image_get_typeof(p->image, loader->whole_if))
        vips.vips_image_get_int(p->image, loader->whole_if, &whole);
    const int64_t pixel = df_pixel_bytes(p->layout);
    const int64_t streaming = df_vips_streaming_bytes(p->width * pixel, p->height);
    if (!whole)
        return streaming;
    return streaming + (loader->whole_if ? 0 : 2 * file_bytes) +
           p->width * p->height * (loader->sample_copies * pixel + loader->pixel_bytes);
}

static df_status read_header(const struct loader *loader, int64_t file_bytes, df_vips_picture *p,
                             df_error *err)
{
    if (vips.vips_call(loader->name, p->source, &p->image, "access", ACCESS_SEQUENTIAL, "fail_on",
                       loader->fail_on, NULL) != 0)
        return blame_the_file(take_errors(), err);
    DF_TRY(read_layout(p->image, &p->layout, err));
    p->is_known = true;
    p->is_jpeg = loader == JPEG;
    p->is_heif = loader == HEIF;
    p->has_more_frames = vips.vips_image_get_n_pages(p->image) > 1;
    p->is_animated = p->has_more_frames && (loader == WEBP || loader == GIF);
    p->width = vips.vips_image_get_width(p->image);
    p->height = vips.vips_image_get_height(p->image);
    p->orientation = vips.vips_image_get_orientation(p->image);
    p->decoder_bytes = decoder_bytes(loader, p, file_bytes);
    size_t size = 0;
    if (vips.vips_image_get_typeof(p->image, "icc-profile-data"))
        vips.vips_image_get_blob(p->image, "icc-profile-data", &p->icc, &size);
    p->icc_size = (int64_t)size;
    return DF_OK;
}

static df_status take_turn(df_vips_picture *out, df_error *err)
{
    *out = (df_vips_picture){0};
    DF_TRY(df_vips_load(err));
    df_lock_take(&turn);
    out->has_turn = true;
    out->log_handler = vips.g_log_set_handler(LOG_DOMAIN, ALL_LOG_LEVELS, take_message, NULL);
    out->cache_size = vips.vips_cache_get_max();
    vips.vips_cache_set_max(0); /* or it would keep the decoder, and all that it holds */
    out->threads = vips.vips_concurrency_get();
    vips.vips_concurrency_set(1); /* its caches of rows grow with this */
    warned_of_damage = false;
    take_errors();
    return DF_OK;
}

df_status df_vips_open(const char *path, int64_t file_bytes, df_vips_picture *out, df_error *err)
{
    DF_TRY(take_turn(out, err));
    out->source = vips.vips_source_new_from_file(path);
    if (!out->source)
        return df_bad_input(err, "%s", take_errors().text);
    for (const struct loader *l = loaders; l < loaders + DF_COUNT(loaders); l++)
        if (has(l) && vips.vips_foreign_is_a_source(l->name, out->source))
            return read_header(l, file_bytes, out, err);
    return DF_OK;
}

df_status df_vips_read_rows(df_vips_picture *p, int64_t first, int64_t count, const uint8_t **out,
                            df_error *err)
{
    size_t size = 0;
    if (!p->region)
        p->region = vips.vips_region_new(p->image);
    vips.g_free(p->rows);
    p->rows = p->region ? vips.vips_region_fetch(p->region, 0, (int)first, (int)p->width,
                                                 (int)count, &size)
                        : NULL;
    const df_text errors = take_errors();
    if (!p->rows || warned_of_damage || tells_of_damage(errors.text))
        return blame_the_file(errors, err);
    *out = p->rows;
    return DF_OK;
}

const char *df_vips_png_comment(const df_vips_picture *p, const char *key)
{
    const char *text = NULL;
    for (int i = 0; i < MOST_COMMENTS && p->image && !text; i++) {
        const df_text field = df_format(COMMENT_FIELD, i, key);
        if (vips.vips_image_get_typeof(p->image, field.text))
            vips.vips_image_get_string(p->image, field.text, &text);
    }
    return text;
}

df_status df_vips_check_saving(df_error *err)
{
    DF_TRY(df_vips_load(err));
    if (!saver || saver == df_host_process())
        return DF_OK;
    return df_bad_input(err, "this process was forked from one that had written a PNG, so libvips "
                             "would wait for threads that are gone; start it afresh, as Python's "
                             "\"spawn\" does");
}

/* Through this a failed write has its cause, and is seen by every version. */
typedef struct sink {
    df_output *file;
    df_error *err;
    df_status status;
} sink;

static int64_t write_bytes(void *target, const void *data, int64_t size, void *user)
{
    (void)target;
    sink *s = user;
    if (s->status == DF_OK)
        s->status = df_output_write(s->file, data, size, s->err);
    return s->status == DF_OK ? size : -1;
}

df_status df_vips_save_png(df_pictures pictures, const char *const comments[][2], int count,
                           df_output *file, df_error *err)
{
    df_vips_picture p;
    sink to = {file, err};
    DF_TRY(df_vips_check_saving(err));
    DF_TRY(take_turn(&p, err));
    saver = df_host_process();
    p.source = vips.vips_image_new_from_memory(
        pictures.rgb, (size_t)(pictures.height * pictures.width * 3), (int)pictures.width,
        (int)pictures.height, 3, FORMAT_UCHAR);
    p.target = vips.vips_target_custom_new();
    bool saved = p.source && p.target &&
                 vips.vips_call("copy", p.source, &p.image, "interpretation", SRGB, "xres",
                                PIXELS_PER_MILLIMETRE, "yres", PIXELS_PER_MILLIMETRE, NULL) == 0;
    for (int i = 0; i < count && saved; i++)
        vips.vips_image_set_string(p.image, df_format(COMMENT_FIELD, i, comments[i][0]).text,
                                   comments[i][1]);
    saved = saved && vips.g_signal_connect_data(p.target, "write", write_bytes, &to, NULL, 0) &&
            vips.vips_call("pngsave_target", p.image, p.target, "compression", PNG_LEVEL, "filter",
                           FILTER_PAETH, NULL) == 0;
    if (!saved && to.status == DF_OK)
        to.status = df_failed(err, "writing %s: libvips: %s", file->path, take_errors().text);
    df_vips_close(&p);
    return to.status;
}

void df_vips_close(df_vips_picture *p)
{
    if (!p->has_turn)
        return;
    void *const objects[] = {p->region, p->image, p->source, p->target};
    vips.g_free(p->rows);
    for (size_t i = 0; i < DF_COUNT(objects); i++)
        if (objects[i])
            vips.g_object_unref(objects[i]);
    take_errors();
    vips.vips_cache_set_max(p->cache_size);
    vips.vips_concurrency_set(p->threads);
    vips.g_log_remove_handler(LOG_DOMAIN, p->log_handler);
    df_lock_release(&turn);
    *p = (df_vips_picture){0};
}
