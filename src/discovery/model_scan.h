/* Listing the checkpoints and tokenizers under a folder. Only headers are read. */
#ifndef DF_DISCOVERY_MODEL_SCAN_H
#define DF_DISCOVERY_MODEL_SCAN_H

#include "base/file_info.h"
#include "models/identify.h"

typedef struct df_found {
    struct df_found *next;
    const char *path;    /* for df_checkpoint_open, or a tokenizer's folder */
    const char *problem; /* why it cannot be used, starting with a path; else NULL */
    bool is_tokenizer;
    df_part part;
    bool is_h3;
    int64_t bytes;
    df_file_id file; /* its first */
} df_found;

/* `*out` is in the order of the paths, and lives in the arena. */
df_status df_scan_models(const char *folder, df_arena *arena, df_found **out, df_error *err);

#endif
