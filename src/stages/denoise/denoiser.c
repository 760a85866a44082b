#include "stages/denoise/denoiser.h"

#include <string.h>

static df_status run(df_denoiser *d, const df_stack *stack, int index, df_device_array *inputs,
                     df_device_array output, const df_hooks *hooks)
{
    return df_stage_run(d->stage, (df_block_call){stack, inputs, &output, hooks}, index);
}

/* Fills the start of `to`. */
static df_status upload(df_denoiser *d, df_device_array to, const void *from, int64_t count)
{
    return df_stage_upload(d->stage, df_device_slice(to, 0, count), from);
}

static df_status upload_layout(df_denoiser *d)
{
    const int64_t rows = d->packing.rows, angles = rows * DF_ROPE_PAIRS;
    const int64_t first = d->share.rows.first * DF_ROPE_PAIRS,
                  own = d->share.rows.count * DF_ROPE_PAIRS;
    df_packing_rope(&d->packing, d->staging, d->staging + angles);
    DF_TRY(upload(d, d->cosines, d->staging + first, own));
    DF_TRY(upload(d, d->sines, d->staging + angles + first, own));

    int32_t *sources = (int32_t *)d->staging, *timesteps = sources + rows,
            *modulation = timesteps + rows;
    df_packing_indices(&d->packing, sources, timesteps, modulation);
    df_row_share_indices(&d->share, &d->packing, sources, timesteps, modulation);
    DF_TRY(df_stage_upload(d->stage, d->sources, sources));
    DF_TRY(df_stage_upload(d->stage, d->timesteps, timesteps));
    return df_stage_upload(d->stage, d->modulation_rows, modulation);
}

/* Fills `count` rows of `width` 4-byte values, of which this rank's device has the range `own`. */
static df_status gather(df_denoiser *d, void *to, int64_t count, int64_t width, df_range own,
                        df_device_array from)
{
    if (d->team)
        memset(to, 0, (size_t)(4 * count * width));
    DF_TRY(df_stage_download(d->stage, (char *)to + 4 * own.first * width,
                             df_device_slice(from, 0, own.count * width)));
    return df_team_merge(d->team, to, 4 * count * width, d->stage->context.err);
}

static void read_streams(df_denoiser *d)
{
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        df_packing_read(&d->packing, s, d->streams[s].rows);
}

df_status df_denoiser_start(df_denoiser *d)
{
    const df_array conditioning = d->packing.request->conditioning;
    DF_TRY(df_stage_begin(d->stage, (df_progress){"refining text"},
                          d->text_in.operations + d->refiner.operations));
    DF_TRY(upload_layout(d));
    read_streams(d);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        DF_TRY(df_masked_stream_start(&d->streams[s].masked, &d->stage->context, &d->packing, s));
    df_array_read(conditioning, 0, conditioning.count, d->staging);
    DF_TRY(df_stage_upload(d->stage, d->conditioning, d->staging));

    DF_TRY(run(d, &d->text_in, 0, &d->conditioning, d->text, NULL));
    DF_TRY(df_stage_run_blocks(d->stage, (df_block_call){&d->refiner, &d->text}, 0,
                               d->refiner.spec.count, NULL, NULL));
    return d->refined_text ? df_stage_download(d->stage, d->refined_text, d->text) : DF_OK;
}

df_status df_denoiser_restore(df_denoiser *d)
{
    DF_TRY(upload_layout(d));
    return df_stage_upload(d->stage, d->text, d->refined_text);
}

/* The tables of `block` for `count` steps of the window; one past the last block is the final
 * layer. */
static df_device_array tables_of(const df_denoiser *d, int block, int step, int count)
{
    const int64_t vector = d->dit->size.width * d->packing.timestep_count;
    const int64_t in_block = (int64_t)DF_TAG_COUNT * DF_BLOCK_VECTORS;
    const int64_t own = block < d->dit->size.blocks ? in_block : 2;
    return df_device_slice(d->tables,
                           (block * in_block * d->window + step % d->window * own) * vector,
                           count * own * vector);
}

