/* What an adapter does to a weight itself: adding to its vectors, scaling its rows, or replacing
 * it. Changed vectors are F32 copies in the arena. Shapes have been checked. */
#ifndef DF_MODELS_ADAPTERS_EDITS_H
#define DF_MODELS_ADAPTERS_EDITS_H

#include "models/adapters/lora_names.h"

/* The bits of a weight's `edits`. */
enum {
    DF_EDIT_SET = 1,
    DF_EDIT_ADDED = 2,
    DF_EDIT_SET_BIAS = 4,
    DF_EDIT_ADDED_BIAS = 8,
    DF_EDIT_SCALED = 16
};

/* For a norm or a table. */
df_status df_edit_add(df_weight *weight, df_array diff, float strength, df_arena *arena,
                      df_error *err);
df_status df_edit_add_bias(const df_lora_target *target, df_array diff, float strength,
                           df_arena *arena, df_error *err);
/* `gains` has one for each of the target's rows. */
df_status df_edit_scale_rows(const df_lora_target *target, const float *gains, df_arena *arena,
                             df_error *err);

/* These refuse to undo what another adapter did. The weight keeps its bias and its side path. */
df_status df_edit_set(const df_lora_target *target, df_weight with, df_error *err);
df_status df_edit_set_bias(df_weight *weight, df_array with, df_error *err);

#endif
