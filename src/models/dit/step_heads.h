/* MiniMax-H3-Image's DiT has an output head, and a sigma, for each step. */
#ifndef DF_MODELS_DIT_STEP_HEADS_H
#define DF_MODELS_DIT_STEP_HEADS_H

#include "models/dit/dit.h"

/* The path of the file that holds the official release's heads; NULL if there is none. */
const char *df_step_heads_file(const df_checkpoint *checkpoint, df_arena *arena);

/* Fills `dit->heads` from that `file` or, if it is NULL, from the bank that ComfyUI stores as the
 * one head. The other layers must be bound. */
df_status df_step_heads_read(df_dit *dit, const char *file, df_arena *arena, df_error *err);

#endif