/* Tabulates the window that starts at `step`; one that overruns the schedule repeats its end. */
static df_status tabulate(df_denoiser *d, int step, const df_hooks *hooks)
{
    const int blocks = d->dit->size.blocks;
    const int64_t each = d->packing.timestep_count, count = d->window * each;
    float *t = d->staging, *features = t + count;
    int32_t *rows = (int32_t *)(features + d->time_features.count);
    for (int i = 0; i < d->window; i++)
        df_packing_timesteps(&d->packing, &d->sigmas, (int)df_min(step + i, d->sigmas.steps - 1),
                             t + i * each);
    df_dit_time_inputs(d->dit, t, count, features, rows);
    DF_TRY(df_stage_upload(d->stage, d->time_features, features));
    DF_TRY(df_stage_upload(d->stage, d->time_rows, rows));

    DF_TRY(run(d, &d->time, 0, DF_ARRAYS(d->time_features, d->time_rows), d->embedding, hooks));
    for (int b = 0; b < blocks; b++)
        DF_TRY(run(d, &d->block_tables, b, &d->embedding, tables_of(d, b, 0, d->window), hooks));
    return run(d, &d->final_table, 0, &d->embedding, tables_of(d, blocks, 0, d->window), hooks);
}

static const df_stack *stack_at(const df_denoiser *d, int step, int block)
{
    return df_policy_is_sparse(&d->policy, step, block) ? &d->sparse_blocks : &d->blocks;
}

const df_program *df_denoiser_block_program(const df_denoiser *d, int step, int block)
{
    return stack_at(d, step, block)->programs[block];
}

/* The arithmetic of steps [first, end), with sparse attention at its expected density. */
static double operations_of(const df_denoiser *d, int first, int end)
{
    double sum = (d->embed.operations + d->heads.programs[0]->operations) * (end - first);
    for (int step = first; step < end; step++)
        for (int b = 0; b < d->dit->size.blocks; b++)
            sum += df_denoiser_block_program(d, step, b)->operations;
    return sum;
}

static double table_operations(const df_denoiser *d)
{
    return d->time.operations + d->block_tables.operations + d->final_table.operations;
}

/* The first window has progress of its own: for a full model it reads 26 GB. */
static df_status begin_step(df_denoiser *d, int step)
{
    const int steps = d->sigmas.steps;
    const int first = step - step % d->window;
    if (d->tabulated < 0) {
        DF_TRY(
            df_stage_begin(d->stage, (df_progress){"tabulating modulation"}, table_operations(d)));
        DF_TRY(tabulate(d, first, NULL));
    } else if (d->tabulated != first) {
        DF_TRY(tabulate(d, first, &df_no_hooks));
    }
    d->tabulated = first;
    const double total = operations_of(d, 0, steps);
    return df_stage_begin(
        d->stage, (df_progress){"denoising", step + 1, steps, operations_of(d, 0, step) / total},
        total);
}

void df_denoiser_block_inputs(const df_denoiser *d, int step, int block,
                              df_device_array out[DF_BLOCK_INPUTS])
{
    out[DF_BLOCK_X] = d->x;
    out[DF_BLOCK_TABLE] = tables_of(d, block, step, 1);
    out[DF_BLOCK_TABLE_ROWS] = d->modulation_rows;
    out[DF_BLOCK_COSINES] = d->cosines;
    out[DF_BLOCK_SINES] = d->sines;
}

static df_device_array pairs_of(const df_denoiser *d, int block)
{
    return df_device_slice(d->pairs, block * d->pair_stride, d->pair_stride);
}

/* Collects what the last block's probe measured, and binds the next block. */
static df_status between_blocks(void *user, int done, int next, df_block_call *call)
{
    df_denoiser *d = user;
    if (call->checks.probe)
        DF_TRY(df_attention_errors_add(&d->attention_errors, &d->stage->context, d->step, done));
    d->block = next;
    if (next >= 0) {
        call->stack = stack_at(d, d->step, next);
        df_denoiser_block_inputs(d, d->step, next, call->inputs);
        if (d->pair_stride)
            call->outputs[1] = pairs_of(d, next);
        call->checks.probe = df_attention_errors_probe(&d->attention_errors, d->step, next);
    }
    return d->setup.between ? d->setup.between(d->setup.user, done, next, call) : DF_OK;
}

