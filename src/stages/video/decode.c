/* Decoding a clip, a chunk of frames at a time. Tiles are blended and turned into pixels on the
 * device, so the host only copies each tile's own part of the frames. Ranks take a tile each in
 * turn, and the first stitches them all and has the frames. */
#include <inttypes.h>
#include <string.h>

#include "stages/video/codec.h"
#include "stages/video/stitcher.h"
#include "stages/video/tile_decoder.h"

#define CHUNK_FRAMES (DF_CLIP_FRAMES + DF_FADE_FRAMES)
#define MAX_LATENT_PIXELS (INT64_C(1) << 40) /* so that no size overflows */

typedef struct decoding {
    const df_stage_context *context;
    df_latent_size size;
    const float *latents;
    df_frame_sink *sink;
    void *user;
    bool raw;
    int rank, ranks;

    df_stage stage;
    df_tile_decoder decoder;
    df_stitcher stitcher;
    df_stack finish;
    int64_t chunks, frames;
    int64_t cell_bytes; /* of a latent pixel's width in a row of pixels */

    /* On the device. Each tile's tail waits there for the next chunk. */
    df_device_array pixels, sums, fade, tails;
    int64_t tail_values, tail_slots;

    /* On the host. Frames wait in a ring: a chunk's are given out while the next is decoded, so
     * that a sink which encodes them works beside the device. */
    uint8_t *host_pixels, *ring;
    float *host_sums;
    int64_t ring_frames, frame_bytes;
    int64_t given, flat;
} decoding;

static df_status check_size(df_latent_size size, df_error *err)
{
    const df_shape shape = DF_SHAPE(DF_VIDEO_CHANNELS, size.frames, size.height, size.width);
    const int64_t count = df_shape_count(&shape);
    if (count <= 0 || count > MAX_LATENT_PIXELS)
        return df_bad_input(err, "cannot decode video latents of the size %s",
                            df_shape_text(&shape).text);
    if (size.frames != 1 && size.frames % DF_CLIP_LATENTS != 2)
        return df_bad_input(
            err,
            "the video latents have %" PRId64
            " frames, but the decoder takes 5n + 2 (2, 7, 12, ...), or 1 for a still",
            size.frames);
    return DF_OK;
}

static void reserve(decoding *d)
{
    df_stage *stage = &d->stage;
    const df_latent_size tile = d->stitcher.shape.size;
    const int64_t cells = tile.height * tile.width, square = DF_PIXELS_PER_LATENT * d->cell_bytes;
    d->tail_values = cells * DF_FADE_FRAMES * DF_VAE_PATCH_VALUES;
    d->tail_slots = d->chunks > 1 ? d->stitcher.tiles + 1 : 1;
    d->frame_bytes = d->size.height * d->size.width * square;
    d->ring_frames = df_min(d->frames, DF_CLIP_FRAMES + CHUNK_FRAMES);
    df_stage_reserve(stage, d->raw ? DF_F32 : DF_U8, tile.frames * cells * DF_VAE_PATCH_VALUES,
                     &d->pixels);
    df_stage_reserve_host(stage, tile.frames * cells * square, &d->host_pixels);
    df_stage_reserve(stage, DF_F32, tile.frames * cells, &d->sums);
    df_stage_reserve_host(stage, d->sums.count, &d->host_sums);
    df_stage_reserve(stage, DF_F32, DF_FADE_FRAMES, &d->fade);
    df_stage_reserve(stage, DF_F32, d->tail_slots * d->tail_values, &d->tails);
    df_stage_reserve_host(stage, d->ring_frames * d->frame_bytes, &d->ring);
}

/* As in ComfyUI, a still is the first frame of a clip of copies, and two latent frames are the
 * start of a chunk that repeats the second. */
