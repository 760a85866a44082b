/* Still pictures, through libvips. */
#ifndef DF_MEDIA_STILL_H
#define DF_MEDIA_STILL_H

#include "media/input.h"

/* Leaves `out` as it is for a file in none of libvips' formats. Errors leave out the path. */
df_status df_still_probe(df_fitter fitter, int64_t file_bytes, df_media_info *out);

#endif
