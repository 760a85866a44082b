/* Compiling the DiT for one request and fitting it to the memory budget. */
#include <inttypes.h>

#include "graph/ulysses.h"
#include "stages/denoise/denoiser.h"

/* The inputs of a block of which a rank has only its own rows. */
#define ROW_INPUTS                                                                                 \
    (1u << DF_BLOCK_X | 1u << DF_BLOCK_TABLE_ROWS | 1u << DF_BLOCK_COSINES | 1u << DF_BLOCK_SINES)
#define LEAST_SHARED_CHUNK 1024 /* rows; below it, packing the weights begins to show */

typedef struct compiler {
    df_denoiser *denoiser;
    df_dit_problem problem;
    const df_dit_part *part; /* that is being added */
} compiler;

/* This rank's part of a graph. */
static void build(df_graph *graph, void *user, int block)
{
    (void)block;
    const compiler *c = user;
    const df_team *team = c->denoiser->team;
    df_dit_problem problem = c->problem;
    df_error cause;
    if (c->part == &df_dit_embed || c->part == &df_dit_heads)
        problem.packing = &c->denoiser->share.sizes;
    c->part->build(graph, &problem);
    if (team && c->part == &df_dit_main_block &&
        df_share_rows(graph, ROW_INPUTS, team->rank, team->size, &cause) != DF_OK)
        df_graph_fail(graph, "%s", cause.message);
}

static df_status choose_kernels(void *user, df_program *program)
{
    const df_denoiser *d = ((const compiler *)user)->denoiser;
    return df_chosen_apply(d->setup.kernels, d->setup.options, program, &d->stage->context);
}

static df_stack_spec spec_of(compiler *c, const df_dit_part *part, int count, int64_t runs)
{
    const df_dit *dit = c->denoiser->dit;
    const df_weight *first = count > 0 ? part->weights(dit, 0) : NULL;
    const bool main_block = part == &df_dit_main_block;
    c->part = part;
    return (df_stack_spec){
        first,
        part->weight_count,
        count,
        count > 1 ? (size_t)((const char *)part->weights(dit, 1) - (const char *)first) : 0,
        runs,
        build,
        c,
        .stem = main_block ? "blocks." : NULL,
        .compiled = main_block ? choose_kernels : NULL};
}

static df_status add(compiler *c, const df_dit_part *part, int count, int64_t runs, df_stack *out)
{
    return df_stage_add(c->denoiser->stage, spec_of(c, part, count, runs), out);
}

static df_status add_sparse_blocks(compiler c)
{
    df_denoiser *d = c.denoiser;
    const int count = d->dit->size.blocks, steps = d->sigmas.steps;
    if (!df_policy_is_sparse(&d->policy, steps - 1, count - 1))
        return DF_OK;
    df_stack_spec spec = spec_of(&c, &df_dit_main_block, count, steps - d->policy.dense_steps);
    spec.replaces = &d->blocks;
    spec.first = (int)d->policy.dense_blocks;
    c.problem.attention = d->policy.chosen;
    DF_TRY(df_stage_add(d->stage, spec, &d->sparse_blocks));
    d->pair_stride = df_round_up(d->dit->size.heads, DF_BUFFER_ALIGNMENT / 4);
    df_stage_reserve(d->stage, DF_I32, d->pair_stride * count, &d->pairs);
    df_stage_reserve_host(d->stage, d->pair_stride, &d->exact_pairs);
    return DF_OK;
}

static int64_t table_values(const df_denoiser *d)
{
    const df_dit_size *size = &d->dit->size;
    const int64_t vectors = (int64_t)size->blocks * DF_TAG_COUNT * DF_BLOCK_VECTORS + 2;
    return vectors * size->width * d->packing.timestep_count * d->window;
}

