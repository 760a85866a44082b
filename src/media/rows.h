/* From the rows that a decoder gives to a picture as the model takes it: 8-bit sRGB, laid over
 * white, upright and scaled. */
#ifndef DF_MEDIA_ROWS_H
#define DF_MEDIA_ROWS_H

#include "media/colour_profile.h"
#include "media/resize.h"

typedef struct df_rows {
    df_pixel_layout layout;
    const df_colour_profile *profile; /* NULL: grey and RGB are sRGB, and CMYK is plain ink */
    int64_t width;
    df_scaler *scaler;
    uint8_t *rgb; /* one row */
    bool keeps_alpha;
} df_rows;

/* It lives in the arena, and takes at most df_rows_bytes. */
df_status df_rows_open(df_pixel_layout layout, const df_colour_profile *profile, df_scaling scaling,
                       df_arena *arena, df_rows *out, df_error *err);
int64_t df_rows_bytes(df_scaling scaling);
/* After df_scaler_begin. */
void df_rows_add(const df_rows *rows, const uint8_t *row);

#endif
