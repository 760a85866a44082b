/* From a mask as users save it to a value for each latent cell: 1 is regenerated, and 0 is kept. */
#ifndef DF_MEDIA_MASK_H
#define DF_MEDIA_MASK_H

#include "media/fit.h"

/* At the clip's canvas. One picture stands for every frame. */
typedef struct df_mask_pictures {
    df_pictures pictures;
    bool keeps_alpha; /* as in df_scaling; else they are plain RGB */
} df_mask_pictures;

/* What a mask's pixels mean. */
typedef struct df_mask_reading {
    bool by_holes; /* transparent is regenerated, in place of white */
    bool is_blank; /* all of it is transparent */
    bool is_soft;  /* it has areas of grey */
} df_mask_reading;

/* Refuses a mask in colour, and one whose transparency could mean either. */
df_status df_mask_examine(df_fitter fitter, df_mask_pictures mask, df_mask_reading *out);
/* Fills `cells`, [latent_frames, height / 16, width / 16]. A cell of a hard mask is 1 if any of its
 * pixels is. One of a soft mask has its pixels' mean in sixteenths, in its brightest frame. */
void df_mask_cells(df_mask_pictures mask, df_mask_reading reading, int64_t latent_frames,
                   float *cells);

#endif