static void reserve_arrays(df_denoiser *d, int64_t timesteps)
{
    df_stage *stage = d->stage;
    const df_dit_size *size = &d->dit->size;
    const df_packing *own = &d->share.sizes;
    const int64_t rows = own->rows, tokens = d->packing.request->text_tokens;
    df_stage_reserve(stage, DF_F32, tokens * size->text_dim, &d->conditioning);
    df_stage_reserve(stage, DF_F32, tokens * size->width, &d->text);
    df_stage_reserve(stage, DF_F32, rows * size->width, &d->x);
    df_stage_reserve(stage, DF_F32, rows * DF_ROPE_PAIRS, &d->cosines);
    df_stage_reserve(stage, DF_F32, rows * DF_ROPE_PAIRS, &d->sines);
    df_stage_reserve(stage, DF_I32, rows, &d->sources);
    df_stage_reserve(stage, DF_I32, rows, &d->timesteps);
    df_stage_reserve(stage, DF_I32, rows, &d->modulation_rows);
    df_stage_reserve(stage, DF_F32, timesteps * df_dit_time_width(d->dit), &d->time_features);
    df_stage_reserve(stage, DF_I32, 2 * timesteps, &d->time_rows);
    df_stage_reserve(stage, DF_F32, timesteps * df_dit_embedding_width(d->dit), &d->embedding);
    df_stage_reserve(stage, DF_F32, table_values(d), &d->tables);
    const int64_t staged = df_max(d->conditioning.count, d->packing.rows * 2 * DF_ROPE_PAIRS);
    df_stage_reserve_host(stage, df_max(staged, d->time_features.count + 3 * timesteps),
                          &d->staging);
    if (d->setup.any_sigma)
        df_stage_reserve_host(stage, d->text.count, &d->refined_text);

    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        df_stream_state *state = &d->streams[s];
        const int64_t width = df_stream_width(s), target = d->packing.target_rows[s] * width;
        df_stage_reserve_host(stage, d->packing.stream_rows[s] * width, &state->rows);
        df_stage_reserve_host(stage, target, &state->velocity);
        df_stage_reserve_host(stage, target, &state->previous);
        if (!d->setup.any_sigma) {
            df_stage_reserve_host(stage, target, &state->estimate);
            df_masked_stream_reserve(&state->masked, stage, &d->packing, s);
        }
        df_stage_reserve(stage, DF_F32, own->stream_rows[s] * width, &state->device_rows);
        df_stage_reserve(stage, DF_F32, own->target_rows[s] * width, &state->device_velocity);
    }
}

df_dit_problem df_denoiser_problem(const df_options *options, const df_dit *dit,
                                   const df_packing *packing, df_attention_method attention)
{
    return (df_dit_problem){dit, packing, packing->timestep_count, options->qk_layout == 1,
                            attention};
}

static df_status add_all(df_denoiser *d)
{
    const df_denoiser_setup *setup = &d->setup;
    const df_dit_size *size = &d->dit->size;
    const int64_t steps = d->sigmas.steps, windows = df_div_up(steps, d->window);
    const int heads = (int)df_max(d->dit->heads.count, 1);
    compiler c = {d, df_denoiser_problem(setup->options, d->dit, &d->packing, d->policy.dense)};
    c.problem.timesteps *= d->window;
    DF_TRY(add(&c, &df_dit_text_in, 1, 1, &d->text_in));
    DF_TRY(add(&c, &df_dit_refiner_block, size->refiner_blocks, 1, &d->refiner));
    DF_TRY(add(&c, &df_dit_time_embedding, 1, windows, &d->time));
    DF_TRY(add(&c, &df_dit_block_modulation, size->blocks, windows, &d->block_tables));
    DF_TRY(add(&c, &df_dit_final_modulation, 1, windows, &d->final_table));
    DF_TRY(add(&c, &df_dit_embed, 1, steps, &d->embed));
    DF_TRY(add(&c, &df_dit_main_block, size->blocks, steps, &d->blocks));
    DF_TRY(add_sparse_blocks(c));
    DF_TRY(add(&c, &df_dit_heads, heads, steps / heads, &d->heads));
    DF_TRY(df_chosen_announce(setup->kernels, setup->options, &d->stage->context));
    reserve_arrays(d, c.problem.timesteps);
    DF_TRY(df_step_cache_add(&d->cache, d->stage, setup->options, &d->packing, &d->share,
                             size->width));
    df_attention_errors_reserve(&d->attention_errors, d->stage, &d->policy, &d->packing,
                                size->heads);
    df_attention_errors_place(&d->attention_errors, &d->policy, d->sigmas.steps, size->blocks);
    return setup->add ? setup->add(d, setup->user) : DF_OK;
}

/* A rank's chunks shrink with its rows, so that its workspace does. */
static void scale_chunks(df_engine *engine, const df_team *team)
{
    const int64_t granule = engine->device->row_granule;
    const int64_t share = df_max(engine->preferred_rows / df_team_size(team), LEAST_SHARED_CHUNK);
    if (!engine->device->fixed_chunks)
        engine->preferred_rows = df_min(engine->preferred_rows, df_round_up(share, granule));
}

