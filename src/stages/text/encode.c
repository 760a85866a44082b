/* The vision tower runs for each keyframe or reference, and then the language model for all. Each
 * of those passes has an engine of its own, since their shapes differ. */
#include "stages/text/encode.h"

#include <inttypes.h>
#include <stdlib.h>

#include "media/resize.h"
#include "models/text/graphs.h"

#define RESIZE_TAP_BYTES 128 /* for each pixel along a side, at the most */

typedef struct encoding {
    const df_stage_context *setting;
    const df_text_encoder *encoder;
    const df_sequence *sequence;
    /* [tokens, width]: the embeddings, which become the result, and DeepStack's terms, which are
     * zero in the rows of text. */
    float *stream, *taps;
    int tap_count;
    int64_t values; /* in each of them */
} encoding;

typedef struct pass {
    const encoding *encoding;
    df_engine engine;
    df_text_problem problem;
    const df_program **programs[DF_VISION_MERGER + 1];
    df_meter meter;

    /* On the device. The sines follow the cosines. */
    void *x, *tap, *pixels, *corners, *shares;
    char *rotations;
    int64_t rotation_bytes; /* of either */
    /* On the host. */
    float *staging;
    uint8_t *host_pixels;
} pass;

static bool adds_tap(const pass *p, df_text_unit unit, int index)
{
    return unit == DF_TEXT_LAYER && index > 0 && index <= p->encoding->tap_count;
}

/* Units whose weights are of the same kinds share a program. Each will run `runs` times. */
static df_status compile(pass *p, df_text_unit unit, int64_t runs)
{
    const df_stage_context *setting = p->encoding->setting;
    const df_text_encoder *encoder = p->encoding->encoder;
    const int count = df_text_unit_count(&encoder->size, unit);
    const df_program **programs = p->programs[unit] =
        df_arena_new(&p->engine.arena, const df_program *, count);
    if (!programs)
        return df_out_of_memory(setting->err);
    for (int i = 0; i < count; i++) {
        const df_weight *weights = encoder->units[unit][i].weights;
        p->problem.adds_tap = adds_tap(p, unit, i);
        for (int earlier = 0; earlier < i && !programs[i]; earlier++)
            if (adds_tap(p, unit, earlier) == p->problem.adds_tap &&
                df_program_accepts(programs[earlier], weights))
                programs[i] = programs[earlier];
        if (!programs[i]) {
            df_graph graph = df_graph_new(weights, df_text_weights_of(&encoder->size, unit).count);
            df_build_text_unit(&graph, unit, &p->problem);
            DF_TRY(df_engine_add(&p->engine, &graph, &programs[i], setting->err));
        }
        df_stage_expect(setting, &p->engine, programs[i], weights, runs);
        p->meter.total += (double)runs * programs[i]->operations;
    }
    return DF_OK;
}

static df_status run(pass *p, df_text_unit unit, int index, void *const *inputs, void *output)
{
    const df_text_encoder *encoder = p->encoding->encoder;
    const df_text_row *row = &encoder->units[unit][index];
    const df_hooks hooks = df_meter_hooks(&p->meter);
    df_engine_prefetch(&p->engine, p->programs[unit][index], row->weights);
    return df_engine_run(&p->engine, p->programs[unit][index],
                         (df_bindings){inputs, &output, row->weights}, &hooks,
                         p->encoding->setting->err);
}

/* A layer or a block. */
static df_status advance(pass *p, df_text_unit unit, int index)
{
    return run(p, unit, index,
               (void *const[]){p->x, p->rotations, p->rotations + p->rotation_bytes, p->tap}, p->x);
}

static df_status upload(pass *p, void *to, const void *from, int64_t bytes)
{
    return df_engine_upload(&p->engine, to, from, bytes, p->encoding->setting->err);
}

static void reserve_rotations(pass *p, int64_t rows, int64_t head)
{
    p->rotation_bytes = 4 * rows * (head / 2);
    df_engine_reserve(&p->engine, DF_ON_DEVICE, 2 * p->rotation_bytes, &p->rotations);
    df_engine_reserve(&p->engine, DF_ON_HOST, 2 * p->rotation_bytes, &p->staging);
}

