#include "stages/denoise/denoiser.h"

#include <math.h>
#include <string.h>

#include "graph/ops.h"

#define BUFFERS(...) ((void *const[]){__VA_ARGS__})

static df_status after_launch(void *user, const df_program *program, const df_node *node,
                              double share, df_error *err)
{
    df_denoiser *d = user;
    d->done += share * df_node_operations(&program->graph, node);
    d->progress.fraction = fmin(d->done / d->total, 1);
    return df_report_progress(d->job->observer, d->progress, err);
}

static double operations(const df_compiled_part *compiled)
{
    double sum = 0;
    for (int i = 0; i < compiled->count; i++)
        sum += compiled->programs[i]->operations;
    return sum;
}

static df_status begin_stage(df_denoiser *d, df_progress progress, double total)
{
    d->progress = progress;
    d->total = total;
    d->done = progress.fraction * total;
    return df_report_progress(d->job->observer, progress, d->job->err);
}

static df_status run_hooked(df_denoiser *d, const df_compiled_part *compiled, int index,
                            void *const *inputs, void *const *outputs, const df_hooks *hooks)
{
    const df_bindings bindings = {inputs, outputs, compiled->part->weights(d->dit, index)};
    df_engine_prefetch(&d->job->engine, compiled->programs[index], bindings.weights);
    return df_engine_run(&d->job->engine, compiled->programs[index], bindings, hooks, d->job->err);
}

static df_status run(df_denoiser *d, const df_compiled_part *compiled, int index,
                     void *const *inputs, void *const *outputs)
{
    return run_hooked(d, compiled, index, inputs, outputs, &(df_hooks){d, NULL, after_launch});
}

static df_status upload(df_denoiser *d, void *to, const void *from, int64_t words)
{
    return df_engine_upload(&d->job->engine, to, from, 4 * words, d->job->err);
}

static df_status upload_layout(df_denoiser *d)
{
    const int64_t rows = d->packing.rows, angles = rows * DF_ROPE_PAIRS;
    float *table = d->staging;
    df_packing_rope(&d->packing, table, table + angles);
    const df_range own = d->share.rows;
    DF_TRY(upload(d, d->cosines, table + own.first * DF_ROPE_PAIRS, own.count * DF_ROPE_PAIRS));
    DF_TRY(
        upload(d, d->sines, table + angles + own.first * DF_ROPE_PAIRS, own.count * DF_ROPE_PAIRS));

    int32_t *sources = d->staging, *timesteps = sources + rows, *modulation = timesteps + rows;
    df_packing_indices(&d->packing, sources, timesteps, modulation);
    df_row_share_indices(&d->share, &d->packing, sources, timesteps, modulation);
    DF_TRY(upload(d, d->sources, sources, d->share.sizes.rows));
    DF_TRY(upload(d, d->timesteps, timesteps, d->share.sizes.rows));
    return upload(d, d->modulation_rows, modulation, d->share.sizes.rows);
}

/* Fills `count` things of `each` bytes, of which this rank's device has the range `own`. */
static df_status gather(df_denoiser *d, void *to, int64_t count, int64_t each, df_range own,
                        const void *from)
{
    df_job *job = d->job;
    if (job->team)
        memset(to, 0, (size_t)(count * each));
    DF_TRY(df_engine_download(&job->engine, (char *)to + own.first * each, from, own.count * each,
                              job->err));
    return df_team_merge(job->team, to, count * each, job->err);
}

df_status df_denoiser_start(df_denoiser *d)
{
    const df_array conditioning = d->packing.request->conditioning;
    DF_TRY(begin_stage(d, (df_progress){"refining text"},
                       operations(&d->text_in) + operations(&d->refiner)));
    DF_TRY(upload_layout(d));
    for (int s = 0; s < DF_STREAM_COUNT; s++)
        df_packing_read(&d->packing, (df_stream)s, d->streams[s].rows);
    df_array_read(conditioning, 0, conditioning.count, d->staging);
    DF_TRY(upload(d, d->conditioning, d->staging, conditioning.count));

    DF_TRY(run(d, &d->text_in, 0, &d->conditioning, &d->text));
    for (int i = 0; i < d->refiner.count; i++)
        DF_TRY(run(d, &d->refiner, i, &d->text, &d->text));
    return DF_OK;
}

/* The table of `block` at `step`; one past the last block is the final layer. */
static void *table_of(const df_denoiser *d, int block, int step)
{
    const int64_t vector = 4 * d->dit->size.width * d->packing.timestep_count;
    const int64_t in_block = (int64_t)DF_TAG_COUNT * DF_BLOCK_VECTORS;
    const int64_t own = block < d->blocks.count ? in_block : 2;
    return d->tables + (block * in_block * d->window + step % d->window * own) * vector;
}