static df_rank_load load_of(const df_denoiser *d)
{
    df_rank_load load = {
        .rows = d->share.rows.count,
        .heads =
            df_share_of(d->dit->size.heads, df_team_rank(d->team), df_team_size(d->team)).count,
        .host_bytes = d->stage->work.host_bytes,
        .device_bytes = d->stage->work.device_bytes,
        .activation_bytes = d->stage->engine.workspace_bytes + 4 * d->x.count,
        .block_sent_bytes = df_graph_bytes_sent(&d->blocks.programs[0]->graph),
    };
    for (int b = 0; b < d->dit->size.blocks; b++)
        load.step_sent_bytes += df_graph_bytes_sent(&d->blocks.programs[b]->graph);
    return load;
}

/* Under a tight budget the modulation is tabulated in several goes, which costs less than small
 * chunks would. It never takes over a quarter, since free memory also caches the weights. */
static df_status fit(df_denoiser *d)
{
    df_engine *engine = &d->stage->engine;
    for (d->window = d->setup.any_sigma ? 1 : d->sigmas.steps;; d->window = (d->window + 1) / 2) {
        if (d->window > 1 && 4 * table_values(d) > df_engine_device_budget(engine) / 4)
            continue;
        df_stage_reset(d->stage);
        scale_chunks(engine, d->team);
        DF_TRY(add_all(d));
        if (d->window == 1 ||
            (df_stage_fits(d->stage) && engine->chunk_limit == engine->preferred_rows))
            break;
    }
    DF_TRY(df_stage_fit(d->stage));
    d->load = load_of(d);
    return DF_OK;
}

df_status df_denoiser_plan(df_stage *stage, df_denoiser_setup setup, df_denoiser *d)
{
    const df_dit *dit = setup.dit;
    const df_request *request = setup.request;
    df_error *err = stage->context.err;
    *d = (df_denoiser){stage, setup, dit, stage->context.device->team, .tabulated = -1};
    if (request->text_dim != dit->size.text_dim)
        return df_bad_input(err,
                            "the request's conditioning has %" PRId64
                            " columns, but this model takes %" PRId64,
                            request->text_dim, dit->size.text_dim);
    DF_TRY(df_policy_check_model(setup.options, dit->size.gated, err));
    DF_TRY(df_options_sigmas(setup.options, &d->sigmas, err));
    DF_TRY(df_packing_make(request, &d->packing, err));
    if (dit->size.silent &&
        (d->packing.stream_rows[DF_STREAM_AUDIO] || request->target.size.frames != 1))
        return df_bad_input(err, "this model is MiniMax-H3-Image, so the request must be for "
                                 "one frame, with no audio in it");
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        if (dit->heads.count && df_mask_is_soft(&request->masks[s]))
            return df_bad_input(err,
                                "%s has a head for each of its own noise levels, so it takes no "
                                "--strength between 0 and 1 and no grey in a mask",
                                dit->heads.owner);
    DF_TRY(df_row_share_of(&d->packing, d->team, &d->share, err));
    /* Any schedule may come, so the blocks are compiled for the longest. */
    if (setup.any_sigma && !dit->heads.count)
        d->sigmas.steps = DF_MAX_STEPS;
    d->policy =
        df_attention_policy_of(setup.options, df_packing_prefix_rows(&d->packing), d->sigmas.steps);
    return fit(d);
}

void df_denoiser_announce(const df_denoiser *d)
{
    const df_observer *observer = d->stage->context.observer;
    df_policy_note(&d->policy, d->sigmas.steps, d->dit->size.blocks, observer);
    if (df_attention_is_tiled(d->policy.chosen.mode))
        df_note(observer, DF_NOTE_INFO,
                "attention: VSA at sparsity %g, on %" PRId64 " tiles at density %.3f%s",
                d->policy.chosen.sparsity, d->packing.tiling.tiles,
                df_tiling_density(&d->packing.tiling, d->policy.chosen.sparsity),
                d->dit->size.gated ? "" : "; the model has no gates");
    df_note(observer, DF_NOTE_DETAIL, "modulation: %s for %d steps at a time",
            df_format_bytes(4 * d->tables.count).text, d->window);
}
