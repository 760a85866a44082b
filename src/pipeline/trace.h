/* One block's inputs, saved during a run so that the lab can replay them. docs/lab.md describes
 * the file. */
#ifndef DF_PIPELINE_TRACE_H
#define DF_PIPELINE_TRACE_H

#include "base/hash.h"
#include "pipeline/latents.h"
#include "pipeline/pipeline.h"

#define DF_TRACE_VERSION 1
/* The output is hashed in groups of this many rows, and the last row of each is kept. */
#define DF_TRACE_GROUP 32

/* The block's inputs come first, in the order of its graph's. */
enum {
    DF_TRACE_INPUT,
    DF_TRACE_MODULATION,
    DF_TRACE_TAGS,
    DF_TRACE_COSINES,
    DF_TRACE_SINES,
    DF_TRACE_POSITIONS,
    DF_TRACE_OUTPUT_ROWS,
    DF_TRACE_TENSORS
};

typedef struct df_trace_tensor {
    const char *name;
    df_dtype dtype;
    df_shape shape;
    int64_t bytes;
} df_trace_tensor;

/* A trace that is being written. Its maker sets `report`. */
typedef struct df_trace {
    const df_pipeline *pipeline;
    df_denoiser *denoiser;
    void *tensors[DF_TRACE_TENSORS];
    float *group;    /* [DF_TRACE_GROUP, D] */
    df_text written; /* the checksum of this run's trace; empty until there is one */
} df_trace;

df_trace_tensor df_trace_tensor_of(const df_denoiser *denoiser, int index);
/* Of the weights that a block multiplies with, whatever the layout of their file. */
df_text df_trace_weights_digest(const df_dit *dit, int block);
/* All beside the weights and inputs that can change the block's output. NULL without memory. */
json_t *df_trace_settings(const df_denoiser *denoiser);
/* Of the tensors, and of the metadata that a replay depends on. */
df_text df_trace_checksum(const df_denoiser *denoiser, const void *const *tensors,
                          const json_t *metadata);

/* For a df_denoiser_setup whose user is a df_trace. The first checks the options and reserves what
 * they ask for; the second writes the trace around the block that they name. */
df_status df_trace_add(df_denoiser *denoiser, void *trace);
df_block_hook df_trace_between_blocks;
/* A run that resumes past the step to trace is refused, unless it wrote that very file before. */
df_status df_trace_check_resume(const df_pipeline *pipeline, const df_latents *resumed);

#endif
