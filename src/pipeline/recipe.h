/* The options that follow from an opened DiT and its adapters. */
#ifndef DF_PIPELINE_RECIPE_H
#define DF_PIPELINE_RECIPE_H

#include "models/dit/request.h"
#include "pipeline/opened_dit.h"

/* Once the DiT is bound and its adapters' files are open, but before they are attached: sets
 * `few_step`, and the alpha of a few-step adapter. */
df_status df_recipe_choose(df_opened_dit *opened, const df_options *options, df_error *err);

/* Sets what the user has not: the recipe's options, VSA for a model with gates, and the schedule
 * of a model with a head for each step. Says so, and adds `recipe` to the report. Refuses what such
 * a model cannot do. Call it once for each call's options, before the device is taken. */
df_status df_recipe_follow(const df_opened_dit *opened, df_options *options,
                           const df_observer *observer, json_t *report, df_error *err);

/* After that: a list of the names of those options of DF_RECIPE_OPTIONS that differ from what the
 * recipe, or its absence, would give. */
json_t *df_recipe_departures(const df_opened_dit *opened, const df_options *options);
#define DF_RECIPE_OPTIONS                                                                          \
    "steps sigmas sampler schedule shift-video shift-audio attention vsa-sparsity"

/* Warns if the recipe was not made for such a clip. */
void df_recipe_check_task(const df_opened_dit *opened, int conditions, bool references,
                          const df_observer *observer);

#endif
