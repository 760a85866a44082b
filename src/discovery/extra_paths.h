/* The folders that a ComfyUI install adds to its own in extra_model_paths.yaml, or the Desktop app
 * in extra_models_config.yaml. */
#ifndef DF_DISCOVERY_EXTRA_PATHS_H
#define DF_DISCOVERY_EXTRA_PATHS_H

#include "base/arena.h"
#include "base/error.h"

typedef struct df_extra_folder {
    struct df_extra_folder *next;
    const char *path; /* absolute */
    const char *kind; /* the key that lists it; "base_path" for one with a problem */
    /* For a base_path or an absolute path that leads nowhere, as on a disk that is not mounted: the
     * file, the line and that. Else NULL. Other absent folders are left out, as most files list
     * some. */
    const char *problem;
} df_extra_folder;

/* `folder` is the install's root or its `models`. `*out` is NULL without such a file, and lives in
 * the arena. */
df_status df_read_extra_paths(const char *folder, df_arena *arena, df_extra_folder **out,
                              df_error *err);

#endif
