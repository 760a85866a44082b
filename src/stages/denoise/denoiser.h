/* Runs the DiT's graphs and the sampler, step by step, on a job's engine. */
#ifndef DF_STAGES_DENOISE_DENOISER_H
#define DF_STAGES_DENOISE_DENOISER_H

#include "models/dit/graphs.h"
#include "pipeline/ranks.h"
#include "pipeline/trace.h"
#include "runtime/stage.h"
#include "stages/denoise/attention_error.h"
#include "stages/denoise/row_share.h"

/* A part of the model, with the program of each of its `count` blocks. */
typedef struct df_compiled_part {
    const df_dit_part *part;
    const df_program **programs;
    int count;
} df_compiled_part;

/* One stream's rows. `velocity` and `previous` cover the target alone. */
typedef struct df_stream_state {
    float *rows, *velocity, *previous;
    void *device_rows, *device_velocity;
} df_stream_state;

typedef struct df_denoiser {
    df_job *job;
    const df_dit *dit;
    df_packing packing;
    df_row_share share; /* of the rows, on the device; the host holds whole streams */
    df_rank_load load;
    df_sigmas sigmas;
    int window;    /* the steps whose modulation is tabulated at once: all, if memory allows */
    int tabulated; /* the first step of the window in `tables`, or -1 */
    df_cost cost;
    df_compiled_part text_in, refiner, time, block_tables, final_table, embed, blocks, heads;
    df_attention_policy policy;
    df_compiled_part sparse_blocks; /* take the place of `blocks` where the policy says so */
    df_sparsity sparsity;           /* of the steps so far */
    df_attention_errors attention_errors;
    int32_t *exact_pairs; /* [heads] */
    int64_t pair_stride;  /* between blocks, in `device_pairs`; 0 if none is sparse */

    void *staging; /* host memory for any one upload */
    df_stream_state streams[DF_STREAM_COUNT];
    /* On the device. */
    void *conditioning, *text, *x, *cosines, *sines, *sources, *timesteps, *modulation_rows;
    void *time_features, *time_rows, *embedding;
    int32_t *device_pairs;
    char *tables; /* [blocks][window][timesteps, 18 D], then the final layer's */

    df_trace_buffers trace;
    int block; /* that a step is running, or -1 outside the blocks */
    df_progress progress;
    double done, total; /* operations of the current stage */
    int evaluations;
} df_denoiser;

/* Reserves the caller's own buffers. Called again for each plan that is tried. */
typedef void df_reserve_fn(df_denoiser *denoiser, void *user);

/* Opens the job's engine, compiles, fits the budget and allocates, from the request's sizes alone.
 * The denoiser lives in the job's arena; `request` must live as long. */
df_status df_denoiser_new(df_job *job, const df_dit *dit, const df_request *request,
                          df_reserve_fn *reserve, void *user, df_denoiser **out);
/* The same in two goes, for a job whose engine is open and has other stages to run. A plan replaces
 * what the engine held. `d->cost` is filled even if it does not fit. */
df_status df_denoiser_plan(df_job *job, const df_dit *dit, const df_request *request,
                           df_denoiser *d);
df_status df_denoiser_allocate(df_denoiser *denoiser);
/* Reads the request's values and refines its text. */
df_status df_denoiser_start(df_denoiser *denoiser);
/* Steps are taken in order, from the one that the request's latents are at. Fails, naming the
 * stream, if a value is not finite. */
df_status df_denoiser_step(df_denoiser *denoiser, int step);
/* The first part of a step: leaves in `x` the input of block `block`. */
df_status df_denoiser_run_to(df_denoiser *denoiser, int step, int block);
/* Runs the model as a step does, but not the sampler. df_denoiser_run_to must have begun `step`. */
df_status df_denoiser_evaluate(df_denoiser *denoiser, int step, const df_hooks *hooks);
/* Brings the stream's `velocity` from the device, or from those of all ranks. */
df_status df_denoiser_fetch_velocity(df_denoiser *denoiser, df_stream stream);
/* The buffers that a block reads, in the order of its graph's inputs. */
enum { DF_BLOCK_INPUTS = 5 };
void df_denoiser_block_inputs(const df_denoiser *denoiser, int step, int block,
                              void *out[DF_BLOCK_INPUTS]);
/* Runs one block on `x`. */
df_status df_denoiser_run_block(df_denoiser *denoiser, int step, int block, const df_hooks *hooks);
/* The program that it runs there. */
const df_program *df_denoiser_block_program(const df_denoiser *denoiser, int step, int block);
/* Runs any program that has the block's inputs and weights, such as df_dit_block_qkv's. */
df_status df_denoiser_run_as_block(df_denoiser *denoiser, const df_program *program, int step,
                                   int block, void *const *outputs, const df_hooks *hooks);
/* Adds to `sparsity` the latest runs of blocks [first, end), which were at `step`. A whole step
 * does that itself. */
df_status df_denoiser_count_routes(df_denoiser *denoiser, int step, int first, int end,
                                   df_sparsity *sparsity);
/* The arithmetic of steps [first, end), with sparse attention at its expected density. */
double df_denoiser_operations(const df_denoiser *denoiser, int first, int end);
/* The policy, and the sparse calls, density and errors of the steps so far. */
void df_denoiser_report_attention(const df_denoiser *denoiser);
/* The target's current latents, valid until the next step. */
const float *df_denoiser_latents(df_denoiser *denoiser, df_stream stream);

/* All that the options say about the graphs, for one step's timesteps. `compare` and `tune` build
 * their blocks from it too. */
df_dit_problem df_denoiser_problem(const df_options *options, const df_dit *dit,
                                   const df_packing *packing, df_attention_method attention);
json_t *df_segments_json(const df_packing *packing);

#endif
