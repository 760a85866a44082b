/* Scaling 8-bit pictures, bit for bit as Pillow 12 does: across, and then down. */
#ifndef DF_MEDIA_RESIZE_H
#define DF_MEDIA_RESIZE_H

#include "base/error.h"
#include "models/media.h"

typedef enum df_filter { DF_FILTER_LANCZOS, DF_FILTER_BICUBIC } df_filter;

/* Stretches every picture. `to` is [from.count, height, width, 3] and does not overlap `from`. */
df_status df_resize(df_pictures from, df_filter filter, int64_t width, int64_t height, uint8_t *to,
                    df_error *err);

/* The same, but keeps the aspect ratio: scales until the size is covered, and takes the centre. */
df_status df_resize_cover(df_pictures from, df_filter filter, int64_t width, int64_t height,
                          uint8_t *to, df_error *err);

/* The most that either takes while it runs. */
int64_t df_resize_bytes(int64_t from_width, int64_t from_height, int64_t width, int64_t height);

#endif
