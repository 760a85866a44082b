/* The full model's time embedding, for a pruned model's adapters of the full-width AdaLN. */
#ifndef DF_MODELS_ADAPTERS_TIME_CURVE_H
#define DF_MODELS_ADAPTERS_TIME_CURVE_H

#include "models/dit/dit.h"

/* Beside the shards of a pruned model. */
#define DF_AFFINE_FILE "adaln_affine.safetensors"

/* Zeroed, there is none. */
typedef struct df_time_curve {
    df_weight table;  /* each row of the model's, followed by the full embedding at that time */
    df_digest digest; /* of the tensors that it came from */
} df_time_curve;

typedef enum df_curve_source {
    DF_CURVE_NONE,
    DF_CURVE_EMBEDDER, /* the four tensors of time_embedder */
    DF_CURVE_GRID,     /* silu_t_emb_grid */
    DF_CURVE_AFFINE /* adaln_basis and adaln_mean, which suit only the table they were made with */
} df_curve_source;

df_curve_source df_time_curve_source(const df_checkpoint *file);

/* Refuses an embedding that is not `width` wide, or that the pruned `dit`'s table is no linear fit
 * of. The result does not point into `file`. */
df_status df_time_curve_read(const df_dit *dit, const df_checkpoint *file, int64_t width,
                             int threads, df_arena *arena, df_time_curve *out, df_error *err);

#endif
