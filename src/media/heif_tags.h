/* The `nclx` colour tags of a HEIC or AVIF picture. libvips ignores them, so they come from its
 * libheif, which is found at run time. */
#ifndef DF_MEDIA_HEIF_TAGS_H
#define DF_MEDIA_HEIF_TAGS_H

#include "media/colour_code.h"
#include "media/colour_profile.h"

typedef struct df_heif_tags {
    df_colour_code code;
    df_primaries primaries; /* that the code stands for */
} df_heif_tags;

/* Zeros if it has none. */
df_status df_heif_read_tags(const char *path, df_heif_tags *out, df_error *err);

#endif