df_status df_denoiser_run_blocks(df_denoiser *d, int step, int first, int end,
                                 const df_hooks *hooks)
{
    df_device_array inputs[DF_BLOCK_INPUTS], outputs[2] = {0};
    const df_block_call call = {&d->blocks, inputs, outputs, hooks,
                                .checks = {.focus = df_packing_target(&d->packing, DF_STREAM_AUDIO),
                                           .first_own_row = d->share.rows.first}};
    d->step = step;
    return df_stage_run_blocks(d->stage, call, first, end, between_blocks, d);
}

df_status df_denoiser_count_routes(df_denoiser *d, int step, int first, int end,
                                   df_sparsity *sparsity)
{
    const int64_t heads = d->dit->size.heads;
    const df_range own = df_share_of(heads, df_team_rank(d->team), df_team_size(d->team));
    for (int b = first; b < end; b++) {
        if (!df_policy_is_sparse(&d->policy, step, b))
            continue;
        DF_TRY(gather(d, d->exact_pairs, heads, 1, own, pairs_of(d, b)));
        df_sparsity_add(sparsity, d->exact_pairs, heads, d->packing.rows, d->packing.rows);
    }
    return DF_OK;
}

static df_status embed(df_denoiser *d, const df_hooks *hooks)
{
    d->block = -1;
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        df_stream_state *state = &d->streams[s];
        const float *rows = df_masked_stream_input(&state->masked, state->rows);
        DF_TRY(df_stage_upload(d->stage, state->device_rows,
                               rows + d->share.inputs[s].first * df_stream_width(s)));
    }
    return run(d, &d->embed, 0,
               DF_ARRAYS(d->text, d->sources, d->streams[DF_STREAM_VIDEO].device_rows,
                         d->streams[DF_STREAM_AUDIO].device_rows),
               d->x, hooks);
}

static df_status run_first_blocks(df_denoiser *d, int step, int count, const df_hooks *hooks)
{
    DF_TRY(embed(d, hooks));
    return df_denoiser_run_blocks(d, step, 0, count, hooks);
}

df_status df_denoiser_run_to(df_denoiser *d, int step, int block)
{
    DF_TRY(begin_step(d, step));
    return run_first_blocks(d, step, block, NULL);
}

static df_status run_heads(df_denoiser *d, int step, const df_hooks *hooks)
{
    const int blocks = d->dit->size.blocks;
    const df_block_call heads = {&d->heads,
                                 DF_ARRAYS(d->x, tables_of(d, blocks, step, 1), d->timesteps),
                                 DF_ARRAYS(d->streams[DF_STREAM_VIDEO].device_velocity,
                                           d->streams[DF_STREAM_AUDIO].device_velocity),
                                 hooks};
    return df_stage_run(d->stage, heads, step % d->heads.spec.count);
}

df_status df_denoiser_evaluate(df_denoiser *d, int step, const df_hooks *hooks)
{
    DF_TRY(run_first_blocks(d, step, d->dit->size.blocks, hooks));
    return run_heads(d, step, hooks);
}

df_status df_denoiser_fetch_velocity(df_denoiser *d, df_stream stream)
{
    return gather(d, d->streams[stream].velocity, d->packing.target_rows[stream],
                  df_stream_width(stream), d->share.targets[stream],
                  d->streams[stream].device_velocity);
}

df_status df_denoiser_evaluate_at(df_denoiser *d, const float sigmas[DF_STREAM_COUNT], int step,
                                  int steps)
{
    d->sigmas.steps = steps;
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        d->sigmas.values[s][step] = sigmas[s];
    d->policy.dense_steps = df_options_dense_steps(d->setup.options, steps);
    df_attention_errors_place(&d->attention_errors, &d->policy, steps, d->dit->size.blocks);
    read_streams(d);
    DF_TRY(df_stage_begin(d->stage, (df_progress){"evaluating"},
                          table_operations(d) + operations_of(d, step, step + 1)));
    DF_TRY(tabulate(d, step, NULL));
    DF_TRY(df_denoiser_evaluate(d, step, NULL));
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        DF_TRY(df_denoiser_fetch_velocity(d, s));
    return DF_OK;
}

static float *target_rows(const df_denoiser *d, df_stream stream)
{
    const int64_t conditions = d->packing.stream_rows[stream] - d->packing.target_rows[stream];
    return d->streams[stream].rows + conditions * df_stream_width(stream);
}

