/* MiniMax-H3-Image's DiT, and a DiT with a PDD adapter, have output heads for each step. */
#ifndef DF_MODELS_DIT_STEP_HEADS_H
#define DF_MODELS_DIT_STEP_HEADS_H

#include "models/dit/dit.h"
#include "models/dit/sampler.h"

/* The path of the file that holds the official release's heads; NULL if there is none. */
const char *df_step_heads_file(const df_checkpoint *checkpoint, df_arena *arena);

/* Fills `dit->heads` from that `file` or, if it is NULL, from the bank that ComfyUI stores as the
 * one head. The other layers must be bound. */
df_status df_step_heads_read(df_dit *dit, const char *file, df_arena *arena, df_error *err);

/* PDD has a head for each interval of an even grid at shifts 12 and 3. A step spans several. */
typedef struct df_head_banks {
    df_array weights[DF_STREAM_COUNT], biases[DF_STREAM_COUNT]; /* plain, and head by head */
    int64_t intervals, per_step; /* at most DF_MAX_STEPS, and a divisor of that many */
    const char *owner;
} df_head_banks;

/* Fills `dit->heads` from banks whose heads have the shapes of its output layers. */
df_status df_step_heads_merge(df_dit *dit, const df_head_banks *banks, df_arena *arena,
                              df_error *err);
/* After that, and after any change to the layers before the heads, which each step has a copy of.
 */
void df_step_heads_update(df_dit *dit);

#endif
