/* Listing the checkpoints and tokenizers under a folder, and under those that its ComfyUI
 * install adds (extra_paths.h). Only headers are read. */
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
    df_purpose purpose;
    bool lacks_tower; /* of a text encoder */
    int64_t bytes;
    df_file_id file; /* its first */
} df_found;

/* `*out` is in the order of the paths, and lives in the arena. */
df_status df_scan_models(const char *folder, df_arena *arena, df_found **out, df_error *err);
/* What a name that the user gave can mean, be it a part's or a LoRA's. That is the name itself if
 * it is in the working folder or says where it starts; else the path from `folder`; else each
 * different file or folder under `folder` whose path ends with it, as with a bare file name. Only
 * `path` is described. `*out` is NULL if there is none. `folder` may be NULL. */
df_status df_look_up(const char *folder, const char *name, df_arena *arena, df_found **out,
                     df_error *err);
/* The same where it must mean exactly one. */
df_status df_look_up_one(const char *folder, const char *name, df_arena *arena, const char **out,
                         df_error *err);

#endif
