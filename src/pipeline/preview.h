/* A preview after each step, for --preview and for a clip's callback. The first rank makes it, and
 * a thread writes the file while the next step runs. */
#ifndef DF_PIPELINE_PREVIEW_H
#define DF_PIPELINE_PREVIEW_H

#include "base/worker.h"
#include "pipeline/pipeline.h"
#include "stages/preview/previewer.h"

/* Its maker sets `pipeline`, and zeroes the rest. It must not move once it is added. */
typedef struct df_previews {
    const df_pipeline *pipeline;
    df_previewer previewer;
    df_preview latest;
    df_worker *writer;
    int64_t offered;
    df_error problem; /* of the writer's latest file; empty if that was written */
    bool warned;
    int shown, written;
    double seconds; /* for which the steps were held up */
} df_previews;

/* Before any work, once the models are open and the call has its own files: refuses a preview of so
 * many frames that could not be written or would replace other work, and looks for taeh3. */
df_status df_previews_prepare(df_pipeline *pipeline, int64_t frames);
/* Whether its format can be written here at all. It runs ffmpeg, so a batch asks only once. */
df_status df_previews_check_format(const df_pipeline *pipeline);

/* The rest do nothing unless previews are wanted. */

df_status df_previews_add(df_previews *previews, const df_denoiser *denoiser);
/* Once the denoiser has taken `step`. A file that cannot be written only warns. */
df_status df_previews_show(df_previews *previews, const df_denoiser *denoiser, int step);
/* Waits for the last file, and reports. Call it before the stage closes, after a failure too. */
void df_previews_finish(df_previews *previews);

#endif
