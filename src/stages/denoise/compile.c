/* Compiling the DiT for one request and fitting it to the memory budget. */
#include <inttypes.h>

#include "graph/ulysses.h"
#include "stages/denoise/denoiser.h"

#define BLOCK_ROW_INPUTS 0x1d   /* all of df_denoiser_block_inputs but the table */
#define LEAST_SHARED_CHUNK 1024 /* rows; below it, packing the weights begins to show */

/* This rank's part of a graph. */
static df_status build(const df_denoiser *d, const df_dit_part *part, df_dit_problem problem,
                       const df_weight *weights, df_graph *out)
{
    const df_team *team = d->job->team;
    if (part == &df_dit_embed || part == &df_dit_heads)
        problem.packing = &d->share.sizes;
    *out = df_graph_new(weights, part->weight_count);
    part->build(out, &problem);
    if (!team || part != &df_dit_main_block)
        return DF_OK;
    const df_status status =
        df_share_rows(out, BLOCK_ROW_INPUTS, team->rank, team->size, d->job->err);
    if (status != DF_OK)
        df_graph_free(out);
    return status;
}

/* Blocks whose weights are of the same kinds share a program. Each block runs `runs` times. */
static df_status compile_part(df_denoiser *d, const df_dit_problem *problem,
                              const df_dit_part *part, int count, int64_t runs,
                              df_compiled_part *out)
{
    df_engine *engine = &d->job->engine;
    *out = (df_compiled_part){part, df_arena_new(&engine->arena, const df_program *, count), count};
    if (!out->programs)
        return df_out_of_memory(d->job->err);
    for (int i = 0; i < count; i++) {
        const df_weight *weights = part->weights(d->dit, i);
        for (int earlier = 0; earlier < i && !out->programs[i]; earlier++)
            if (df_program_accepts(out->programs[earlier], weights))
                out->programs[i] = out->programs[earlier];
        if (!out->programs[i]) {
            df_graph graph;
            DF_TRY(build(d, part, *problem, weights, &graph));
            DF_TRY(df_engine_add(engine, &graph, &out->programs[i], d->job->err));
            if (part == &df_dit_main_block)
                DF_TRY(df_chosen_apply(&d->job->chosen, &d->job->options, engine, d->job->err));
        }
        df_cost_expect(&d->cost, engine, out->programs[i], weights, runs);
    }
    return DF_OK;
}

/* A block's sparse program shares the dense one's weights on the device, and is counted with it. */
static df_status compile_sparse_blocks(df_denoiser *d, df_dit_problem problem)
{
    df_engine *engine = &d->job->engine;
    const df_compiled_part *dense = &d->blocks;
    const int count = dense->count, last_step = d->sigmas.steps - 1;
    if (!df_policy_is_sparse(&d->policy, last_step, count - 1))
        return DF_OK;
    const df_program **programs = df_arena_new(&engine->arena, const df_program *, count);
    if (!programs)
        return df_out_of_memory(d->job->err);
    d->sparse_blocks = (df_compiled_part){dense->part, programs, count};
    problem.attention = d->policy.chosen;
    for (int i = (int)d->policy.dense_blocks; i < count; i++) {
        const df_weight *weights = dense->part->weights(d->dit, i);
        for (int earlier = 0; earlier < i && !programs[i]; earlier++)
            if (dense->programs[earlier] == dense->programs[i])
                programs[i] = programs[earlier];
        if (!programs[i]) {
            df_graph graph;
            DF_TRY(build(d, dense->part, problem, weights, &graph));
            DF_TRY(
                df_engine_add_twin(engine, &graph, dense->programs[i], &programs[i], d->job->err));
            DF_TRY(df_chosen_apply(&d->job->chosen, &d->job->options, engine, d->job->err));
        }
        if (!programs[i]->twin)
            df_engine_expect(engine, programs[i], weights, d->sigmas.steps - d->policy.dense_steps);
    }
    d->pair_stride = df_round_up(d->dit->size.heads, DF_BUFFER_ALIGNMENT / 4);
    df_engine_reserve(engine, DF_ON_DEVICE, 4 * d->pair_stride * count, &d->device_pairs);
    df_engine_reserve(engine, DF_ON_HOST, 4 * d->pair_stride, &d->exact_pairs);
    return DF_OK;
}

static int64_t table_bytes(const df_denoiser *d)
{
    const df_dit_size *size = &d->dit->size;
    const int64_t vectors = (int64_t)size->blocks * DF_TAG_COUNT * DF_BLOCK_VECTORS + 2;
    return 4 * vectors * size->width * d->packing.timestep_count * d->window;
}

