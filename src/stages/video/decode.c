/* Decoding a clip, a chunk of frames at a time. Tiles are numbered on from chunk to chunk.
 *
 * In each round every rank decodes a batch of tiles. The first rank then finishes them all on its
 * device, which blends them and turns them into pixels, and starts their downloads. It collects
 * those only after it has launched the next round's batch, so the device does not wait while the
 * host copies each tile's own part into the frames and gives them out.
 *
 * Which tiles share a batch follows from the clip's size alone, never from a budget or the ranks.
 */
#include <inttypes.h>
#include <string.h>

#include "stages/video/frame_ring.h"
#include "stages/video/latent_feed.h"
#include "stages/video/stitcher.h"
#include "stages/video/tile_decoder.h"

#define CHUNK_FRAMES (DF_CLIP_FRAMES + DF_FADE_FRAMES)
#define MAX_LATENT_PIXELS (INT64_C(1) << 40) /* so that no size overflows */
/* The 1,797 rows of one tile leave some of a large GPU's multiprocessors without work. */
#define GPU_BATCH 4
/* Tiles of one latent frame are batched so as to have as many rows. */
#define MAX_BATCH ((int64_t)GPU_BATCH * DF_CHUNK_LATENTS)

typedef struct decoding {
    const df_stage_context *context;
    df_latent_size size;
    const float *latents;
    df_frame_sinks sinks;
    bool raw, is_fed;
    int rank, ranks;

    df_stage stage;
    df_tile_decoder decoder;
    df_stitcher stitcher;
    df_latent_feed feed;
    df_stack finish;
    int64_t chunks, frames;
    int64_t tiles, batch, round; /* in tiles: of the clip, of a rank's run, and of all ranks' */
    int64_t cell_bytes;          /* of a latent pixel's width in a row of pixels */

    /* On the device. Each tile's tail waits there for the next chunk. */
    df_device_array tails, fade_sources, fade_shares;
    int64_t tail_values, tail_slots;

    /* Each has an equal part for every tile of a round. */
    df_download pixels, sums;
    df_frame_ring ring;
    int32_t *host_sources;
    df_message *messages;
} decoding;

static df_status check_size(const df_video_vae *vae, df_latent_size size, df_error *err)
{
    const df_shape shape = DF_SHAPE(DF_VIDEO_CHANNELS, size.frames, size.height, size.width);
    const int64_t count = df_shape_count(&shape);
    if (count <= 0 || count > MAX_LATENT_PIXELS)
        return df_bad_input(err, "cannot decode video latents of the size %s",
                            df_shape_text(&shape).text);
    if (size.frames != 1 && vae->size.is_flat)
        return df_bad_input(
            err,
            "%s is MiniMax-H3-Image's VAE, which decodes one picture; a clip needs H3's video VAE",
            vae->checkpoint->path);
    if (size.frames != 1 && size.frames % DF_CLIP_LATENTS != 2)
        return df_bad_input(
            err,
            "the video latents have %" PRId64
            " frames, but the decoder takes 5n + 2 (2, 7, 12, ...), or 1 for a still",
            size.frames);
    return DF_OK;
}

static void reserve_round(decoding *d, df_dtype dtype, int64_t values_each, df_download *out)
{
    df_stage_reserve_download(&d->stage, dtype,
                              d->round * df_round_up(values_each, DF_BUFFER_ALIGNMENT), out);
}

static void reserve(decoding *d)
{
    df_stage *stage = &d->stage;
    const df_latent_size tile = d->stitcher.shape.size;
    const int64_t cells = tile.height * tile.width, square = DF_VAE_PATCH_VALUES / 3;
    d->tail_values = cells * DF_FADE_FRAMES * DF_VAE_PATCH_VALUES;
    d->tail_slots = d->chunks > 1 ? d->stitcher.tiles + 1 : 1;
    reserve_round(d, d->raw ? DF_F32 : DF_U8, tile.frames * cells * DF_VAE_PATCH_VALUES,
                  &d->pixels);
    reserve_round(d, DF_F32, tile.frames * cells, &d->sums);
    df_stage_reserve(stage, DF_I32, tile.frames * cells, &d->fade_sources);
    df_stage_reserve_host(stage, tile.frames * cells, &d->host_sources);
    df_stage_reserve_host(stage, d->round, &d->messages);
    df_stage_reserve(stage, DF_F32, CHUNK_FRAMES, &d->fade_shares);
    df_stage_reserve(stage, DF_F32, d->tail_slots * d->tail_values, &d->tails);
    if (d->is_fed)
        df_latent_feed_plan(stage, d->latents, d->size,
                            df_div_up(d->round - 1, d->stitcher.tiles) * DF_CLIP_LATENTS +
                                DF_CHUNK_LATENTS,
                            &d->feed);
    /* One chunk's frames are given out while the next's are put together. */
    df_frame_ring_plan(stage, df_min(d->frames, DF_CLIP_FRAMES + CHUNK_FRAMES),
                       d->size.height * d->size.width * square,
                       d->cell_bytes / DF_PIXELS_PER_LATENT, &d->ring);
}

