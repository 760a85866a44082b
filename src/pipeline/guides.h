/* A scene's guides: pictures, clips and sounds that are pinned at its frames. They are its last
 * items, and are read and encoded as the others are, but the text encoder does not see them. */
#ifndef DF_PIPELINE_GUIDES_H
#define DF_PIPELINE_GUIDES_H

#include "pipeline/scene.h"

/* Once the scene has its size: probes a guide into `source`, which must be the scene's next, and
 * adds it. Refuses one that does not lie within the clip. */
df_status df_guide_add(df_scene *scene, df_fitter fitter, const df_guide *guide,
                       df_probed_source *source);

/* The frames that are used of so many: 17k + 5, or only the first of fewer than 5. */
int64_t df_guide_length(int64_t frames);
/* What to read for item `index`, which is a guide. */
df_fitted df_guide_request(const df_scene *scene, int index);
/* Cuts that, whether it has been read or not, to what the model takes and the clip has room for. */
void df_guide_trim(const df_scene *scene, int index, df_fitted *fitted);
/* Says what is used of a guide of which `read` frames were read. */
void df_guide_announce(const df_scene *scene, int index, int64_t read, const df_observer *observer);

#endif
