/* Encoding an image or a film, a tile of a clip at a time. */
#include <inttypes.h>
#include <stdlib.h>

#include "models/video/encoder.h"
#include "stages/video/codec.h"
#include "stages/video/stitcher.h"

#define SIDE DF_PIXELS_PER_LATENT
#define MAX_PIXELS (INT64_C(1) << 40) /* so that no size overflows */

/* Clips of one length. */
typedef struct encoding {
    const df_stage_context *context;
    const df_video_vae *vae;
    df_pictures pictures;
    float *moments;
    int64_t first_clip, clips, frames;

    df_stage stage;
    df_stitcher stitcher;
    df_weight *weights;
    df_stack network, stitch;
    df_device_array pixels, stitched;
    float *staging;
} encoding;

df_latent_size df_encoded_size(df_pictures pictures)
{
    return (df_latent_size){pictures.count == 1 ? 1 : df_latent_frames(pictures.count),
                            pictures.height / SIDE, pictures.width / SIDE};
}

static df_status check(const df_video_vae *vae, df_pictures p, int64_t multiple, df_error *err)
{
    const int64_t pixels = df_shape_count(&DF_SHAPE(p.count, p.height, p.width));
    if (!vae->encoder)
        return df_bad_input(err,
                            "%s: %s; keyframes and visual references need the VAE's encoder, so "
                            "use a file that has all of it",
                            vae->checkpoint->path, vae->encoder_problem.message);
    if (pixels <= 0 || pixels > MAX_PIXELS || p.height % multiple || p.width % multiple ||
        df_min(p.height, p.width) < 32 ||
        (p.count != 1 && p.count % DF_CLIP_FRAMES != DF_FADE_FRAMES))
        return df_bad_input(err,
                            "cannot encode %" PRId64 " frames of %" PRId64 "x%" PRId64
                            ": the video encoder takes one image or 17n + 5 frames, with sides "
                            "that are multiples of 32",
                            p.count, p.width, p.height);
    return DF_OK;
}

static void build(df_graph *graph, void *user, int block)
{
    (void)block;
    const encoding *e = user;
    const df_latent_size tile = e->stitcher.shape.size;
    df_build_encoder(graph, &e->vae->size, e->frames, tile.height * SIDE, tile.width * SIDE);
}

static df_status plan(encoding *e)
{
    const df_latent_size canvas = df_encoded_size(e->pictures);
    const df_latent_size tile = {df_encoded_frames(e->frames), df_min(canvas.height, DF_TILE_SIDE),
                                 df_min(canvas.width, DF_TILE_SIDE)};
    const int count = df_encoder_weight_count(e->vae);
    df_stage *stage = &e->stage;
    e->weights = df_arena_new(&stage->engine.arena, df_weight, count);
    if (!e->weights)
        return df_out_of_memory(e->context->err);
    df_encoder_weights(e->vae, e->frames, e->weights);
    df_stitcher_plan(stage, (df_tile_shape){tile, DF_VAE_MOMENTS, 1}, canvas, 1, &e->stitcher);

    const int64_t runs = e->clips * e->stitcher.tiles;
    const df_stack_spec network = {
        e->weights, count, 1, .runs = runs, .build = build, .user = e, .identity = e->vae->encoder};
    DF_TRY(df_stage_add(stage, network, &e->network));
    df_graph graph = df_graph_new(NULL, 0);
    df_graph_output(&graph, df_stitch(&graph, &e->stitcher.shape));
    DF_TRY(df_stage_add_graph(stage, &graph, runs, &e->stitch));

    const df_shape result = df_tile_result(&e->stitcher.shape);
    df_stage_reserve(stage, DF_F32, e->frames * tile.height * tile.width * DF_VAE_PATCH_VALUES,
                     &e->pixels);
    df_stage_reserve(stage, DF_F32, df_shape_count(&result), &e->stitched);
    df_stage_reserve_host(stage, e->pixels.count, &e->staging);
    return df_stage_start(stage);
}

static void cut_tile(const encoding *e, int64_t clip, df_tile_place place)
{
    const df_pictures *p = &e->pictures;
    float *out = e->staging;
    for (int64_t t = clip * DF_CLIP_FRAMES; t < clip * DF_CLIP_FRAMES + e->frames; t++)
        for (int64_t y = place.y.start * SIDE; y < (place.y.start + place.y.length) * SIDE; y++) {
            const uint8_t *in =
                p->rgb + 3 * ((t * p->height + y) * p->width + place.x.start * SIDE);
            for (int64_t x = 0; x < place.x.length * SIDE; x++)
                for (int c = 0; c < 3; c++)
                    *out++ = ((float)*in++ / 255 - df_pixel_means[c]) / df_pixel_deviations[c];
        }
}