/* Runs a tap or the merger into the grid's rows of `to`. */
static df_status merge(pass *p, df_text_unit unit, int index, const df_token_grid *grid, float *to)
{
    const int64_t width = p->encoding->encoder->width;
    DF_TRY(run(p, unit, index, &p->x, p->tap));
    return df_engine_download(&p->engine, to + grid->first * width, p->tap,
                              4 * grid->rows * grid->cols * width, p->encoding->setting->err);
}

static int64_t frame_bytes(const df_token_grid *grid)
{
    return 3 * grid->rows * grid->cols * DF_VISION_CELL * DF_VISION_CELL;
}

static df_status look(pass *p, const df_token_grid *grid)
{
    const encoding *e = p->encoding;
    const df_text_size *size = &e->encoder->size;
    const df_pictures *all = &e->sequence->shown[grid->shown].pictures;
    for (int i = 0; i < 2; i++) {
        const df_pictures frame = {1, all->height, all->width,
                                   all->rgb + grid->frames[i] * all->height * all->width * 3};
        if (i == 0 || grid->frames[1] != grid->frames[0])
            DF_TRY(df_resize(frame, DF_FILTER_BICUBIC, grid->cols * DF_VISION_CELL,
                             grid->rows * DF_VISION_CELL, p->host_pixels, e->setting->err));
        DF_TRY(upload(p, (char *)p->pixels + i * frame_bytes(grid), p->host_pixels,
                      frame_bytes(grid)));
    }
    DF_TRY(run(p, DF_VISION_INPUT, 0, (void *const[]){p->pixels, p->corners, p->shares}, p->x));
    for (int block = 0, tap = 0; block < size->vision_blocks; block++) {
        DF_TRY(advance(p, DF_VISION_BLOCK, block));
        for (; tap < size->tap_count && size->taps[tap] == block; tap++)
            DF_TRY(merge(p, DF_VISION_TAP, tap, grid, e->taps + tap * e->values));
    }
    return merge(p, DF_VISION_MERGER, 0, grid, e->stream);
}

/* The grids are those of one image or video. */
static df_status run_tower(pass *p, const df_token_grid *grids, int count)
{
    const encoding *e = p->encoding;
    const df_pictures *source = &e->sequence->shown[grids->shown].pictures;
    const int64_t patches = 4 * grids->rows * grids->cols, corner_bytes = 16 * patches;
    const int64_t width = grids->cols * DF_VISION_CELL, height = grids->rows * DF_VISION_CELL;
    p->problem.rows = grids->rows;
    p->problem.cols = grids->cols;
    for (df_text_unit unit = DF_VISION_INPUT; unit <= DF_VISION_MERGER; unit++)
        DF_TRY(compile(p, unit, count));
    reserve_rotations(p, patches, DF_VISION_HEAD);
    df_engine_reserve(&p->engine, DF_ON_DEVICE, 4 * patches * e->encoder->size.vision_width, &p->x);
    df_engine_reserve(&p->engine, DF_ON_DEVICE, patches * e->encoder->width, &p->tap);
    df_engine_reserve(&p->engine, DF_ON_DEVICE, corner_bytes, &p->corners);
    df_engine_reserve(&p->engine, DF_ON_DEVICE, corner_bytes, &p->shares);
    df_engine_reserve(&p->engine, DF_ON_DEVICE, 2 * frame_bytes(grids), &p->pixels);
    df_engine_reserve(&p->engine, DF_ON_HOST, frame_bytes(grids), &p->host_pixels);
    df_engine_count(&p->engine, 3 * source->height * width +
                                    RESIZE_TAP_BYTES * (df_max(width, source->width) +
                                                        df_max(height, source->height)));
    DF_TRY(df_stage_fit(e->setting, &p->engine));
    if (e->setting->plan_only)
        return DF_OK;

    float *shares = p->staging + 4 * patches;
    df_vision_corners(&p->problem, (int32_t *)p->staging, shares);
    DF_TRY(upload(p, p->corners, p->staging, corner_bytes));
    DF_TRY(upload(p, p->shares, shares, corner_bytes));
    df_vision_rotations(&p->problem, p->staging);
    DF_TRY(upload(p, p->rotations, p->staging, 2 * p->rotation_bytes));
    for (int i = 0; i < count; i++)
        DF_TRY(look(p, &grids[i]));
    return DF_OK;
}