static void reserve_buffers(df_denoiser *d, int64_t timesteps)
{
    df_engine *e = &d->job->engine;
    const df_dit_size *size = &d->dit->size;
    const df_packing *own = &d->share.sizes;
    const int64_t rows = own->rows, tokens = d->packing.request->text_tokens;
    const int64_t features = timesteps * df_dit_time_width(d->dit);
    const struct {
        void *pointer;
        int64_t words;
    } buffers[] = {
        {&d->conditioning, tokens * size->text_dim},
        {&d->text, tokens * size->width},
        {&d->x, rows * size->width},
        {&d->cosines, rows * DF_ROPE_PAIRS},
        {&d->sines, rows * DF_ROPE_PAIRS},
        {&d->sources, rows},
        {&d->timesteps, rows},
        {&d->modulation_rows, rows},
        {&d->time_features, features},
        {&d->time_rows, 2 * timesteps},
        {&d->embedding, timesteps * size->time_dim},
        {&d->tables, table_bytes(d) / 4},
    };
    for (size_t i = 0; i < DF_COUNT(buffers); i++)
        df_engine_reserve(e, DF_ON_DEVICE, 4 * buffers[i].words, buffers[i].pointer);
    const int64_t staged = df_max(tokens * size->text_dim, d->packing.rows * 2 * DF_ROPE_PAIRS);
    df_engine_reserve(e, DF_ON_HOST, 4 * df_max(staged, features + 3 * timesteps), &d->staging);

    for (int s = 0; s < DF_STREAM_COUNT; s++) {
        df_stream_state *state = &d->streams[s];
        const int64_t row_bytes = 4 * df_stream_width((df_stream)s);
        const int64_t all = d->packing.stream_rows[s] * row_bytes;
        const int64_t target = d->packing.target_rows[s] * row_bytes;
        df_engine_reserve(e, DF_ON_HOST, all, &state->rows);
        df_engine_reserve(e, DF_ON_HOST, target, &state->velocity);
        df_engine_reserve(e, DF_ON_HOST, target, &state->previous);
        df_engine_reserve(e, DF_ON_DEVICE, own->stream_rows[s] * row_bytes, &state->device_rows);
        df_engine_reserve(e, DF_ON_DEVICE, own->target_rows[s] * row_bytes,
                          &state->device_velocity);
    }
}

df_dit_problem df_denoiser_problem(const df_options *options, const df_dit *dit,
                                   const df_packing *packing, df_attention_method attention)
{
    return (df_dit_problem){dit, packing, packing->timestep_count, options->qk_layout == 1,
                            attention};
}

static df_status compile_and_reserve(df_denoiser *d)
{
    const df_dit_size *size = &d->dit->size;
    df_dit_problem problem =
        df_denoiser_problem(&d->job->options, d->dit, &d->packing, d->policy.dense);
    problem.timesteps *= d->window;
    const int64_t steps = d->sigmas.steps, windows = df_div_up(steps, d->window);
    DF_TRY(compile_part(d, &problem, &df_dit_text_in, 1, 1, &d->text_in));
    DF_TRY(compile_part(d, &problem, &df_dit_refiner_block, size->refiner_blocks, 1, &d->refiner));
    DF_TRY(compile_part(d, &problem, &df_dit_time_embedding, 1, windows, &d->time));
    DF_TRY(compile_part(d, &problem, &df_dit_block_modulation, size->blocks, windows,
                        &d->block_tables));
    DF_TRY(compile_part(d, &problem, &df_dit_final_modulation, 1, windows, &d->final_table));
    DF_TRY(compile_part(d, &problem, &df_dit_embed, 1, steps, &d->embed));
    DF_TRY(compile_part(d, &problem, &df_dit_main_block, size->blocks, steps, &d->blocks));
    DF_TRY(compile_sparse_blocks(d, problem));
    const int heads = (int)df_max(d->dit->heads.count, 1);
    DF_TRY(compile_part(d, &problem, &df_dit_heads, heads, steps / heads, &d->heads));
    DF_TRY(df_chosen_announce(&d->job->chosen, &d->job->options, &d->job->engine, d->job->err));
    reserve_buffers(d, problem.timesteps);
    df_attention_errors_plan(&d->attention_errors, d->job, &d->policy, &d->packing, d->sigmas.steps,
                             size);
    df_engine_count(&d->job->engine, df_job_host_bytes(d->job));
    return DF_OK;
}

/* A rank's chunks shrink with its rows, so that its workspace does. */
static void scale_chunks(const df_job *job, df_engine *engine)
{
    const int64_t granule = engine->device->row_granule;
    const int64_t share =
        df_max(engine->preferred_rows / df_team_size(job->team), LEAST_SHARED_CHUNK);
    if (!engine->device->fixed_chunks)
        engine->preferred_rows = df_min(engine->preferred_rows, df_round_up(share, granule));
}

