/* A stream's part in a run with masks. Without a mask, none of these does anything. */
#ifndef DF_STAGES_DENOISE_MASKED_STREAM_H
#define DF_STAGES_DENOISE_MASKED_STREAM_H

#include "models/dit/packing.h"
#include "runtime/stage.h"

/* Zeroed, it has no mask. `rows` below are all the stream's rows, conditions included. */
typedef struct df_masked_stream {
    df_masked_rows target;
    int64_t condition_values; /* before the target's */
    float *input;             /* `rows`, as the model is shown them */
} df_masked_stream;

void df_masked_stream_reserve(df_masked_stream *masked, df_stage *stage, const df_packing *packing,
                              df_stream stream);
/* Reads the request's source, which only the first rank need have. */
df_status df_masked_stream_start(df_masked_stream *masked, const df_stage_context *context,
                                 const df_packing *packing, df_stream stream);
/* The rows to show the model. */
const float *df_masked_stream_input(df_masked_stream *masked, const float *rows);
/* See df_masked_velocity and df_masked_finish. `x` is the target's part of `rows`. */
void df_masked_stream_steer(const df_masked_stream *masked, float sigma, const float *x,
                            float *velocity);
void df_masked_stream_finish(const df_masked_stream *masked, float *x);

#endif