/* Tabulates the window that starts at `step`; one that overruns the schedule repeats its end. */
static df_status tabulate(df_denoiser *d, int step, const df_hooks *hooks)
{
    const int64_t each = d->packing.timestep_count, count = d->window * each;
    const int64_t values = count * df_dit_time_width(d->dit);
    float *t = d->staging, *features = t + count;
    int32_t *rows = (int32_t *)(features + values);
    for (int i = 0; i < d->window; i++)
        df_packing_timesteps(&d->packing, &d->sigmas, (int)df_min(step + i, d->sigmas.steps - 1),
                             t + i * each);
    df_dit_time_inputs(d->dit, t, count, features, rows);
    DF_TRY(upload(d, d->time_features, features, values));
    DF_TRY(upload(d, d->time_rows, rows, 2 * count));

    DF_TRY(
        run_hooked(d, &d->time, 0, BUFFERS(d->time_features, d->time_rows), &d->embedding, hooks));
    for (int b = 0; b < d->blocks.count; b++)
        DF_TRY(
            run_hooked(d, &d->block_tables, b, &d->embedding, BUFFERS(table_of(d, b, 0)), hooks));
    return run_hooked(d, &d->final_table, 0, &d->embedding,
                      BUFFERS(table_of(d, d->blocks.count, 0)), hooks);
}

const df_program *df_denoiser_block_program(const df_denoiser *d, int step, int block)
{
    const bool sparse = df_policy_is_sparse(&d->policy, step, block);
    return (sparse ? &d->sparse_blocks : &d->blocks)->programs[block];
}

double df_denoiser_operations(const df_denoiser *d, int first, int end)
{
    double sum = (operations(&d->embed) + d->heads.programs[0]->operations) * (end - first);
    for (int step = first; step < end; step++)
        for (int b = 0; b < d->blocks.count; b++)
            sum += df_denoiser_block_program(d, step, b)->operations;
    return sum;
}

/* The first window is a stage of its own: for a full model it reads 26 GB. */
static df_status begin_step(df_denoiser *d, int step)
{
    const int steps = d->sigmas.steps;
    const int first = step - step % d->window;
    if (d->tabulated < 0) {
        DF_TRY(begin_stage(d, (df_progress){"tabulating modulation"},
                           operations(&d->time) + operations(&d->block_tables) +
                               operations(&d->final_table)));
        DF_TRY(tabulate(d, first, &(df_hooks){d, NULL, after_launch}));
    } else if (d->tabulated != first) {
        DF_TRY(tabulate(d, first, NULL));
    }
    d->tabulated = first;
    const double total = df_denoiser_operations(d, 0, steps);
    return begin_stage(
        d, (df_progress){"denoising", step + 1, steps, df_denoiser_operations(d, 0, step) / total},
        total);
}

void df_denoiser_block_inputs(const df_denoiser *d, int step, int block, void *out[DF_BLOCK_INPUTS])
{
    memcpy(out, BUFFERS(d->x, table_of(d, block, step), d->modulation_rows, d->cosines, d->sines),
           DF_BLOCK_INPUTS * sizeof *out);
}

static df_status run_probed(df_denoiser *d, const df_program *program, int step, int block,
                            void *const *outputs, df_attention_probe *probe, const df_hooks *hooks)
{
    void *inputs[DF_BLOCK_INPUTS];
    df_denoiser_block_inputs(d, step, block, inputs);
    const df_bindings bindings = {
        inputs, outputs, d->blocks.part->weights(d->dit, block),
        .checks = {.focus = df_packing_target(&d->packing, DF_STREAM_AUDIO),
                   .first_own_row = d->share.rows.first,
                   .probe = probe}};
    const df_status status = df_engine_run(&d->job->engine, program, bindings, hooks, d->job->err);
    if (status == DF_FAILED && !(d->job->team && d->job->team->verdict != DF_OK))
        df_error_prefix(d->job->err, "blocks.%d", block);
    return status;
}

df_status df_denoiser_run_as_block(df_denoiser *d, const df_program *program, int step, int block,
                                   void *const *outputs, const df_hooks *hooks)
{
    return run_probed(d, program, step, block, outputs, NULL, hooks);
}

df_status df_denoiser_run_block(df_denoiser *d, int step, int block, const df_hooks *hooks)
{
    void *pairs = d->pair_stride ? d->device_pairs + block * d->pair_stride : NULL;
    df_attention_probe *probe = df_attention_errors_probe(&d->attention_errors, step, block);
    DF_TRY(run_probed(d, df_denoiser_block_program(d, step, block), step, block,
                      BUFFERS(d->x, pairs), probe, hooks));
    return probe ? df_attention_errors_add(&d->attention_errors, d->job, step, block) : DF_OK;
}

