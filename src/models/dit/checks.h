/* Refusing checkpoints that would load and then give a wrong clip. */
#ifndef DF_MODELS_DIT_CHECKS_H
#define DF_MODELS_DIT_CHECKS_H

#include "models/dit/dit.h"

/* Before binding: is it a whole H3 DiT of a kind that ditfuse computes? */
df_status df_dit_check_supported(const df_dit *dit, df_error *err);
/* Refuses a tensor that binding did not use, unless it is known to be harmless. */
df_status df_dit_check_leftovers(const df_dit *dit, bool *used, const df_observer *observer,
                                 df_error *err);
/* A folder's config.json, if it has one, must agree with the tensors and the fixed constants. */
df_status df_dit_check_config(const df_dit *dit, df_error *err);

#endif
