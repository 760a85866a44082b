/* The kernels that the user has chosen for the DiT's blocks: a plug-in's, and tuned plans. */
#ifndef DF_STAGES_DENOISE_CHOSEN_KERNELS_H
#define DF_STAGES_DENOISE_CHOSEN_KERNELS_H

#include "options/options.h"
#include "runtime/plugin.h"
#include "runtime/stage.h"
#include "runtime/tuning.h"

/* Zeroed, it has loaded nothing yet. */
typedef struct df_chosen_kernels {
    df_loaded_plugin plugin;
    df_tuning tuning;
    bool tuning_loaded, announced;
    /* A bit for each of the back end's plans that a stage uses; blocks may differ in format. */
    uint32_t used[DF_TUNED_STAGES];
} df_chosen_kernels;

/* A label's stage, before any that were fused into it, and the number of a node's; -1 for a node
 * that has no plans. */
const char *df_tuned_stage_name(int stage);
int df_tuned_stage(const df_node *node);

/* Loads the plug-in that the options name, unless it is loaded. */
df_status df_chosen_open(df_chosen_kernels *chosen, const df_options *options, df_error *err);
/* Forgets all but that, for work that may choose otherwise. */
void df_chosen_reset(df_chosen_kernels *chosen);
/* Gives them to a program, which is a block or a part of one. */
df_status df_chosen_apply(df_chosen_kernels *chosen, const df_options *options, df_program *program,
                          const df_stage_context *context);
/* Once the programs are added: says what they use, and fails if the plug-in would never run
 * or plans that were asked for by name are missing. */
df_status df_chosen_announce(df_chosen_kernels *chosen, const df_options *options,
                             const df_stage_context *context);
/* Adds `kernel_plugin` and `tuned_plans` to `object`, where there are any. For `settings`, only
 * what can change the result. */
void df_chosen_describe(const df_chosen_kernels *chosen, const df_device *device, bool settings,
                        json_t *object);
void df_chosen_close(df_chosen_kernels *chosen);

#endif
