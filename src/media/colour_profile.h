/* Converting a picture's own colours to sRGB with Little CMS, which libvips brings with it and
 * which is found at run time. */
#ifndef DF_MEDIA_COLOUR_PROFILE_H
#define DF_MEDIA_COLOUR_PROFILE_H

#include "base/error.h"

/* Interleaved, unsigned samples. */
typedef struct df_pixel_layout {
    int colours;      /* 1 for grey, 3 for RGB, 4 for CMYK */
    int bands;        /* the first beyond the colours is alpha, not premultiplied */
    int sample_bytes; /* 1 or 2 */
    bool big_endian;
} df_pixel_layout;

static inline int64_t df_pixel_bytes(df_pixel_layout layout)
{
    return (int64_t)layout.bands * layout.sample_bytes;
}

/* CIE x and y of red, green, blue and white. */
typedef struct df_primaries {
    double xy[4][2];
} df_primaries;

typedef struct df_colour_profile df_colour_profile;

/* From an ICC profile, for little-endian pixels. `*out` is NULL where the samples are right as they
 * are: the profile is sRGB's, or is for other colours than the picture has. */
df_status df_colour_profile_read(const void *icc, int64_t size, df_pixel_layout layout,
                                 df_colour_profile **out, df_error *err);
/* For RGB with these primaries and sRGB's curve. */
df_status df_colour_profile_make(const df_primaries *primaries, df_pixel_layout layout,
                                 df_colour_profile **out, df_error *err);
/* To `count` pixels of 8-bit sRGB. Alpha is left out. */
void df_colour_profile_apply(const df_colour_profile *profile, const uint8_t *pixels, int64_t count,
                             uint8_t *rgb);
/* Accepts NULL. */
void df_colour_profile_free(df_colour_profile *profile);

#endif
