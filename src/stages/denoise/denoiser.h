/* The DiT and the sampler as a stage: compiled for one request, and run step by step. */
#ifndef DF_STAGES_DENOISE_DENOISER_H
#define DF_STAGES_DENOISE_DENOISER_H

#include "models/dit/graphs.h"
#include "stages/denoise/attention_error.h"
#include "stages/denoise/chosen_kernels.h"
#include "stages/denoise/masked_stream.h"
#include "stages/denoise/row_share.h"
#include "stages/denoise/step_cache.h"

/* A block's inputs, in the order of its graph's. */
enum {
    DF_BLOCK_X,
    DF_BLOCK_TABLE,
    DF_BLOCK_TABLE_ROWS,
    DF_BLOCK_COSINES,
    DF_BLOCK_SINES,
    DF_BLOCK_INPUTS
};

typedef struct df_denoiser df_denoiser;

/* All that it points to must outlive the denoiser. */
typedef struct df_denoiser_setup {
    const df_options *options;
    df_chosen_kernels *kernels;
    const df_dit *dit;
    const df_request *request; /* its sizes are enough until df_denoiser_start */
    /* It is for df_denoiser_evaluate_at, so no modulation is tabulated ahead. */
    bool any_sigma;

    /* A user's own part in the stage. Either may be NULL. The first adds stacks and arrays, anew
     * for each way of fitting that is tried. The second follows the denoiser's own work between
     * blocks, at the step in `step`. */
    df_status (*add)(df_denoiser *denoiser, void *user);
    df_block_hook *between;
    void *user;
} df_denoiser_setup;

/* One stream's rows. `velocity`, `previous` and `estimate` cover the target alone. */
typedef struct df_stream_state {
    float *rows, *velocity, *previous, *estimate;
    df_masked_stream masked;
    df_device_array device_rows, device_velocity;
} df_stream_state;

struct df_denoiser {
    df_stage *stage;
    df_denoiser_setup setup;
    const df_dit *dit;
    df_team *team;
    df_packing packing;
    df_row_share share; /* of the rows, on the device; the host holds whole streams */
    df_rank_load load;
    df_sigmas sigmas;
    int window;    /* the steps whose modulation is tabulated at once: all, if memory allows */
    int tabulated; /* the first step of the window in `tables`, or -1 */
    df_stack text_in, refiner, time, block_tables, final_table, embed, blocks, heads;
    df_attention_policy policy;
    df_stack sparse_blocks; /* take the place of `blocks` where the policy says so */
    df_sparsity sparsity;   /* of the steps so far */
    df_attention_errors attention_errors;
    df_step_cache cache;
    int32_t *exact_pairs; /* [heads] */
    int64_t pair_stride;  /* between blocks, in `pairs`; 0 if none is sparse */

    float *staging;      /* host memory for any one upload */
    float *refined_text; /* with `any_sigma`, so that the device's arrays can be given back */
    df_stream_state streams[DF_STREAM_COUNT];
    df_device_array conditioning, text, x, cosines, sines, sources, timesteps, modulation_rows;
    df_device_array time_features, time_rows, embedding, pairs;
    df_device_array tables; /* [blocks][window][timesteps, 18 D], then the final layer's */

    int step, block; /* that are running; `block` is -1 outside the blocks */
    int evaluations;
    bool is_open;          /* see df_denoiser_open_step */
    df_torch_random noise; /* renoise's, from the first evaluation on */
};

/* Replaces what the open `stage` holds, and fits it to the budgets. `denoiser` must stay where it
 * is. */
df_status df_denoiser_plan(df_stage *stage, df_denoiser_setup setup, df_denoiser *denoiser);
/* Says where attention will be sparse. */
void df_denoiser_announce(const df_denoiser *denoiser);
/* Once the stage is allocated: reads the request's values and refines its text. */
df_status df_denoiser_start(df_denoiser *denoiser);
/* With `any_sigma`: fills the device's arrays again, after they were released and allocated. */
df_status df_denoiser_restore(df_denoiser *denoiser);

/* Steps are taken in order, from the one that the request's latents are at. Fails, naming the
 * stream, if a value is not finite. */
df_status df_denoiser_step(df_denoiser *denoiser, int step);
/* With the step cache, may come before df_denoiser_step: does as much of the step as tells whether
 * it is skipped, and leaves the latents as they are. */
df_status df_denoiser_open_step(df_denoiser *denoiser, int step, bool *is_skipped);
/* The clean latents as the last step saw them, x + sigma * velocity, with what masks keep. Every
 * rank has them, until the next step ends. */
const float *df_denoiser_estimate(const df_denoiser *denoiser, df_stream stream);
/* The target's current latents, valid until the next step. */
const float *df_denoiser_latents(df_denoiser *denoiser, df_stream stream);
/* With `any_sigma`: the velocity of the request's latents as they are now, into each stream's
 * `velocity`. It counts as step `step` of `steps` for sparse attention and for a model's heads. */
df_status df_denoiser_evaluate_at(df_denoiser *denoiser, const float sigmas[DF_STREAM_COUNT],
                                  int step, int steps);

/* Parts of a step, for the lab. `hooks` are as in a df_block_call. */

/* The first part: leaves in `x` the input of block `block`. */
df_status df_denoiser_run_to(df_denoiser *denoiser, int step, int block);
/* Runs the model as a step does, but not the sampler. df_denoiser_run_to must have begun `step`. */
df_status df_denoiser_evaluate(df_denoiser *denoiser, int step, const df_hooks *hooks);
/* Runs blocks [first, end) on `x`. */
df_status df_denoiser_run_blocks(df_denoiser *denoiser, int step, int first, int end,
                                 const df_hooks *hooks);
/* Brings the stream's `velocity` from the device, or from those of all ranks. */
df_status df_denoiser_fetch_velocity(df_denoiser *denoiser, df_stream stream);
void df_denoiser_block_inputs(const df_denoiser *denoiser, int step, int block,
                              df_device_array out[DF_BLOCK_INPUTS]);
const df_program *df_denoiser_block_program(const df_denoiser *denoiser, int step, int block);
/* Adds to `sparsity` the latest runs of blocks [first, end), which were at `step`. A whole step
 * does that itself. */
df_status df_denoiser_count_routes(df_denoiser *denoiser, int step, int first, int end,
                                   df_sparsity *sparsity);

/* All that the options say about the graphs, for one step's timesteps. `compare` and `tune` build
 * their blocks from it too. */
df_dit_problem df_denoiser_problem(const df_options *options, const df_dit *dit,
                                   const df_packing *packing, df_attention_method attention);

#endif
