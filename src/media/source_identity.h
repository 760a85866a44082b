/* Telling one source from another without decoding it, for those that are read a stretch at a time
 * through a long run. */
#ifndef DF_MEDIA_SOURCE_IDENTITY_H
#define DF_MEDIA_SOURCE_IDENTITY_H

#include "base/file_info.h"
#include "base/hash.h"
#include "media/source.h"

/* Zeroed, there is no source. */
typedef struct df_source_identity {
    df_digest digest; /* of its file's bytes, or of its values in memory */
    const char *path;
    df_file_info file;
} df_source_identity;

/* Keeps the source's path. */
df_status df_source_identify(const df_probed_source *source, df_source_identity *out,
                             df_error *err);
/* Fails if its path no longer leads to those bytes. */
df_status df_source_check_unchanged(const df_source_identity *source, df_error *err);

#endif