static void paste_tile(const encoding *e, int64_t clip, df_tile_place place)
{
    const df_latent_size size = df_encoded_size(e->pictures), tile = e->stitcher.shape.size;
    const int64_t channel = size.frames * size.height * size.width;
    for (int64_t t = 0; t < tile.frames; t++)
        for (int64_t y = 0; y < place.y.owned; y++) {
            const float *in = e->staging + (t * tile.height + y) * tile.width * DF_VAE_MOMENTS;
            const int64_t row = (clip * DF_CLIP_LATENTS + t) * size.height + place.y.start + y;
            for (int64_t x = place.x.start; x < place.x.start + place.x.owned; x++)
                for (int c = 0; c < DF_VAE_MOMENTS; c++)
                    e->moments[c * channel + row * size.width + x] = *in++;
        }
}

static df_status encode_tile(encoding *e, int64_t tile)
{
    df_stage *stage = &e->stage;
    const df_tile_place place = df_stitcher_place(&e->stitcher, tile);
    const int64_t clip = e->first_clip + tile / e->stitcher.tiles;
    df_device_array inputs[DF_STITCH_INPUTS], result = df_stitcher_slot(&e->stitcher, tile);
    cut_tile(e, clip, place);
    DF_TRY(df_stage_upload(stage, e->pixels, e->staging));
    DF_TRY(df_stage_run(stage, (df_block_call){&e->network, &e->pixels, &result}, 0));
    DF_TRY(df_stitcher_bind(&e->stitcher, tile, inputs));
    DF_TRY(df_stage_run(stage, (df_block_call){&e->stitch, inputs, &e->stitched}, 0));
    DF_TRY(df_stage_download(stage, e->staging, e->stitched));
    paste_tile(e, clip, place);
    return DF_OK;
}

static df_status run(encoding *e)
{
    const double each_frame = e->network.operations * (double)e->stitcher.tiles / (double)e->frames;
    df_progress progress = e->stage.progress;
    progress.fraction = (double)(e->first_clip * DF_CLIP_FRAMES) / (double)e->pictures.count;
    DF_TRY(df_stage_begin(&e->stage, progress, each_frame * (double)e->pictures.count));
    for (int64_t tile = 0; tile < e->clips * e->stitcher.tiles; tile++)
        DF_TRY(encode_tile(e, tile));
    return DF_OK;
}

static df_status encode_clips(encoding *e)
{
    df_stage_context context = *e->context;
    /* No published file quantises the encoder, and it is a small part of a job. */
    if (context.engine.compile.precision > DF_PRECISION_BF16)
        context.engine.compile.precision = DF_PRECISION_BF16;
    df_stage_open(&context, e->pictures.count == 1 ? "encoding image" : "encoding video",
                  &e->stage);
    df_status status = plan(e);
    if (status == DF_OK && !context.plan_only)
        status = run(e);
    df_stage_close(&e->stage);
    return status;
}

/* The reference pads the last clip to its full length and then drops what the padding gave. The
 * encoder is causal, so that work is left out. */
df_status df_encode_moments(const df_stage_context *context, const df_video_vae *vae,
                            df_pictures pictures, float *moments)
{
    const int64_t whole = pictures.count / DF_CLIP_FRAMES, rest = pictures.count % DF_CLIP_FRAMES;
    DF_TRY(check(vae, pictures, pictures.count == 1 ? SIDE : 32, context->err));
    if (whole > 0)
        DF_TRY(
            encode_clips(&(encoding){context, vae, pictures, moments, 0, whole, DF_CLIP_FRAMES}));
    return encode_clips(&(encoding){context, vae, pictures, moments, whole, 1, rest});
}

df_status df_draw_encoded(const df_video_vae *vae, const float *moments, int64_t count,
                          df_torch_random *random, float *latents, df_error *err)
{
    df_draw_latents(vae, moments, count, random, latents);
    if (df_array_find_non_finite((df_array){moments, DF_F32, DF_VAE_MOMENTS * count}) < 0 &&
        df_array_find_non_finite((df_array){latents, DF_F32, DF_VIDEO_CHANNELS * count}) < 0)
        return DF_OK;
    return df_failed(
        err, "the video encoder gave non-finite values (NaN or infinity); %s may be damaged",
        vae->checkpoint->path);
}

df_status df_encode_pictures(const df_stage_context *context, const df_video_vae *vae,
                             df_pictures pictures, float *latents)
{
    return df_encode_pictures_as(context, vae, pictures, false, latents);
}

df_status df_encode_pictures_as(const df_stage_context *context, const df_video_vae *vae,
                                df_pictures pictures, bool means, float *latents)
{
    DF_TRY(check(vae, pictures, 32, context->err));
    const df_latent_size size = df_encoded_size(pictures);
    const int64_t count = size.frames * size.height * size.width,
                  bytes = count * 4 * DF_VAE_MOMENTS;
    df_stage_context inner = *context;
    inner.held_bytes += bytes;
    if (context->plan_only)
        return df_encode_moments(&inner, vae, pictures, NULL);

    float *moments = calloc((size_t)bytes, 1);
    df_status status = moments ? df_encode_moments(&inner, vae, pictures, moments)
                               : df_out_of_memory(context->err);
    df_torch_random random;
    df_torch_seed(&random, DF_POSTERIOR_SEED);
    if (status == DF_OK)
        status =
            df_draw_encoded(vae, moments, count, means ? NULL : &random, latents, context->err);
    free(moments);
    return status;
}
