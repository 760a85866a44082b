/* Small pictures of video latents, by taeh3 or by a projection of each latent cell onto a colour.
 * It is a part of another stage, whose workspace it shares. */
#ifndef DF_STAGES_PREVIEW_PREVIEWER_H
#define DF_STAGES_PREVIEW_PREVIEWER_H

#include "ditfuse/media.h"
#include "models/preview/taeh3.h"
#include "runtime/stage.h"

/* taeh3's frames are halved until they are no longer than this, or a pixel a latent cell. */
#define DF_PREVIEW_SIDE 512

/* It must not move once it is added. */
typedef struct df_previewer {
    /* Set by its maker. */
    const df_taeh3 *model; /* NULL for the projection */
    df_latent_size size;
    bool raw; /* for tests of taeh3: `pixels` are F32 from 0 to 1 */

    df_stage *stage;
    df_pictures shape; /* without `rgb` */
    uint8_t *pixels;   /* [frames, height, width, 3] */

    df_taeh3_problem problem;
    df_stack decode, forget;
    df_device_array latent, frames;
    df_device_array memories[2]; /* all of them in each; one is read while the other is written */
    float *staging;
} df_previewer;

/* Adds its graph and arrays to a stage that is not fitted yet, for `runs` previews. */
df_status df_previewer_add(df_previewer *previewer, df_stage *stage, int64_t runs);
/* Fills `pixels` from normalised latents [24, F, H, W]. */
df_status df_previewer_run(df_previewer *previewer, const float *latents);

#endif
