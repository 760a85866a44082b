/* The scenes of a film's parts, cut from the film's own. Parts are numbered as in film.h. */
#ifndef DF_PIPELINE_FILM_PART_SCENES_H
#define DF_PIPELINE_FILM_PART_SCENES_H

#include "pipeline/scene.h"

/* How many pieces the film to extend is encoded in; 0 if nothing of it is. */
int df_film_pieces(const df_scene *film);

/* Its items are the film's, read or not as those are, and what it edits is unread. A guide's sound
 * is copied into `arena`; with NULL for that, it has only a size. False without memory.
 *
 * A piece is an edit that keeps everything. Of its `window`, `end` is how far the reel takes it. */
bool df_part_scene(const df_scene *film, int index, df_arena *arena, df_scene *out);
/* After df_scene_request: gives it the film's own audio length, and the overlap as a last guide. */
void df_window_request(const df_scene *film, df_film_window window, df_request *request);

/* Refuses a guide that no window can hold. */
df_status df_film_check_guides(const df_scene *film, df_error *err);

#endif
