/* The colour that a latent cell roughly decodes to. */
#ifndef DF_STAGES_PREVIEW_PROJECTION_H
#define DF_STAGES_PREVIEW_PROJECTION_H

#include "base/common.h"

/* `latents` has 24 normalised channels, `stride` apart, of `cells` values. `rgb` is [cells, 3]. */
void df_project_latents(const float *latents, int64_t stride, int64_t cells, uint8_t *rgb);

#endif