static df_status run_language_model(pass *p)
{
    const encoding *e = p->encoding;
    const int64_t bytes = 4 * e->values;
    DF_TRY(compile(p, DF_TEXT_LAYER, 1));
    reserve_rotations(p, e->sequence->count, DF_TEXT_HEAD);
    df_engine_reserve(&p->engine, DF_ON_DEVICE, bytes, &p->x);
    if (e->tap_count > 0)
        df_engine_reserve(&p->engine, DF_ON_DEVICE, bytes, &p->tap);
    DF_TRY(df_stage_fit(e->setting, &p->engine));
    if (e->setting->plan_only)
        return DF_OK;

    df_text_rotations(e->sequence, p->staging);
    DF_TRY(upload(p, p->rotations, p->staging, 2 * p->rotation_bytes));
    DF_TRY(upload(p, p->x, e->stream, bytes));
    for (int layer = 0; layer < e->encoder->size.layers; layer++) {
        if (adds_tap(p, DF_TEXT_LAYER, layer))
            DF_TRY(upload(p, p->tap, e->taps + (layer - 1) * e->values, bytes));
        DF_TRY(advance(p, DF_TEXT_LAYER, layer));
    }
    return df_engine_download(&p->engine, e->stream, p->x, bytes, e->setting->err);
}

/* The tower's on `count` grids, or without any the language model's. */
static df_status run_pass(const encoding *e, df_progress progress, const df_token_grid *grids,
                          int count)
{
    pass p = {e, .problem = {&e->encoder->size, e->sequence->count},
              .meter = {e->setting->observer, progress}};
    df_stage_open(e->setting, &p.engine);
    if (count) /* the language model comes between the tower and the next stage */
        p.engine.reads.following = NULL;
    df_engine_count(&p.engine, 4 * e->values * e->tap_count);
    const df_status status = count ? run_tower(&p, grids, count) : run_language_model(&p);
    df_engine_close(&p.engine);
    return status;
}

static df_status run_passes(const encoding *e)
{
    const df_token_grid *grids = e->sequence->grids;
    const int total = e->sequence->grid_count;
    for (int first = 0, end = 0; first < total; first = end) {
        while (end < total && grids[end].shown == grids[first].shown)
            end++;
        DF_TRY(run_pass(e, (df_progress){"reading pictures"}, grids + first, end - first));
    }
    return run_pass(e, (df_progress){"encoding text"}, NULL, 0);
}

/* Only the rows that are wanted leave the disk. */
static void embed(const encoding *e)
{
    const df_weight *table = &e->encoder->table;
    for (int64_t token = 0; token < e->sequence->count; token++) {
        const df_weight_row row = df_weight_locate(table, e->sequence->ids[token]);
        const float scale = df_weight_row_scale(row);
        float *out = e->stream + token * table->cols;
        table->format->decode(row, 0, table->cols, out);
        for (int64_t i = 0; i < table->cols; i++)
            out[i] *= scale;
    }
}

df_status df_encode_text(const df_stage_context *setting, const df_text_encoder *encoder,
                         const df_sequence *sequence, float *out)
{
    DF_TRY(df_text_encoder_check(encoder, sequence, setting->err));
    encoding e = {setting,
                  encoder,
                  sequence,
                  out,
                  .tap_count = sequence->grid_count ? encoder->size.tap_count : 0,
                  .values = sequence->count * encoder->width};
    if (setting->plan_only)
        return run_passes(&e);
    e.taps = calloc((size_t)(e.tap_count * e.values + 1), sizeof *e.taps);
    if (!e.taps)
        return df_out_of_memory(setting->err);
    embed(&e);
    const df_status status = run_passes(&e);
    free(e.taps);
    DF_TRY(status);
    const int64_t bad = df_array_find_non_finite((df_array){out, DF_F32, e.values});
    if (bad < 0)
        return DF_OK;
    return df_failed(
        setting->err,
        "%s: the text encoder gave a non-finite value (NaN or infinity) for token %" PRId64
        "; the file is probably damaged, so fetch it again",
        encoder->checkpoint->path, bad / encoder->width);
}
