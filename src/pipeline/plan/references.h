/* What a clip's reference pictures cost. Each is in the sequence twice: as rows of latents, and as
 * as many tokens of the prompt. */
#ifndef DF_PIPELINE_PLAN_REFERENCES_H
#define DF_PIPELINE_PLAN_REFERENCES_H

#include "pipeline/clip.h"

/* If --ref-size match would save a quarter or more of a step, adds `references` to the plan. */
df_status df_plan_add_references(const df_clip *clip, json_t *plan);

#endif
