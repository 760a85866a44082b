/* A GIF's label. It is a comment at the file's end, and then an application's block that gives the
 * comment's offset and the number of frames. An editor that keeps both moves them, which shows.
 *
 * Neither ffmpeg nor libvips writes a GIF's comments. Without a label, a stopped run could not tell
 * its own preview, or a batch its finished clips, from a user's files. */
#ifndef DF_MEDIA_GIF_LABEL_H
#define DF_MEDIA_GIF_LABEL_H

#include "base/output.h"
#include "media/label_reader.h"

/* `file` holds a whole GIF. */
df_status df_gif_add_label(df_output *file, const char *label, int64_t frames, df_error *err);
df_status df_gif_read_facts(const df_mapping *file, df_media_facts *out, df_error *err);

#endif