/* One latent frame alone would come out banded, so unless the VAE is made for that, a still is the
 * first frame of a chunk of copies. As in ComfyUI, two are the start of one that repeats the
 * second. */
static df_status plan(decoding *d, const df_video_vae *vae)
{
    const bool still = d->size.frames == 1;
    const int64_t clips = d->size.frames / DF_CLIP_LATENTS;
    const df_latent_size tile = {still && vae->decodes_alone ? 1 : DF_CHUNK_LATENTS,
                                 df_min(d->size.height, DF_TILE_SIDE),
                                 df_min(d->size.width, DF_TILE_SIDE)};
    d->chunks = df_max(clips, 1);
    d->frames = still ? 1 : clips * DF_CLIP_FRAMES + DF_FADE_FRAMES;
    d->cell_bytes = (int64_t)DF_PIXELS_PER_LATENT * 3 * (d->raw ? 4 : 1);
    d->tiles = d->chunks * df_tile_count(d->size.height) * df_tile_count(d->size.width);
    d->batch = d->context->device->backend->own_memory
                   ? df_even_piece(d->tiles, MAX_BATCH / tile.frames, 1)
                   : 1;
    d->round = df_min(d->batch * d->ranks, d->tiles);
    d->stage.engine.paced_by_user = true; /* each round waits for a download or an exchange */

    const df_decoder_problem problem = {vae, tile, d->batch, d->raw, still};
    const int64_t own_tiles = df_min(df_div_up(d->tiles, d->round) * d->batch, d->tiles);
    df_stitcher_plan(&d->stage, df_decoder_result(&problem), d->size, (int)d->round, &d->stitcher);
    DF_TRY(df_tile_decoder_add(&d->stage, problem, own_tiles, &d->decoder));

    df_graph graph = df_graph_new(NULL, 0);
    df_build_decoder_finish(&graph, &problem);
    DF_TRY(df_stage_add_graph(&d->stage, &graph, d->tiles, &d->finish));
    reserve(d);
    return df_stage_start(&d->stage);
}

static df_status feed_round(decoding *d, df_range round)
{
    const int64_t first = round.first / d->stitcher.tiles * DF_CLIP_LATENTS;
    const int64_t last = (round.first + round.count - 1) / d->stitcher.tiles * DF_CLIP_LATENTS;
    const int64_t end = df_min(last + DF_CHUNK_LATENTS, d->size.frames);
    return df_latent_feed_turn_to(&d->feed, (df_range){first, end - first});
}

static df_status decode_batch(decoding *d, df_range tiles)
{
    df_tile_job jobs[MAX_BATCH];
    for (int64_t i = 0; i < tiles.count; i++) {
        const int64_t tile = tiles.first + i;
        const df_tile_place place = df_stitcher_place(&d->stitcher, tile);
        jobs[i] = (df_tile_job){{tile / d->stitcher.tiles * DF_CLIP_LATENTS - d->feed.first,
                                 place.y.start, place.x.start},
                                df_stitcher_slot(&d->stitcher, tile)};
    }
    return df_tile_decoder_run(&d->decoder, d->is_fed ? d->feed.values : d->latents,
                               d->is_fed ? d->feed.size : d->size, jobs, tiles.count);
}

/* Brings the round's results to the first rank. A rank must know that its device is well before it
 * agrees to send, or the first would wait for ever. */
static df_status gather_tiles(decoding *d, df_range round)
{
    df_message *messages = d->messages;
    int listed = 0;
    for (int64_t i = d->batch; i < round.count; i++) {
        const int sender = (int)(i / d->batch);
        if (d->rank == 0 || d->rank == sender)
            messages[listed++] =
                (df_message){df_stitcher_slot(&d->stitcher, round.first + i).data,
                             4 * d->stitcher.slot_values, d->rank ? 0 : sender, d->rank != 0};
    }
    DF_TRY(df_stage_await_device(&d->stage));
    return df_device_exchange(d->context->device, round.first, messages, listed, d->context->err);
}

