/* MiniMax-H3-Image's DiT, and a DiT with a PDD adapter, have output heads for each step. */
#ifndef DF_MODELS_DIT_STEP_HEADS_H
#define DF_MODELS_DIT_STEP_HEADS_H

#include "models/dit/dit.h"
#include "models/dit/sampler.h"

/* Sets `heads.are_layers`, or else `heads.file` if the official release's is there. */
void df_step_heads_find(df_dit *dit, df_arena *arena);
/* Whether either is set, so that the DiT has no use for a head of the usual name. */
static inline bool df_step_heads_are_apart(const df_dit *dit)
{
    return dit->heads.are_layers || dit->heads.file;
}

/* Fills `dit->heads` from there, or else from the bank that ComfyUI stores as the one head. The
 * other layers must be bound. `used` has a flag for each tensor of the checkpoint. */
df_status df_step_heads_read(df_dit *dit, bool *used, df_arena *arena, df_error *err);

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
