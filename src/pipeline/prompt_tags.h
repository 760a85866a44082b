/* Tags in a prompt that would be read as mere words, though their writer meant more. */
#ifndef DF_PIPELINE_PROMPT_TAGS_H
#define DF_PIPELINE_PROMPT_TAGS_H

#include "pipeline/scene.h"

#define DF_PROMPT_INSIST "add --literal-prompt to have it read as words"

/* Refuses <lora:...>, which other programs act on, and <Picture N>, <Video N> or <Audio N> where
 * the scene has no such input. */
df_status df_prompt_check_tags(const df_scene *scene, df_error *err);

#endif
