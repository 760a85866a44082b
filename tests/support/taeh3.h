/* Making taeh3 files, and running the previewer on tensors. */
#ifndef DF_TESTS_SUPPORT_TAEH3_H
#define DF_TESTS_SUPPORT_TAEH3_H

#include "stages/preview/previewer.h"
#include "support/tensors.h"

/* A narrow one with seeded F16 weights, and a stray tensor of its encoder. */
void taeh3_synthesise(const char *path);
/* The frames [F, H, W, 3] of latents [24, T, h, w], as U8 or, if `raw`, as F32. A `path` of NULL
 * asks for the projection. A CPU previews twice, so that what is left of the first time would show.
 */
tensor *preview_latents(df_stage_context setting, const char *path, const tensor *latents,
                        bool raw);
/* The largest difference from the frames of cases/shortcuts/taeh3.expected.safetensors. */
double taeh3_case_error(df_stage_context setting);

#endif
