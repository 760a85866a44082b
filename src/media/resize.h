/* Scaling 8-bit pictures, bit for bit as Pillow 12 does: across, and then down. */
#ifndef DF_MEDIA_RESIZE_H
#define DF_MEDIA_RESIZE_H

#include "base/arena.h"
#include "base/error.h"
#include "models/media.h"

typedef enum df_filter { DF_FILTER_LANCZOS, DF_FILTER_BICUBIC, DF_FILTER_BILINEAR } df_filter;

/* Stretches every picture. `to` is [from.count, height, width, 3] and does not overlap `from`. */
df_status df_resize(df_pictures from, df_filter filter, int64_t width, int64_t height, uint8_t *to,
                    df_error *err);

/* The same, but keeps the aspect ratio: scales until the size is covered, and takes the centre. */
df_status df_resize_cover(df_pictures from, df_filter filter, int64_t width, int64_t height,
                          uint8_t *to, df_error *err);

typedef struct df_scaling {
    int64_t from_width, from_height; /* as stored */
    int64_t width, height;           /* upright */
    bool cover;
    df_filter filter;
    int orientation; /* EXIF's 1 to 8; 0 is upright too */
    /* For a mask, in place of laying it over white: a pixel's bytes are its largest channel over
     * black, its alpha, and its smallest channel over black. */
    bool keeps_alpha;
    /* These two are for `cover`. */
    bool cuts_first;     /* the crop is made before the scaling, in whole pixels of the source */
    double pixel_aspect; /* an upright pixel's width over its height; 0 for 1 */
} df_scaling;

/* Either of those two, for upright pictures. */
df_status df_resize_as(df_pictures from, df_scaling scaling, uint8_t *to, df_error *err);

/* Scales pictures that arrive a row at a time, and holds only the rows that the filter spans. The
 * result is that of turning the picture upright first. */
typedef struct df_scaler df_scaler;

/* It lives in the arena, and takes at most df_scaler_bytes. NULL if there is no memory. */
df_scaler *df_scaler_new(df_scaling scaling, df_arena *arena);
int64_t df_scaler_bytes(df_scaling scaling);
/* Starts a picture. `to` is [height, width, 3], and is whole after the last row. */
void df_scaler_begin(df_scaler *scaler, uint8_t *to);
void df_scaler_add_row(df_scaler *scaler, const uint8_t *rgb);

#endif
