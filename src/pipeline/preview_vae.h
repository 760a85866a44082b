/* Finding and opening taeh3, once for a pipeline, when a clip first asks for previews. */
#ifndef DF_PIPELINE_PREVIEW_VAE_H
#define DF_PIPELINE_PREVIEW_VAE_H

#include "models/preview/taeh3.h"
#include "options/options.h"

/* Zeroed, it has not been looked for. Close `file` when it is done with. */
typedef struct df_preview_vae {
    bool is_settled;
    df_checkpoint file;
    df_taeh3 *model; /* NULL: previews are by the projection */
} df_preview_vae;

/* A file that --preview-vae names must be good. One that is only found under `folder`, which may be
 * NULL, is passed over with a warning. */
df_status df_preview_vae_open(df_preview_vae *vae, const char *folder, const df_options *options,
                              const df_observer *observer, df_arena *arena, df_error *err);

#endif
