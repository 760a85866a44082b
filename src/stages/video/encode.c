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
    const df_stage_context *setting;
    const df_video_vae *vae;
    df_pictures pictures;
    float *moments;
    int64_t first_clip, clips, frames;

    df_engine engine;
    df_stitcher stitcher;
    df_weight *weights;
    const df_program *network, *stitch;
    void *pixels, *stitched;
    float *staging;
} encoding;

df_latent_size df_encoded_size(df_pictures pictures)
{
    return (df_latent_size){pictures.count == 1 ? 1 : df_latent_frames(pictures.count),
                            pictures.height / SIDE, pictures.width / SIDE};
}

static df_status check(const df_video_vae *vae, df_pictures p, df_error *err)
{
    const int64_t pixels = df_shape_count(&DF_SHAPE(p.count, p.height, p.width));
    if (!vae->encoder)
        return df_bad_input(err,
                            "%s: %s; keyframes and visual references need the VAE's encoder, so "
                            "use a file that has all of it",
                            vae->checkpoint->path, vae->encoder_problem.message);
    if (pixels <= 0 || pixels > MAX_PIXELS || p.height % 32 != 0 || p.width % 32 != 0 ||
        (p.count != 1 && p.count % DF_CLIP_FRAMES != DF_FADE_FRAMES))
        return df_bad_input(err,
                            "cannot encode %" PRId64 " frames of %" PRId64 "x%" PRId64
                            ": the video encoder takes one image or 17n + 5 frames, with sides "
                            "that are multiples of 32",
                            p.count, p.width, p.height);
    return DF_OK;
}

static int64_t pixel_bytes(const encoding *e)
{
    const df_latent_size tile = e->stitcher.shape.size;
    return 4 * e->frames * tile.height * tile.width * DF_VAE_PATCH_VALUES;
}