static df_rank_load load_of(const df_denoiser *d)
{
    const df_team *team = d->job->team;
    df_rank_load load = {
        .rows = d->share.rows.count,
        .heads = df_share_of(d->dit->size.heads, df_team_rank(team), df_team_size(team)).count,
        .host_bytes = d->cost.host_bytes,
        .device_bytes = d->cost.device_bytes,
        .activation_bytes =
            d->job->engine.workspace_bytes + 4 * d->share.sizes.rows * d->dit->size.width,
        .block_sent_bytes = df_graph_bytes_sent(&d->blocks.programs[0]->graph),
    };
    for (int b = 0; b < d->blocks.count; b++)
        load.step_sent_bytes += df_graph_bytes_sent(&d->blocks.programs[b]->graph);
    return load;
}

/* Under a tight budget the modulation is tabulated in several goes, which costs less than small
 * chunks would. It never takes over a quarter, since free memory also caches the weights. */
static df_status fit(df_denoiser *d, df_reserve_fn *reserve, void *user)
{
    df_engine *engine = &d->job->engine;
    for (d->window = d->sigmas.steps;; d->window = (d->window + 1) / 2) {
        if (d->window > 1 && table_bytes(d) > df_engine_device_budget(engine) / 4)
            continue;
        df_engine_reset(engine);
        scale_chunks(d->job, engine);
        d->cost = (df_cost){0};
        DF_TRY(compile_and_reserve(d));
        DF_TRY(df_trace_plan(d));
        if (reserve)
            reserve(d, user);
        const df_status status = df_engine_fit(engine, d->job->err);
        if (d->window > 1 && (status != DF_OK || engine->chunk_limit != engine->preferred_rows))
            continue;
        DF_TRY(df_cost_add_fit(&d->cost, engine, status));
        d->load = load_of(d);
        return DF_OK;
    }
}

static df_status begin(df_job *job, const df_dit *dit, const df_request *request, df_denoiser *d)
{
    *d = (df_denoiser){.job = job, .dit = dit, .tabulated = -1};
    if (request->text_dim != dit->size.text_dim)
        return df_bad_input(job->err,
                            "the request's conditioning has %" PRId64
                            " columns, but this model takes %" PRId64,
                            request->text_dim, dit->size.text_dim);
    DF_TRY(df_options_sigmas(&job->options, &d->sigmas, job->err));
    DF_TRY(df_packing_make(request, &d->packing, job->err));
    if (dit->size.silent &&
        (d->packing.stream_rows[DF_STREAM_AUDIO] || request->target.size.frames != 1))
        return df_bad_input(job->err, "this model is MiniMax-H3-Image, so the request must be for "
                                      "one frame, with no audio in it");
    DF_TRY(df_row_share_of(&d->packing, job->team, &d->share, job->err));
    d->policy =
        df_attention_policy_of(&job->options, df_packing_prefix_rows(&d->packing), d->sigmas.steps);
    return DF_OK;
}

df_status df_denoiser_plan(df_job *job, const df_dit *dit, const df_request *request,
                           df_denoiser *d)
{
    DF_TRY(begin(job, dit, request, d));
    return fit(d, NULL, NULL);
}

df_status df_denoiser_allocate(df_denoiser *d)
{
    df_policy_note(&d->policy, d->sigmas.steps, d->dit->size.blocks, d->job->observer);
    DF_TRY(df_job_allocate(d->job));
    df_note(d->job->observer, DF_NOTE_DETAIL, "modulation: %s for %d steps at a time",
            df_format_bytes(table_bytes(d)).text, d->window);
    if (!d->job->options.trace) /* a replay reads no other block */
        df_job_check_qkv(d->job, d->dit);
    return DF_OK;
}

df_status df_denoiser_new(df_job *job, const df_dit *dit, const df_request *request,
                          df_reserve_fn *reserve, void *user, df_denoiser **out)
{
    df_denoiser *d = df_arena_new(&job->arena, df_denoiser, 1);
    if (!d)
        return df_out_of_memory(job->err);
    DF_TRY(begin(job, dit, request, d));
    DF_TRY(df_job_open_engine(job));
    DF_TRY(fit(d, reserve, user));
    DF_TRY(df_ranks_report(job, d->load, NULL));
    *out = d;
    return df_denoiser_allocate(d);
}

json_t *df_segments_json(const df_packing *packing)
{
    json_t *list = json_array();
    for (const df_segment *s = packing->segments; s < packing->segments + packing->segment_count;
         s++)
        json_array_append_new(list, json_pack("{s:s, s:I, s:I}", "kind", df_segment_name(s->kind),
                                              "start", (json_int_t)s->first, "rows",
                                              (json_int_t)s->rows));
    return list;
}
