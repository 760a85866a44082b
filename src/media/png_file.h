/* A labelled PNG. Editors may keep its label, so a second comment has a digest of its pixels. */
#ifndef DF_MEDIA_PNG_FILE_H
#define DF_MEDIA_PNG_FILE_H

#include "base/output.h"
#include "ditfuse/media.h"
#include "media/label_reader.h"

/* The first of `pictures`, as 8-bit sRGB. `label` may be NULL. */
df_status df_png_write(df_output *file, df_pictures pictures, const char *label, df_error *err);
/* Of one file, whatever its name holds. */
df_status df_png_read_facts(const char *path, df_media_facts *out, df_error *err);

#endif