static df_status plan(encoding *e)
{
    const df_latent_size canvas = df_encoded_size(e->pictures);
    const df_latent_size tile = {df_encoded_frames(e->frames), df_min(canvas.height, DF_TILE_SIDE),
                                 df_min(canvas.width, DF_TILE_SIDE)};
    const int count = df_encoder_weight_count(e->vae);
    df_engine *engine = &e->engine;
    df_error *err = e->setting->err;
    /* No published file quantises the encoder, and it is a small part of a job. */
    if (engine->options.compile.precision > DF_PRECISION_BF16)
        engine->options.compile.precision = DF_PRECISION_BF16;
    e->weights = df_arena_new(&engine->arena, df_weight, count);
    if (!e->weights)
        return df_out_of_memory(err);
    df_encoder_weights(e->vae, e->frames, e->weights);
    df_stitcher_plan(engine, (df_tile_shape){tile, DF_VAE_MOMENTS, 1}, canvas, 1, &e->stitcher);

    df_graph graph = df_graph_new(e->weights, count);
    df_build_encoder(&graph, &e->vae->size, e->frames, tile.height * SIDE, tile.width * SIDE);
    DF_TRY(df_engine_add(engine, &graph, &e->network, err));
    df_stage_expect(e->setting, engine, e->network, e->weights, e->clips * e->stitcher.tiles);
    graph = df_graph_new(NULL, 0);
    df_graph_output(&graph, df_stitch(&graph, &e->stitcher.shape));
    DF_TRY(df_engine_add(engine, &graph, &e->stitch, err));

    df_engine_reserve(engine, DF_ON_DEVICE, pixel_bytes(e), &e->pixels);
    df_engine_reserve(engine, DF_ON_DEVICE, e->stitcher.slot_bytes, &e->stitched);
    df_engine_reserve(engine, DF_ON_HOST, pixel_bytes(e), &e->staging);
    return df_stage_fit(e->setting, engine);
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

static df_status encode_tile(encoding *e, int64_t tile, const df_hooks *hooks)
{
    df_engine *engine = &e->engine;
    df_error *err = e->setting->err;
    const df_tile_place place = df_stitcher_place(&e->stitcher, tile);
    const df_shape shape = df_tile_result(&e->stitcher.shape);
    const int64_t clip = e->first_clip + tile / e->stitcher.tiles;
    void *inputs[DF_STITCH_INPUTS], *result = df_stitcher_slot(&e->stitcher, tile);
    df_engine_prefetch(engine, e->network, e->weights);
    cut_tile(e, clip, place);
    DF_TRY(df_engine_upload(engine, e->pixels, e->staging, pixel_bytes(e), err));
    DF_TRY(df_engine_run(engine, e->network, (df_bindings){&e->pixels, &result, e->weights}, hooks,
                         err));
    DF_TRY(df_stitcher_bind(&e->stitcher, tile, inputs, err));
    DF_TRY(df_engine_run(engine, e->stitch, (df_bindings){inputs, &e->stitched}, hooks, err));
    DF_TRY(df_engine_download(engine, e->staging, e->stitched, 4 * df_shape_count(&shape), err));
    paste_tile(e, clip, place);
    return DF_OK;
}

static df_status run(encoding *e)
{
    const int64_t tiles = e->clips * e->stitcher.tiles;
    const double each_frame =
        e->network->operations * (double)e->stitcher.tiles / (double)e->frames;
    df_meter meter = {e->setting->observer,
                      {e->pictures.count == 1 ? "encoding image" : "encoding video"},
                      each_frame * (double)(e->first_clip * DF_CLIP_FRAMES),
                      each_frame * (double)e->pictures.count};
    const df_hooks hooks = df_meter_hooks(&meter);
    for (int64_t tile = 0; tile < tiles; tile++)
        DF_TRY(encode_tile(e, tile, &hooks));
    return DF_OK;
}

static df_status encode_clips(encoding *e)
{
    df_stage_open(e->setting, &e->engine);
    df_status status = plan(e);
    if (status == DF_OK && !e->setting->plan_only)
        status = run(e);
    df_engine_close(&e->engine);
    return status;
}

/* The reference pads the last clip to its full length and then drops what the padding gave. The
 * encoder is causal, so that work is left out. */
df_status df_encode_moments(const df_stage_context *setting, const df_video_vae *vae,
                            df_pictures pictures, float *moments)
{
    const int64_t whole = pictures.count / DF_CLIP_FRAMES, rest = pictures.count % DF_CLIP_FRAMES;
    DF_TRY(check(vae, pictures, setting->err));
    if (whole > 0)
        DF_TRY(
            encode_clips(&(encoding){setting, vae, pictures, moments, 0, whole, DF_CLIP_FRAMES}));
    return encode_clips(&(encoding){setting, vae, pictures, moments, whole, 1, rest});
}

static df_status draw(const df_video_vae *vae, const float *moments, int64_t count, float *latents,
                      df_error *err)
{
    df_draw_latents(vae, moments, count, latents);
    if (df_array_find_non_finite((df_array){moments, DF_F32, DF_VAE_MOMENTS * count}) < 0 &&
        df_array_find_non_finite((df_array){latents, DF_F32, DF_VIDEO_CHANNELS * count}) < 0)
        return DF_OK;
    return df_failed(
        err, "the video encoder gave non-finite values (NaN or infinity); %s may be damaged",
        vae->checkpoint->path);
}

df_status df_encode_pictures(const df_stage_context *setting, const df_video_vae *vae,
                             df_pictures pictures, float *latents)
{
    DF_TRY(check(vae, pictures, setting->err));
    const df_latent_size size = df_encoded_size(pictures);
    const int64_t count = size.frames * size.height * size.width,
                  bytes = count * 4 * DF_VAE_MOMENTS;
    df_stage_context inner = *setting;
    inner.held_bytes += bytes;
    if (setting->plan_only)
        return df_encode_moments(&inner, vae, pictures, NULL);

    float *moments = calloc((size_t)bytes, 1);
    df_status status = moments ? df_encode_moments(&inner, vae, pictures, moments)
                               : df_out_of_memory(setting->err);
    if (status == DF_OK)
        status = draw(vae, moments, count, latents, setting->err);
    free(moments);
    return status;
}
