/* The vision tower runs for each keyframe or reference, and then the language model for all. Each
 * of those passes is a stage of its own, since their shapes differ. */
#include "stages/text/encode.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "media/resize.h"
#include "models/text/graphs.h"

#define RESIZE_TAP_BYTES 128 /* for each pixel along a side, at the most */

typedef struct encoding {
    const df_stage_context *context;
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
    df_stage stage;
    df_text_problem problem;
    df_text_unit compiling;
    df_stack units[DF_VISION_MERGER + 1];
    const df_token_grid *grid; /* that the tower is reading */

    df_device_array x, tap, pixels, corners, shares;
    df_device_array rotations; /* the cosines, and then the sines */
    float *staging;
    uint8_t *host_pixels;
} pass;

static bool layer_adds_tap(const pass *p, int layer)
{
    return layer > 0 && layer <= p->encoding->tap_count;
}

static int adds_tap(void *user, int index)
{
    const pass *p = user;
    return p->compiling == DF_TEXT_LAYER && layer_adds_tap(p, index);
}

static void build(df_graph *graph, void *user, int index)
{
    pass *p = user;
    p->problem.adds_tap = adds_tap(p, index);
    df_build_text_unit(graph, p->compiling, &p->problem);
}

static df_status add_unit(pass *p, df_text_unit unit, int64_t runs)
{
    const df_text_encoder *encoder = p->encoding->encoder;
    const df_stack_spec spec = {.weights = (const df_weight *)encoder->units[unit],
                                .weight_count =
                                    df_text_weights_of(&encoder->size, unit, false).count,
                                .count = df_text_unit_count(&encoder->size, unit),
                                .stride = sizeof(df_text_row),
                                .runs = runs,
                                .build = build,
                                .user = p,
                                .variant = adds_tap};
    p->compiling = unit;
    return df_stage_add(&p->stage, spec, &p->units[unit]);
}

/* Runs all the layers, or all the tower's blocks, on `x`. */
static df_status run_stack(pass *p, df_text_unit unit, df_block_hook *hook)
{
    const int64_t half = p->rotations.count / 2;
    const df_block_call call = {&p->units[unit],
                                DF_ARRAYS(p->x, df_device_slice(p->rotations, 0, half),
                                          df_device_slice(p->rotations, half, half), p->tap)};
    return df_stage_run_blocks(&p->stage, call, 0, p->units[unit].spec.count, hook, p);
}

static void reserve_rotations(pass *p, int64_t rows, int64_t head)
{
    df_stage_reserve(&p->stage, DF_F32, rows * head, &p->rotations);
    df_stage_reserve_host(&p->stage, rows * head, &p->staging);
}

/* Runs a tap or the merger into the grid's rows of `to`. */
static df_status merge(pass *p, df_text_unit unit, int index, float *to)
{
    DF_TRY(df_stage_run(&p->stage, (df_block_call){&p->units[unit], &p->x, &p->tap}, index));
    return df_stage_download(&p->stage, to + p->grid->first * p->encoding->encoder->width, p->tap);
}

static df_status take_taps(void *user, int done, int next, df_block_call *call)
{
    (void)next;
    (void)call;
    pass *p = user;
    const encoding *e = p->encoding;
    for (int tap = 0; tap < e->encoder->size.tap_count; tap++)
        if (e->encoder->size.taps[tap] == done)
            DF_TRY(merge(p, DF_VISION_TAP, tap, e->taps + tap * e->values));
    return DF_OK;
}

static int64_t frame_bytes(const df_token_grid *grid)
{
    return 3 * grid->rows * grid->cols * DF_VISION_CELL * DF_VISION_CELL;
}

static df_status read_grid(pass *p)
{
    const encoding *e = p->encoding;
    const df_token_grid *grid = p->grid;
    static const df_filter filters[] = {
        [DF_VISION_AS_QWEN] = DF_FILTER_BICUBIC, [DF_VISION_AS_COMFYUI] = DF_FILTER_BILINEAR};
    const df_shown *shown = &e->sequence->shown[grid->shown];
    const df_pictures *all = &shown->pictures;
    for (int i = 0; i < 2; i++) {
        const df_pictures frame = {1, all->height, all->width,
                                   all->rgb + grid->frames[i] * all->height * all->width * 3};
        if (i == 0 || grid->frames[1] != grid->frames[0])
            DF_TRY(df_resize(frame, filters[shown->rule], grid->cols * DF_VISION_CELL,
                             grid->rows * DF_VISION_CELL, p->host_pixels, e->context->err));
        DF_TRY(df_stage_upload(&p->stage,
                               df_device_slice(p->pixels, i * frame_bytes(grid), frame_bytes(grid)),
                               p->host_pixels));
    }
    const df_block_call embed = {&p->units[DF_VISION_INPUT],
                                 DF_ARRAYS(p->pixels, p->corners, p->shares), &p->x};
    DF_TRY(df_stage_run(&p->stage, embed, 0));
    DF_TRY(run_stack(p, DF_VISION_BLOCK, take_taps));
    return merge(p, DF_VISION_MERGER, 0, e->stream);
}

