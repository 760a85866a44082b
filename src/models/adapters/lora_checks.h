/* Whether an adapter, and each of its modules, can be applied to a DiT as that now is. */
#ifndef DF_MODELS_ADAPTERS_LORA_CHECKS_H
#define DF_MODELS_ADAPTERS_LORA_CHECKS_H

#include "models/adapters/lora_names.h"

/* What rules out the whole file: its kind, its own counts of its tensors, and its use of time. */
df_status df_lora_check_file(const df_dit *dit, const df_checkpoint *file,
                             const df_lora_module *modules, int count, df_error *err);
/* Its tensors are all there, and have the types and shapes that its target calls for. */
df_status df_lora_check_module(const df_dit *dit, const df_checkpoint *file,
                               const df_lora_module *module, df_error *why);
/* Whether not even the user may leave it out. */
bool df_lora_is_essential(const df_lora_module *module);

/* The module's DF_LORA_SET as a weight of its target's shape. Under a checkpoint's name, a linear's
 * may have any format. Sets `used`, unless it is NULL, for the tensors that were read. */
df_status df_lora_bind_replacement(const df_checkpoint *file, const df_lora_module *module,
                                   bool *used, df_weight *out, df_error *err);

#endif
