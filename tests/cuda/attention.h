/* Running quantised and sparse attention in the CUDA tests. */
#ifndef DF_TESTS_CUDA_ATTENTION_H
#define DF_TESTS_CUDA_ATTENTION_H

#include "cuda/suite.h"

#define EACH_MODE(mode)                                                                            \
    for (df_attention_mode mode = DF_ATTENTION_SAGE2; (mode) <= DF_ATTENTION_SOL_INT8; (mode)++)

typedef struct attention_problem {
    df_attention_method method; /* with `queries` and `keys` */
    int64_t heads;
    const float *qkv[3]; /* dense, and exact in BF16 */
    bool two_stage;
    int64_t chunk_rows;
    bool checked; /* by spot checks */
} attention_problem;

typedef struct attention_result {
    float *out;
    int32_t *routes;
    uint8_t *v_codes; /* padded with zeros to two bytes a code */
    float *v_stats;
} attention_result;

/* The device sees q, k and v as views of one projection, with NaN in every element around them. */
attention_result attend_on(df_device *device, const attention_problem *problem);

#endif
