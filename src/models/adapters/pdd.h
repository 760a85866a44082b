/* The banks of output heads in a PDD adapter. */
#ifndef DF_MODELS_ADAPTERS_PDD_H
#define DF_MODELS_ADAPTERS_PDD_H

#include "models/adapters/lora_config.h"

bool df_pdd_is_bank(const df_lora_module *module);
/* Gives `dit` its heads if the adapter has any, or says that it has, and sets `used` for them. */
df_status df_pdd_attach(df_dit *dit, const df_lora *lora, const df_lora_module *modules, int count,
                        bool *used, df_arena *arena, df_error *err);

#endif