static df_status plan(decoding *d, const df_video_vae *vae)
{
    const bool still = d->size.frames == 1;
    const int64_t clips = d->size.frames / DF_CLIP_LATENTS;
    const df_decoder_problem problem = {vae,
                                        {still ? DF_CLIP_LATENTS : DF_CHUNK_LATENTS,
                                         df_min(d->size.height, DF_TILE_SIDE),
                                         df_min(d->size.width, DF_TILE_SIDE)},
                                        d->raw};
    d->chunks = df_max(clips, 1);
    d->frames = still ? 1 : clips * DF_CLIP_FRAMES + DF_FADE_FRAMES;
    d->cell_bytes = (int64_t)DF_PIXELS_PER_LATENT * 3 * (d->raw ? 4 : 1);
    df_stitcher_plan(&d->stage, df_decoder_result(problem.tile), d->size, d->ranks, &d->stitcher);
    const int64_t runs = df_div_up(d->chunks * d->stitcher.tiles, d->ranks);
    DF_TRY(df_tile_decoder_add(&d->stage, problem, runs, &d->decoder));

    df_graph graph = df_graph_new(NULL, 0);
    df_build_decoder_finish(&graph, &problem);
    DF_TRY(df_stage_add_graph(&d->stage, &graph, runs, &d->finish));
    reserve(d);
    return df_stage_start(&d->stage);
}

static uint8_t *frame_at(const decoding *d, int64_t frame)
{
    return d->ring + frame % d->ring_frames * d->frame_bytes;
}

static df_status give_frames(decoding *d, int64_t end)
{
    for (; d->given < end; d->given++) {
        const uint8_t *frame = frame_at(d, d->given);
        const int64_t pixel = d->cell_bytes / DF_PIXELS_PER_LATENT;
        d->flat += memcmp(frame, frame + pixel, (size_t)(d->frame_bytes - pixel)) == 0;
        DF_TRY(d->sink(d->user, frame, d->context->err));
    }
    return DF_OK;
}

/* The first chunk has nothing to fade from, and gives all the weight to its own frames. */
static df_status upload_fade(decoding *d, int64_t chunk)
{
    float shares[DF_FADE_FRAMES];
    for (int i = 0; i < DF_FADE_FRAMES; i++)
        shares[i] = chunk ? (float)i / DF_FADE_FRAMES : 1;
    return df_stage_upload(&d->stage, d->fade, shares);
}

static df_device_array tail_of(const decoding *d, int64_t tile)
{
    return df_device_slice(d->tails, tile % d->tail_slots * d->tail_values, d->tail_values);
}

static df_status finish_tile(decoding *d, int64_t tile)
{
    const int64_t before = tile - d->stitcher.tiles;
    df_device_array inputs[DF_STITCH_INPUTS + 3];
    DF_TRY(df_stitcher_bind(&d->stitcher, tile, inputs));
    inputs[DF_STITCH_INPUTS] = d->decoder.table;
    inputs[DF_STITCH_INPUTS + 1] = before < 0 ? inputs[0] : tail_of(d, before);
    inputs[DF_STITCH_INPUTS + 2] = d->fade;
    const df_block_call call = {&d->finish, inputs,
                                DF_ARRAYS(d->pixels, d->sums, tail_of(d, tile))};
    return df_stage_run(&d->stage, call, 0);
}

/* Checks the finished tile, and copies its own part of frames [first, end) to the ring. */
static df_status collect(decoding *d, df_tile_place place, int64_t first, int64_t end)
{
    df_error *err = d->context->err;
    const int64_t sums = d->stitcher.shape.size.frames * place.y.length * place.x.length;
    DF_TRY(df_stage_download(&d->stage, d->host_sums, df_device_slice(d->sums, 0, sums)));
    if (df_array_find_non_finite((df_array){d->host_sums, DF_F32, sums}) >= 0)
        return df_failed(err,
                         "decoding video: non-finite values (NaN or infinity) in frames %" PRId64
                         " to %" PRId64 "; %s may be damaged, or the latents too large",
                         first + 1, end, d->decoder.problem.vae->checkpoint->path);

    const int64_t pitch = place.x.length * d->cell_bytes, width = d->size.width * d->cell_bytes;
    const int64_t size = place.y.length * DF_PIXELS_PER_LATENT * pitch;
    const int64_t corner =
        place.y.start * DF_PIXELS_PER_LATENT * width + place.x.start * d->cell_bytes;
    const int64_t values = (end - first) * size / df_dtype_size(d->pixels.dtype);
    DF_TRY(df_stage_download(&d->stage, d->host_pixels, df_device_slice(d->pixels, 0, values)));
    for (int64_t frame = first; frame < end; frame++) {
        const uint8_t *from = d->host_pixels + (frame - first) * size;
        uint8_t *to = frame_at(d, frame) + corner;
        for (int64_t y = 0; y < place.y.owned * DF_PIXELS_PER_LATENT; y++)
            memcpy(to + y * width, from + y * pitch, (size_t)(place.x.owned * d->cell_bytes));
    }
    return DF_OK;
}