df_status df_denoiser_count_routes(df_denoiser *d, int step, int first, int end,
                                   df_sparsity *sparsity)
{
    for (int b = first; b < end; b++) {
        if (!df_policy_is_sparse(&d->policy, step, b))
            continue;
        const int64_t heads = d->dit->size.heads;
        DF_TRY(gather(d, d->exact_pairs, heads, 4,
                      df_share_of(heads, df_team_rank(d->job->team), df_team_size(d->job->team)),
                      d->device_pairs + b * d->pair_stride));
        df_sparsity_add(sparsity, d->exact_pairs, d->dit->size.heads, d->packing.rows,
                        d->packing.rows);
    }
    return DF_OK;
}

void df_denoiser_report_attention(const df_denoiser *d)
{
    df_policy_add_settings(&d->policy, d->job->report);
    df_sparsity_report(d->job, &d->sparsity);
    df_attention_errors_report(&d->attention_errors, d->job);
}

static df_status run_first_blocks(df_denoiser *d, int step, int count, const df_hooks *hooks)
{
    const df_stream_state *video = &d->streams[DF_STREAM_VIDEO],
                          *audio = &d->streams[DF_STREAM_AUDIO];
    d->block = -1;
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const df_range own = d->share.inputs[s];
        DF_TRY(upload(d, d->streams[s].device_rows,
                      d->streams[s].rows + own.first * df_stream_width(s),
                      own.count * df_stream_width(s)));
    }
    DF_TRY(run_hooked(d, &d->embed, 0,
                      BUFFERS(d->text, d->sources, video->device_rows, audio->device_rows), &d->x,
                      hooks));
    for (d->block = 0; d->block < count; d->block++) {
        df_engine_prefetch(&d->job->engine, d->blocks.programs[d->block],
                           d->blocks.part->weights(d->dit, d->block));
        DF_TRY(df_trace_run_block(d, step, d->block, hooks));
    }
    d->block = -1;
    return DF_OK;
}

df_status df_denoiser_run_to(df_denoiser *d, int step, int block)
{
    DF_TRY(begin_step(d, step));
    return run_first_blocks(d, step, block, &(df_hooks){d, NULL, after_launch});
}

df_status df_denoiser_evaluate(df_denoiser *d, int step, const df_hooks *hooks)
{
    DF_TRY(run_first_blocks(d, step, d->blocks.count, hooks));
    return run_hooked(d, &d->heads, step % d->heads.count,
                      BUFFERS(d->x, table_of(d, d->blocks.count, step), d->timesteps),
                      BUFFERS(d->streams[DF_STREAM_VIDEO].device_velocity,
                              d->streams[DF_STREAM_AUDIO].device_velocity),
                      hooks);
}

df_status df_denoiser_fetch_velocity(df_denoiser *d, df_stream stream)
{
    return gather(d, d->streams[stream].velocity, d->packing.target_rows[stream],
                  4 * df_stream_width(stream), d->share.targets[stream],
                  d->streams[stream].device_velocity);
}

static float *target_rows(const df_denoiser *d, df_stream stream)
{
    const int64_t conditions = d->packing.stream_rows[stream] - d->packing.target_rows[stream];
    return d->streams[stream].rows + conditions * df_stream_width(stream);
}

df_status df_denoiser_step(df_denoiser *d, int step)
{
    DF_TRY(begin_step(d, step));
    DF_TRY(df_denoiser_evaluate(d, step, &(df_hooks){d, NULL, after_launch}));
    d->evaluations++;
    DF_TRY(df_denoiser_count_routes(d, step, 0, d->blocks.count, &d->sparsity));

    const char *broken[DF_STREAM_COUNT];
    int broken_count = 0;
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const df_stream_state *state = &d->streams[s];
        const int64_t count = d->packing.target_rows[s] * df_stream_width(s);
        DF_TRY(df_denoiser_fetch_velocity(d, s));
        df_sampler_step((df_sampler)d->job->options.sampler, &d->sigmas, step, s, target_rows(d, s),
                        state->velocity, state->previous, count);
        if (df_array_find_non_finite((df_array){target_rows(d, s), DF_F32, count}) >= 0)
            broken[broken_count++] = df_stream_name(s);
    }
    if (broken_count == 0)
        return DF_OK;
    return df_failed(d->job->err,
                     "step %d of %d: non-finite values (NaN or infinity) in the %s; the weights "
                     "may be damaged, or the request's values too large",
                     step + 1, d->sigmas.steps,
                     broken_count == 1 ? df_format("%s stream", broken[0]).text
                                       : "video and audio streams");
}

const float *df_denoiser_latents(df_denoiser *d, df_stream stream)
{
    /* The velocity is spent once a step is over. */
    df_packing_unpack(&d->packing, stream, target_rows(d, stream), d->streams[stream].velocity);
    return d->streams[stream].velocity;
}
