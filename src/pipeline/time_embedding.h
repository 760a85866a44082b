/* Finding the full model's time embedding for a pruned one. */
#ifndef DF_PIPELINE_TIME_EMBEDDING_H
#define DF_PIPELINE_TIME_EMBEDDING_H

#include "models/adapters/time_curve.h"
#include "options/options.h"

/* Zeroed, there is none. */
typedef struct df_time_embedding {
    df_time_curve curve;
    const char *path; /* that it came from */
    bool is_named;    /* by the user */
} df_time_embedding;

typedef struct df_time_search {
    const df_dit *dit;
    int64_t width;
    const char *folder; /* of models; may be NULL */
    const df_options *options;
    int threads;
    df_arena *arena; /* for the result */
} df_time_search;

/* Takes --time-embedding's, and fails if that does not suit. Without the option, it takes the
 * model's own or one under the folder; if there is none, `out` stays zeroed, and `advice` says what
 * to get. */
df_status df_time_embedding_find(const df_time_search *search, df_time_embedding *out,
                                 df_error *advice, df_error *err);

#endif
