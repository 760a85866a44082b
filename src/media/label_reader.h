/* What a film, a picture or a sound that ditfuse may have written says of itself. */
#ifndef DF_MEDIA_LABEL_READER_H
#define DF_MEDIA_LABEL_READER_H

#include "base/error.h"

typedef struct df_media_facts {
    char *label; /* malloc'd; NULL if it has none */
    /* That are really there, or that a sound lasts. 0 if it is damaged, or another program has
     * rewritten it. */
    int64_t frames;
    /* Of numbered PNGs that are all unedited and have one label, gaps or not: the highest number.
     */
    int64_t last_number;
} df_media_facts;

/* `path` is a file of a kind for which df_file_is_media holds, or names numbered PNGs. Free the
 * label after a failure too. */
df_status df_media_facts_read(const char *path, df_media_facts *out, df_error *err);

#endif