/* The first chunk has nothing to fade from, and gives all the weight to its own frames. */
static df_status upload_fade(decoding *d, int64_t chunk)
{
    float shares[CHUNK_FRAMES];
    for (int i = 0; i < CHUNK_FRAMES; i++)
        shares[i] = chunk && i < DF_FADE_FRAMES ? (float)i / DF_FADE_FRAMES : 1;
    return df_stage_upload(&d->stage, d->fade_shares, shares);
}

static df_device_array tail_of(const decoding *d, int64_t tile)
{
    return df_device_slice(d->tails, tile % d->tail_slots * d->tail_values, d->tail_values);
}

/* The frames that a tile has a part of. */
static df_range frames_of(const decoding *d, int64_t tile)
{
    const int64_t chunk = tile / d->stitcher.tiles, first = chunk * DF_CLIP_FRAMES;
    return (df_range){first, chunk + 1 < d->chunks ? DF_CLIP_FRAMES : d->frames - first};
}

/* Where a tile's values start in `pixels` or `sums`. */
static int64_t part_of(const decoding *d, const df_download *download, int64_t tile)
{
    return tile % d->round * (download->array.count / d->round);
}

static df_device_array array_of(const decoding *d, const df_download *download, int64_t tile)
{
    return df_device_slice(download->array, part_of(d, download, tile),
                           download->array.count / d->round);
}

static df_status finish_tile(decoding *d, int64_t tile)
{
    const df_latent_size size = d->stitcher.shape.size;
    const int64_t before = tile - d->stitcher.tiles, cells = size.height * size.width;
    df_device_array inputs[DF_STITCH_INPUTS + 4];
    if (tile % d->stitcher.tiles == 0)
        DF_TRY(upload_fade(d, tile / d->stitcher.tiles));
    DF_TRY(df_stitcher_bind(&d->stitcher, tile, inputs));
    inputs[DF_STITCH_INPUTS] = d->decoder.table;
    inputs[DF_STITCH_INPUTS + 1] = before < 0 ? inputs[0] : tail_of(d, before);
    inputs[DF_STITCH_INPUTS + 2] = d->fade_sources;
    inputs[DF_STITCH_INPUTS + 3] = d->fade_shares;
    const df_block_call call = {
        &d->finish, inputs,
        DF_ARRAYS(array_of(d, &d->pixels, tile), array_of(d, &d->sums, tile), tail_of(d, tile))};
    DF_TRY(df_stage_run(&d->stage, call, 0));

    const df_range sums = {part_of(d, &d->sums, tile), size.frames * cells};
    const df_range pixels = {part_of(d, &d->pixels, tile),
                             frames_of(d, tile).count * cells * DF_VAE_PATCH_VALUES};
    DF_TRY(df_stage_start_download(&d->stage, &d->sums, sums));
    return df_stage_start_download(&d->stage, &d->pixels, pixels);
}

static df_status check_tile(const decoding *d, int64_t tile)
{
    const df_latent_size size = d->stitcher.shape.size;
    const df_range frames = frames_of(d, tile);
    const df_array sums = {(const float *)df_downloaded(&d->sums) + part_of(d, &d->sums, tile),
                           DF_F32, size.frames * size.height * size.width};
    if (df_array_find_non_finite(sums) < 0)
        return DF_OK;
    return df_failed(d->context->err,
                     "decoding video: non-finite values (NaN or infinity) in frames %" PRId64
                     " to %" PRId64 "; %s may be damaged, or the latents too large",
                     frames.first + 1, frames.first + frames.count,
                     d->decoder.problem.vae->checkpoint->path);
}

/* Copies the tile's own part of its frames to the ring. */
static void paste_tile(const decoding *d, int64_t tile)
{
    const df_tile_place place = df_stitcher_place(&d->stitcher, tile);
    const df_range frames = frames_of(d, tile);
    const int64_t pitch = place.x.length * d->cell_bytes, width = d->size.width * d->cell_bytes;
    const int64_t corner =
        place.y.start * DF_PIXELS_PER_LATENT * width + place.x.start * d->cell_bytes;
    const uint8_t *from = (const uint8_t *)df_downloaded(&d->pixels) +
                          part_of(d, &d->pixels, tile) * df_dtype_size(d->pixels.array.dtype);
    for (int64_t i = 0; i < frames.count; i++) {
        uint8_t *to = df_frame_ring_at(&d->ring, frames.first + i) + corner;
        for (int64_t y = 0; y < place.y.owned * DF_PIXELS_PER_LATENT; y++)
            memcpy(to + y * width, from + y * pitch, (size_t)(place.x.owned * d->cell_bytes));
        from += place.y.length * DF_PIXELS_PER_LATENT * pitch;
    }
}

