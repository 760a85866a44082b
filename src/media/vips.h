/* Decoding pictures and encoding PNGs with libvips, which is found at run time.
 *
 * A host program may use libvips too, so none of its settings is changed for good. Only loaders
 * that it trusts with any input are called, by name. While a picture is open its warnings are taken
 * and not printed, its cache is off, and it has one thread. */
#ifndef DF_MEDIA_VIPS_H
#define DF_MEDIA_VIPS_H

#include "base/json.h"
#include "base/output.h"
#include "ditfuse/media.h"
#include "media/colour_profile.h"

/* Loads and starts it, once. The error says what to install. */
df_status df_vips_load(df_error *err);
/* For `doctor`: whether it is found, with its version and path, or what to do. */
json_t *df_vips_describe(void);
/* What the library keeps of the process's memory once it is loaded. */
#define DF_VIPS_RESIDENT_BYTES (16 * DF_MIB)

/* Zeroed, it is closed. One thread at a time has one open; others wait. */
typedef struct df_vips_picture {
    bool is_known; /* false for a file in none of its formats, of which the rest is unset */
    bool is_jpeg, is_heif, has_more_frames;
    bool is_animated;      /* those frames are a film's, and no pages or variants */
    int64_t width, height; /* as stored */
    int orientation;       /* EXIF's 1 to 8 */
    df_pixel_layout layout;
    const void *icc; /* NULL without a profile */
    int64_t icc_size;
    int64_t decoder_bytes; /* the most that reading its rows takes */

    bool has_turn;
    int cache_size, threads; /* the host's settings */
    unsigned log_handler;
    void *source, *target, *image, *region, *rows;
} df_vips_picture;

/* Reads the header of a regular file of `file_bytes`. Close `out` after a failure too. Errors
 * leave out the path. */
df_status df_vips_open(const char *path, int64_t file_bytes, df_vips_picture *out, df_error *err);
void df_vips_close(df_vips_picture *picture);

#define DF_VIPS_STRIP_ROWS 16
/* Up to that many rows, valid until the next call. Ask for each in turn, from the top. */
df_status df_vips_read_rows(df_vips_picture *picture, int64_t first, int64_t count,
                            const uint8_t **out, df_error *err);
/* The text of a PNG's comment with that key, valid until rows are read; else NULL. */
const char *df_vips_png_comment(const df_vips_picture *picture, const char *key);

/* The most that it takes to read or write a picture by rows, beside the library itself. */
int64_t df_vips_streaming_bytes(int64_t row_bytes, int64_t rows);
/* Whether this process can write a PNG. The error says what to do. */
df_status df_vips_check_saving(df_error *err);
/* The first of `pictures`. Each comment is a key and a text. */
df_status df_vips_save_png(df_pictures pictures, const char *const comments[][2], int count,
                           df_output *file, df_error *err);

#endif
