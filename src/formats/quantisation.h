/* What a checkpoint says of all its quantised layers at once: in the `quantization_config` of its
 * folder's config.json, or in quanto's map. */
#ifndef DF_FORMATS_QUANTISATION_H
#define DF_FORMATS_QUANTISATION_H

#include "base/json.h"

#define DF_BLOCK_SCALES "weight_scale_inv"
#define DF_USUAL_BLOCK 128

typedef struct df_quantisation {
    const char *problem;            /* why no linear can be bound; else NULL */
    bool is_scaled_fp8;             /* so no 8-bit float is a bare cast */
    int64_t block_rows, block_cols; /* that share a scale; 0 unless its FP8 is scaled by blocks */
    json_t *quanto_map;             /* the types, by layer; may be NULL */
} df_quantisation;

struct df_checkpoint;
/* Fills the checkpoint's. It fails only without memory, so that a folder can still be listed. */
df_status df_quantisation_read(struct df_checkpoint *checkpoint, df_error *err);
/* Adds what decides the weights and is in none of the tensors' files. */
df_digest df_quantisation_add(const df_quantisation *quantisation, df_digest digest);

#endif
