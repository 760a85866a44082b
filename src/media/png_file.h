/* PNG files, through zlib alone, so that a still needs neither ffmpeg nor libvips. */
#ifndef DF_MEDIA_PNG_FILE_H
#define DF_MEDIA_PNG_FILE_H

#include "base/output.h"
#include "ditfuse/media.h"
#include "media/label_reader.h"

/* The first of `pictures`, as 8-bit sRGB. `label` may be NULL, and is its comment. It takes a row
 * and under half a MiB of memory. */
df_status df_png_write(df_output *file, df_pictures pictures, const char *label, df_error *err);
df_status df_png_read_facts(const df_mapping *file, df_media_facts *out, df_error *err);

#endif
