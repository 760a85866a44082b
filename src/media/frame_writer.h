/* Writing numbered PNGs. They gather in a hidden folder, and get their names once all are whole. */
#ifndef DF_MEDIA_FRAME_WRITER_H
#define DF_MEDIA_FRAME_WRITER_H

#include "base/output.h"
#include "ditfuse/media.h"

df_status df_frames_add(const df_output_set *set, const char *pattern, int64_t number,
                        df_pictures picture, const char *label, df_error *err);
/* Also removes the later frames of a longer clip that ditfuse wrote there. */
df_status df_frames_commit(const df_output_set *set, const char *pattern, int64_t count,
                           df_error *err);

#endif
