#include "stages/video/tile_decoder.h"

#include <string.h>

typedef void build_fn(df_graph *g, const df_decoder_problem *p);

/* Compiles `*program` unless there is one already. */
static df_status add(const df_stage_context *setting, df_tile_decoder *d, build_fn *build,
                     const df_weight *weights, int count, int64_t runs, const df_program **program)
{
    if (!*program) {
        df_graph graph = df_graph_new(weights, count);
        build(&graph, &d->problem);
        DF_TRY(df_engine_add(d->engine, &graph, program, setting->err));
    }
    df_stage_expect(setting, d->engine, *program, weights, runs);
    d->operations += (*program)->operations;
    return DF_OK;
}

static int64_t latent_bytes(df_latent_size tile)
{
    return 4 * tile.frames * tile.height * tile.width * DF_VIDEO_CHANNELS;
}

df_status df_tile_decoder_plan(const df_stage_context *setting, df_engine *engine,
                               df_decoder_problem problem, int64_t runs, df_tile_decoder *out)
{
    const df_video_vae *vae = problem.vae;
    *out = (df_tile_decoder){
        engine, problem,
        .blocks = df_arena_new(&engine->arena, const df_program *, vae->size.blocks)};
    if (!out->blocks)
        return df_out_of_memory(setting->err);
    DF_TRY(add(setting, out, df_build_decoder_embed, vae->decoder, DF_VAE_DECODER_LAYERS, runs,
               &out->embed));
    for (int b = 0; b < vae->size.blocks; b++) {
        for (int earlier = 0; earlier < b && !out->blocks[b]; earlier++)
            if (df_program_accepts(out->blocks[earlier], vae->blocks[b]))
                out->blocks[b] = out->blocks[earlier];
        DF_TRY(add(setting, out, df_build_decoder_block, vae->blocks[b], DF_VAE_BLOCK_LAYERS, runs,
                   &out->blocks[b]));
    }
    DF_TRY(add(setting, out, df_build_decoder_head, vae->decoder, DF_VAE_DECODER_LAYERS, runs,
               &out->head));

    const int64_t rows = df_decoder_rows(problem.tile);
    const int64_t table_bytes = 4 * df_decoder_table_count(problem.tile);
    df_engine_reserve(engine, DF_ON_DEVICE, latent_bytes(problem.tile), &out->latents);
    df_engine_reserve(engine, DF_ON_DEVICE, 4 * rows * vae->size.width, &out->x);
    df_engine_reserve(engine, DF_ON_DEVICE, table_bytes, &out->table);
    df_engine_reserve(engine, DF_ON_DEVICE, 4 * rows, &out->zeros);
    /* The table is the largest of what is uploaded. */
    df_engine_reserve(engine, DF_ON_HOST, table_bytes, &out->staging);
    return DF_OK;
}

df_status df_tile_decoder_start(const df_tile_decoder *d, df_error *err)
{
    const df_latent_size tile = d->problem.tile;
    memset(d->staging, 0, (size_t)(4 * df_decoder_rows(tile)));
    DF_TRY(df_engine_upload(d->engine, d->zeros, d->staging, 4 * df_decoder_rows(tile), err));
    df_decoder_table(tile, d->staging);
    return df_engine_upload(d->engine, d->table, d->staging, 4 * df_decoder_table_count(tile), err);
}

static void cut_tile(const df_tile_decoder *d, const float *latents, df_latent_size size,
                     df_latent_size origin)
{
    const df_video_vae *vae = d->problem.vae;
    const df_latent_size tile = d->problem.tile;
    const int64_t channel = size.frames * size.height * size.width;
    float *out = d->staging;
    for (int64_t t = origin.frames; t < origin.frames + tile.frames; t++)
        for (int64_t y = origin.height; y < origin.height + tile.height; y++) {
            const float *row =
                latents + (df_min(t, size.frames - 1) * size.height + y) * size.width;
            for (int64_t x = origin.width; x < origin.width + tile.width; x++)
                for (int c = 0; c < DF_VIDEO_CHANNELS; c++)
                    *out++ = row[c * channel + x] * vae->deviations[c] + vae->means[c];
        }
}

static df_status run(const df_tile_decoder *d, const df_program *program, df_bindings bindings,
                     const df_hooks *hooks, df_error *err)
{
    df_engine_prefetch(d->engine, program, bindings.weights);
    return df_engine_run(d->engine, program, bindings, hooks, err);
}

df_status df_tile_decoder_run(const df_tile_decoder *d, const float *latents, df_latent_size size,
                              df_latent_size origin, void *result, const df_hooks *hooks,
                              df_error *err)
{
    const df_video_vae *vae = d->problem.vae;
    void *const inputs[] = {d->x, d->table, d->zeros};
    cut_tile(d, latents, size, origin);
    DF_TRY(df_engine_upload(d->engine, d->latents, d->staging, latent_bytes(d->problem.tile), err));
    DF_TRY(run(d, d->embed, (df_bindings){&d->latents, &d->x, vae->decoder}, hooks, err));
    for (int b = 0; b < vae->size.blocks; b++) {
        const df_status status =
            run(d, d->blocks[b], (df_bindings){inputs, &d->x, vae->blocks[b]}, hooks, err);
        if (status == DF_FAILED)
            df_error_prefix(err, DF_VAE_BLOCK_STEM "%d", b);
        DF_TRY(status);
    }
    return run(d, d->head, (df_bindings){&d->x, &result, vae->decoder}, hooks, err);
}
