/* MiniMax-H3-Image's references. Each is made twice: for the vision tower, and for the VAE. */
#ifndef DF_PIPELINE_PICTURES_TO_EDIT_H
#define DF_PIPELINE_PICTURES_TO_EDIT_H

#include "pipeline/scene.h"

/* Sets the sizes of both copies of item `index`, by the scene's `reference_size`. */
void df_picture_to_edit_size(df_scene *scene, int index);
/* Makes the VAE's copy, once the tower's has been read. */
df_status df_picture_to_edit_read(df_scene *scene, int index, const df_observer *observer,
                                  df_error *err);
/* Adds what that takes to what the tower's does. */
df_source_memory df_picture_to_edit_add_memory(const df_scene *scene, int index,
                                               df_source_memory tower);

#endif
