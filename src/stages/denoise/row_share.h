/* The part of a packed sequence that one rank holds. Alone, a process holds all of it. */
#ifndef DF_STAGES_DENOISE_ROW_SHARE_H
#define DF_STAGES_DENOISE_ROW_SHARE_H

#include "base/team.h"
#include "models/dit/packing.h"

typedef struct df_row_share {
    df_range rows;
    df_range inputs[DF_STREAM_COUNT];  /* of a stream's rows: those that it embeds */
    df_range targets[DF_STREAM_COUNT]; /* of a stream's target rows: those among its own */
    /* The row counts to build the embedding and the heads with. Those graphs always end in video,
     * so with several ranks there is one spare video row at the end. */
    df_packing sizes;
} df_row_share;

typedef struct df_rank_load {
    int64_t rows, heads;
    int64_t host_bytes, device_bytes, activation_bytes; /* planned */
    int64_t block_sent_bytes, step_sent_bytes;
} df_rank_load;

df_status df_row_share_of(const df_packing *packing, const df_team *team, df_row_share *out,
                          df_error *err);
/* Turns all rows' indices, from df_packing_indices, into those for `sizes`, in place. */
void df_row_share_indices(const df_row_share *share, const df_packing *packing, int32_t *sources,
                          int32_t *timesteps, int32_t *modulation);

#endif