/* The foreground sink gets a chunk's frames evenly over the next chunk's tiles, so that it never
 * keeps the host from the device for long. */
static df_status collect_round(decoding *d, df_range round)
{
    const int64_t each = d->stitcher.tiles;
    DF_TRY(df_stage_await_downloads(&d->stage));
    for (int64_t tile = round.first; tile < round.first + round.count; tile++) {
        const df_range frames = frames_of(d, tile);
        DF_TRY(check_tile(d, tile));
        DF_TRY(df_frame_ring_drain(&d->ring, frames.first + frames.count - d->ring.capacity));
        paste_tile(d, tile);
        const int64_t whole = df_min((tile + 1) / each * DF_CLIP_FRAMES, d->frames);
        const int64_t due = (tile + 2 - each) * DF_CLIP_FRAMES / each;
        DF_TRY(df_frame_ring_give(&d->ring, whole, df_min(due, whole)));
    }
    return DF_OK;
}

static df_status decode_tiles(decoding *d)
{
    df_range finished = {0};
    for (int64_t first = 0; first < d->tiles; first += d->round) {
        const df_range round = {first, df_min(d->round, d->tiles - first)};
        const int64_t own = d->rank * d->batch;
        if (d->is_fed)
            DF_TRY(feed_round(d, round));
        if (own < round.count)
            DF_TRY(decode_batch(d, (df_range){first + own, df_min(d->batch, round.count - own)}));
        if (finished.count > 0)
            DF_TRY(collect_round(d, finished));
        if (round.count > d->batch)
            DF_TRY(gather_tiles(d, round));
        if (d->rank > 0)
            continue;
        for (int64_t i = 0; i < round.count; i++)
            DF_TRY(finish_tile(d, first + i));
        finished = round;
    }
    if (d->rank > 0)
        return DF_OK;
    DF_TRY(collect_round(d, finished));
    return df_frame_ring_drain(&d->ring, d->frames);
}

static df_status run(decoding *d)
{
    df_error *err = d->context->err;
    const int64_t count = DF_VIDEO_CHANNELS * d->size.frames * d->size.height * d->size.width;
    if (!d->is_fed && df_array_find_non_finite((df_array){d->latents, DF_F32, count}) >= 0)
        return df_bad_input(err, "the video latents hold non-finite values (NaN or infinity)");
    DF_TRY(df_report_progress(d->context->observer, d->stage.progress, err));
    DF_TRY(df_frame_ring_start(&d->ring, d->sinks));
    DF_TRY(df_tile_decoder_start(&d->decoder));
    df_decoder_fade_sources(&d->decoder.problem, d->host_sources);
    DF_TRY(df_stage_upload(&d->stage, d->fade_sources, d->host_sources));
    DF_TRY(decode_tiles(d));
    if (d->ring.flat > 0)
        df_note(d->context->observer, DF_NOTE_WARNING,
                "%" PRId64 " of the %" PRId64 " frames are one flat colour; unless the prompt asks "
                "for that, the weights may be damaged or the settings unsuited to them",
                d->ring.flat, d->frames);
    return DF_OK;
}

static df_status decode(decoding *d, const df_video_vae *vae)
{
    DF_TRY(check_size(vae, d->size, d->context->err));
    d->rank = df_team_rank(d->context->device->team);
    d->ranks = df_team_size(d->context->device->team);
    df_stage_open(d->context, "decoding video", &d->stage);
    df_status status = plan(d, vae);
    if (status == DF_OK && !d->context->plan_only)
        status = run(d);
    df_frame_ring_close(&d->ring);
    df_stage_close(&d->stage);
    return status;
}

df_status df_decode_video(const df_stage_context *context, const df_video_vae *vae,
                          df_latent_size size, const float *latents, df_frame_sinks sinks)
{
    return decode(&(decoding){context, size, latents, sinks}, vae);
}

df_status df_decode_long_video(const df_stage_context *context, const df_video_vae *vae,
                               df_latent_size size, const float *latents, df_frame_sinks sinks)
{
    return decode(&(decoding){context, size, latents, sinks, .is_fed = true}, vae);
}

df_status df_decode_video_raw(const df_stage_context *context, const df_video_vae *vae,
                              df_latent_size size, const float *latents, df_frame_sink *sink,
                              void *user)
{
    return decode(&(decoding){context, size, latents, {sink, user}, .raw = true}, vae);
}
