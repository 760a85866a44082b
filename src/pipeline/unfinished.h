/* What an unfinished run expects its clip to be: the clean estimate of its last step. Its state
 * holds that for `decode`. Resuming does not need it, so it has a checksum of its own. */
#ifndef DF_PIPELINE_UNFINISHED_H
#define DF_PIPELINE_UNFINISHED_H

#include "pipeline/latents.h"

/* Adds the state's `estimate`, if it has one, to what df_latents_write adds. */
void df_unfinished_write(const df_latents *state, df_writer *writer);
/* Puts the estimate in place of the values of a state that was read from `file`. Its settings, now
 * in `arena`, get the step, so that its clip cannot pass for the finished one. */
df_status df_unfinished_read(const df_checkpoint *file, df_arena *arena, df_latents *state,
                             df_error *err);

#endif
