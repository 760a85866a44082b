/* DoRA: each row of W + scale B A is rescaled to a length that the adapter gives. */
#ifndef DF_MODELS_ADAPTERS_DORA_H
#define DF_MODELS_ADAPTERS_DORA_H

#include "models/adapters/lora_names.h"

/* The factor for each of the target's rows: its magnitude over its length. It reads all those rows
 * of W, on `threads` threads, and multiplies them by A. */
df_status df_dora_gains(const df_lora_module *module, double scale, int threads, float *out,
                        df_error *err);

#endif
