/* What an MP4 that ditfuse may have written says of itself, through ffprobe. */
#ifndef DF_MEDIA_MP4_READER_H
#define DF_MEDIA_MP4_READER_H

#include "base/error.h"

typedef struct df_mp4_facts {
    char *comment; /* malloc'd; NULL if it has none */
    int64_t
        frames; /* that are really there; 0 if it is damaged, or another program has rewritten it */
} df_mp4_facts;

df_status df_mp4_read(const char *path, df_mp4_facts *out, df_error *err);

#endif