df_status df_denoiser_open_step(df_denoiser *d, int step, bool *is_skipped)
{
    if (!d->is_open) {
        DF_TRY(begin_step(d, step));
        DF_TRY(embed(d, NULL));
        DF_TRY(df_step_cache_begin(&d->cache, d->x));
        DF_TRY(df_denoiser_run_blocks(d, step, 0, 1, NULL));
        DF_TRY(df_step_cache_decide(&d->cache, step, d->x));
    }
    d->is_open = true;
    *is_skipped = d->cache.decisions[step].is_skipped;
    return DF_OK;
}

/* A traced step runs every block whatever the cache decides, so that a trace changes no result. */
static df_status run_cached_blocks(df_denoiser *d, int step, int *blocks)
{
    const df_options *o = d->setup.options;
    bool is_skipped = false;
    DF_TRY(df_denoiser_open_step(d, step, &is_skipped));
    d->is_open = false;
    if (is_skipped && !(o->save_trace && o->trace_step == step))
        *blocks = 1;
    DF_TRY(df_denoiser_run_blocks(d, step, 1, *blocks, NULL));
    return df_step_cache_end(&d->cache, step, d->x);
}

static df_status evaluate_step(df_denoiser *d, int step)
{
    int blocks = d->dit->size.blocks;
    DF_TRY(df_step_cache_is_on(&d->cache) ? run_cached_blocks(d, step, &blocks)
                                          : df_denoiser_run_to(d, step, blocks));
    DF_TRY(run_heads(d, step, NULL));
    return df_denoiser_count_routes(d, step, 0, blocks, &d->sparsity);
}

/* Moves a stream by the velocity that was fetched, which stays for the lab to compare. */
static void advance(df_denoiser *d, int step, df_stream s)
{
    const df_sampler sampler = (df_sampler)d->setup.options->sampler;
    const df_stream_state *state = &d->streams[s];
    const int64_t width = df_stream_width(s), count = d->packing.target_rows[s] * width;
    const float sigma = d->sigmas.values[s][step];
    float *x = target_rows(d, s);
    df_masked_stream_steer(&state->masked, sigma, x, state->velocity);
    for (int64_t i = 0; i < count; i++)
        state->estimate[df_latent_index(&d->packing.request->target, s, i / width, i % width)] =
            x[i] + sigma * state->velocity[i];
    if (sampler == DF_SAMPLER_RENOISE)
        df_torch_randn(&d->noise, state->previous, count);
    df_sampler_step(sampler, &d->sigmas, step, s, x, state->velocity, state->previous, count);
    if (step == d->sigmas.steps - 1)
        df_masked_stream_finish(&state->masked, x);
}

df_status df_denoiser_step(df_denoiser *d, int step)
{
    DF_TRY(evaluate_step(d, step));
    const df_sampler sampler = (df_sampler)d->setup.options->sampler;
    if (d->evaluations++ == 0 && sampler == DF_SAMPLER_RENOISE)
        df_request_resume_noise(d->packing.request, step, &d->noise);

    const char *broken[DF_STREAM_COUNT];
    int broken_count = 0;
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const int64_t count = d->packing.target_rows[s] * df_stream_width(s);
        DF_TRY(df_denoiser_fetch_velocity(d, s));
        advance(d, step, s);
        if (df_array_find_non_finite((df_array){target_rows(d, s), DF_F32, count}) >= 0)
            broken[broken_count++] = df_stream_name(s);
    }
    if (broken_count == 0)
        return DF_OK;
    return df_failed(d->stage->context.err,
                     "step %d of %d: non-finite values (NaN or infinity) in the %s; the weights "
                     "may be damaged, or the request's values too large",
                     step + 1, d->sigmas.steps,
                     broken_count == 1 ? df_format("%s stream", broken[0]).text
                                       : "video and audio streams");
}

const float *df_denoiser_estimate(const df_denoiser *d, df_stream stream)
{
    return d->streams[stream].estimate;
}

const float *df_denoiser_latents(df_denoiser *d, df_stream stream)
{
    /* The velocity is spent once a step is over. */
    df_packing_unpack(&d->packing, stream, target_rows(d, stream), d->streams[stream].velocity);
    return d->streams[stream].velocity;
}
