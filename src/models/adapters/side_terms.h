/* Adding terms to a linear's side path. The tensors are plain, have the shapes that the target
 * calls for, and stay where they are. Each call fails if the linear has no places left. */
#ifndef DF_MODELS_ADAPTERS_SIDE_TERMS_H
#define DF_MODELS_ADAPTERS_SIDE_TERMS_H

#include "models/adapters/lora_names.h"

/* scale * B A. All of a linear's pairs are stacked into one term, except those with `gains`, a
 * factor for each of the target's rows, which share another. */
df_status df_side_add_pair(const df_lora_target *target, const df_stored *a, const df_stored *b,
                           float scale, const float *gains, df_arena *arena, df_error *err);
/* scale * kron(w1, w2) of the module's LoKr factors. Only w1, the small one, is multiplied out. */
df_status df_side_add_kronecker(const df_lora_module *module, float scale, df_arena *arena,
                                df_error *err);
/* scale * `matrix` */
df_status df_side_add_matrix(const df_lora_target *target, const df_stored *matrix, float scale,
                             df_arena *arena, df_error *err);

#endif
