/* Checking and copying what the caller of a transformer holds in memory. */
#ifndef DF_PIPELINE_TRANSFORMER_ARRAYS_H
#define DF_PIPELINE_TRANSFORMER_ARRAYS_H

#include "models/dit/request.h"

/* The sizes and the masks alone. */
df_status df_inputs_sizes(const df_dit_inputs *inputs, df_request *out, df_error *err);
/* `out` borrows from `copy`, and its target is zeros. Close `copy` after a failure too. */
df_status df_inputs_copy(const df_dit_inputs *inputs, df_checkpoint *copy, df_request *out,
                         df_error *err);
/* `name` is as for df_checkpoint_in_memory. */
df_status df_adapter_copy(const df_adapter *adapter, const char *name, df_checkpoint *copy,
                          df_error *err);

#endif