/* The grids are those of one image or video. */
static df_status run_tower(pass *p, const df_token_grid *grids, int count)
{
    const encoding *e = p->encoding;
    df_stage *stage = &p->stage;
    const df_pictures *source = &e->sequence->shown[grids->shown].pictures;
    const int64_t tokens = grids->rows * grids->cols, patches = 4 * tokens;
    const int64_t width = grids->cols * DF_VISION_CELL, height = grids->rows * DF_VISION_CELL;
    p->problem.rows = grids->rows;
    p->problem.cols = grids->cols;
    for (df_text_unit unit = DF_VISION_INPUT; unit <= DF_VISION_MERGER; unit++)
        DF_TRY(add_unit(p, unit, count));
    reserve_rotations(p, patches, DF_VISION_HEAD);
    df_stage_reserve(stage, DF_F32, patches * e->encoder->size.vision_width, &p->x);
    df_stage_reserve(stage, DF_F32, tokens * e->encoder->width, &p->tap);
    df_stage_reserve(stage, DF_I32, 4 * patches, &p->corners);
    df_stage_reserve(stage, DF_F32, 4 * patches, &p->shares);
    df_stage_reserve(stage, DF_U8, 2 * frame_bytes(grids), &p->pixels);
    df_stage_reserve_host(stage, frame_bytes(grids), &p->host_pixels);
    df_stage_count(stage, 3 * source->height * width +
                              RESIZE_TAP_BYTES *
                                  (df_max(width, source->width) + df_max(height, source->height)));
    DF_TRY(df_stage_start(stage));
    if (e->context->plan_only)
        return DF_OK;

    float *shares = p->staging + p->corners.count;
    df_vision_corners(&p->problem, (int32_t *)p->staging, shares);
    DF_TRY(df_stage_upload(stage, p->corners, p->staging));
    DF_TRY(df_stage_upload(stage, p->shares, shares));
    df_vision_rotations(&p->problem, p->staging);
    DF_TRY(df_stage_upload(stage, p->rotations, p->staging));
    for (p->grid = grids; p->grid < grids + count; p->grid++)
        DF_TRY(read_grid(p));
    return DF_OK;
}

static df_status give_tap(void *user, int done, int next, df_block_call *call)
{
    (void)done;
    (void)call;
    pass *p = user;
    const encoding *e = p->encoding;
    return layer_adds_tap(p, next)
               ? df_stage_upload(&p->stage, p->tap, e->taps + (next - 1) * e->values)
               : DF_OK;
}

static df_status run_language_model(pass *p)
{
    const encoding *e = p->encoding;
    df_stage *stage = &p->stage;
    DF_TRY(add_unit(p, DF_TEXT_LAYER, 1));
    reserve_rotations(p, e->sequence->count, DF_TEXT_HEAD);
    df_stage_reserve(stage, DF_F32, e->values, &p->x);
    if (e->tap_count > 0)
        df_stage_reserve(stage, DF_F32, e->values, &p->tap);
    DF_TRY(df_stage_start(stage));
    if (e->context->plan_only)
        return DF_OK;

    df_text_rotations(&e->encoder->size, e->sequence, p->staging);
    DF_TRY(df_stage_upload(stage, p->rotations, p->staging));
    DF_TRY(df_stage_upload(stage, p->x, e->stream));
    DF_TRY(run_stack(p, DF_TEXT_LAYER, give_tap));
    return df_stage_download(stage, e->stream, p->x);
}

/* The tower's on `count` grids, or without any the language model's. */
static df_status run_pass(const encoding *e, const char *name, const df_token_grid *grids,
                          int count)
{
    pass p = {e, .problem = {&e->encoder->size, e->sequence->count}};
    df_stage_context context = *e->context;
    if (count) /* the language model comes between the tower and the next stage */
        context.following = NULL;
    df_stage_open(&context, name, &p.stage);
    df_stage_count(&p.stage, 4 * e->values * e->tap_count);
    const df_status status = count ? run_tower(&p, grids, count) : run_language_model(&p);
    df_stage_close(&p.stage);
    return status;
}

static df_status run_passes(const encoding *e)
{
    const df_token_grid *grids = e->sequence->grids;
    const int total = e->sequence->grid_count;
    for (int first = 0, end = 0; first < total; first = end) {
        while (end < total && grids[end].shown == grids[first].shown)
            end++;
        DF_TRY(run_pass(e, "reading pictures", grids + first, end - first));
    }
    return run_pass(e, "encoding text", NULL, 0);
}

/* Only the rows that are wanted leave the disk. */
static void embed(const encoding *e)
{
    const df_weight *table = &e->encoder->table;
    const float *given = e->sequence->prompt.values;
    for (int64_t token = 0; token < e->sequence->count; token++) {
        float *out = e->stream + token * table->cols;
        if (e->sequence->ids[token] == DF_EMBEDDED_TOKEN) {
            memcpy(out, given, (size_t)table->cols * sizeof *out);
            given += table->cols;
            continue;
        }
        const df_weight_row row = df_weight_locate(table, e->sequence->ids[token]);
        const float scale = df_weight_row_scale(row);
        table->format->decode(row, 0, table->cols, out);
        for (int64_t i = 0; i < table->cols; i++)
            out[i] *= scale;
    }
}

df_status df_encode_text(const df_stage_context *context, const df_text_encoder *encoder,
                         const df_sequence *sequence, float *out)
{
    DF_TRY(df_text_encoder_check(encoder, sequence, context->err));
    encoding e = {context,
                  encoder,
                  sequence,
                  out,
                  .tap_count = sequence->grid_count ? encoder->size.tap_count : 0,
                  .values = sequence->count * encoder->width};
    if (context->plan_only)
        return run_passes(&e);
    e.taps = calloc((size_t)(e.tap_count * e.values + 1), sizeof *e.taps);
    if (!e.taps)
        return df_out_of_memory(context->err);
    embed(&e);
    const df_status status = run_passes(&e);
    free(e.taps);
    DF_TRY(status);
    const int64_t bad = df_array_find_non_finite((df_array){out, DF_F32, e.values});
    if (bad < 0)
        return DF_OK;
    return df_failed(
        context->err,
        "%s: the text encoder gave a non-finite value (NaN or infinity) for token %" PRId64
        "; the file is probably damaged, so fetch it again",
        encoder->checkpoint->path, bad / encoder->width);
}