static df_status decode_tile(decoding *d, int64_t tile)
{
    const df_tile_place place = df_stitcher_place(&d->stitcher, tile);
    const df_latent_size origin = {tile / d->stitcher.tiles * DF_CLIP_LATENTS, place.y.start,
                                   place.x.start};
    return df_tile_decoder_run(&d->decoder, d->latents, d->size, origin,
                               df_stitcher_slot(&d->stitcher, tile));
}

static df_status stitch_tile(decoding *d, int64_t tile)
{
    const int64_t tiles = d->stitcher.tiles, chunk = tile / tiles, first = chunk * DF_CLIP_FRAMES;
    const int64_t end = chunk + 1 < d->chunks ? first + DF_CLIP_FRAMES : d->frames;
    if (tile % tiles == 0)
        DF_TRY(upload_fade(d, chunk));
    DF_TRY(finish_tile(d, tile));
    DF_TRY(give_frames(d, first - DF_CLIP_FRAMES * (tiles - 1 - tile % tiles) / tiles));
    return collect(d, df_stitcher_place(&d->stitcher, tile), first, end);
}

/* Rank r has decoded tile `first` + r, if r is below `count`. */
static df_status gather_tiles(decoding *d, int64_t first, int count)
{
    df_message messages[DF_MAX_RANKS];
    int listed = 0;
    for (int r = 1; r < count; r++)
        if (d->rank == 0 || d->rank == r)
            messages[listed++] =
                (df_message){df_stitcher_slot(&d->stitcher, first + r).data,
                             4 * d->stitcher.slot_values, d->rank ? 0 : r, d->rank != 0};
    return df_device_exchange(d->context->device, first, messages, listed, d->context->err);
}

static df_status decode_round(decoding *d, int64_t first, int count)
{
    if (d->rank < count)
        DF_TRY(decode_tile(d, first + d->rank));
    if (count > 1)
        DF_TRY(gather_tiles(d, first, count));
    for (int i = 0; i < count && d->rank == 0; i++)
        DF_TRY(stitch_tile(d, first + i));
    return DF_OK;
}

static df_status run(decoding *d)
{
    df_error *err = d->context->err;
    const int64_t count = DF_VIDEO_CHANNELS * d->size.frames * d->size.height * d->size.width;
    if (df_array_find_non_finite((df_array){d->latents, DF_F32, count}) >= 0)
        return df_bad_input(err, "the video latents hold non-finite values (NaN or infinity)");
    DF_TRY(df_report_progress(d->context->observer, d->stage.progress, err));
    DF_TRY(df_tile_decoder_start(&d->decoder));
    const int64_t tiles = d->chunks * d->stitcher.tiles;
    for (int64_t tile = 0; tile < tiles; tile += d->ranks)
        DF_TRY(decode_round(d, tile, (int)df_min(tiles - tile, d->ranks)));
    if (d->rank == 0)
        DF_TRY(give_frames(d, d->frames));
    if (d->flat > 0)
        df_note(d->context->observer, DF_NOTE_WARNING,
                "%" PRId64 " of the %" PRId64 " frames are one flat colour; unless the prompt asks "
                "for that, the weights may be damaged or the settings unsuited to them",
                d->flat, d->frames);
    return DF_OK;
}

static df_status decode(decoding *d, const df_video_vae *vae)
{
    DF_TRY(check_size(d->size, d->context->err));
    d->rank = df_team_rank(d->context->device->team);
    d->ranks = df_team_size(d->context->device->team);
    df_stage_open(d->context, "decoding video", &d->stage);
    df_status status = plan(d, vae);
    if (status == DF_OK && !d->context->plan_only)
        status = run(d);
    df_stage_close(&d->stage);
    return status;
}

df_status df_decode_video(const df_stage_context *context, const df_video_vae *vae,
                          df_latent_size size, const float *latents, df_frame_sink *sink,
                          void *user)
{
    return decode(&(decoding){context, size, latents, sink, user}, vae);
}

df_status df_decode_video_raw(const df_stage_context *context, const df_video_vae *vae,
                              df_latent_size size, const float *latents, df_frame_sink *sink,
                              void *user)
{
    return decode(&(decoding){context, size, latents, sink, user, .raw = true}, vae);
}
