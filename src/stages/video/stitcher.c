#include "stages/video/stitcher.h"

static int64_t source_bytes(const df_stitcher *s)
{
    return 4 * s->shape.size.frames * s->shape.size.height * s->shape.size.width;
}

static int64_t share_bytes(const df_stitcher *s, int64_t length)
{
    return 4 * length * df_tile_result(&s->shape).dims[3];
}

void df_stitcher_plan(df_engine *engine, df_tile_shape shape, df_latent_size canvas, int batch,
                      df_stitcher *out)
{
    const df_shape result = df_tile_result(&shape);
    const int64_t columns = df_tile_count(canvas.width), rows = df_tile_count(canvas.height);
    *out = (df_stitcher){
        .engine = engine,
        .shape = shape,
        .height = canvas.height,
        .width = canvas.width,
        .columns = columns,
        .tiles = rows * columns,
        .slots = (rows > 1 ? columns : df_min(columns - 1, 1)) + batch,
        .slot_bytes = df_round_up(4 * df_shape_count(&result), DF_BUFFER_ALIGNMENT),
    };
    df_engine_reserve(engine, DF_ON_DEVICE, out->slots * out->slot_bytes, &out->results);
    df_engine_reserve(engine, DF_ON_HOST, source_bytes(out), &out->host_sources);
    df_engine_reserve(engine, DF_ON_HOST, share_bytes(out, DF_TILE_SIDE), &out->host_shares);
    for (int n = 0; n < DF_NEIGHBOURS; n++) {
        df_engine_reserve(engine, DF_ON_DEVICE, source_bytes(out), &out->sources[n]);
        df_engine_reserve(engine, DF_ON_DEVICE, share_bytes(out, DF_TILE_SIDE), &out->shares[n]);
    }
}

df_tile_place df_stitcher_place(const df_stitcher *s, int64_t tile)
{
    return (df_tile_place){df_tile_span_of(s->height, tile % s->tiles / s->columns),
                           df_tile_span_of(s->width, tile % s->columns)};
}

void *df_stitcher_slot(const df_stitcher *s, int64_t tile)
{
    return s->results + tile % s->slots * s->slot_bytes;
}

df_status df_stitcher_bind(const df_stitcher *s, int64_t tile, void **inputs, df_error *err)
{
    const df_tile_place place = df_stitcher_place(s, tile);
    *inputs++ = df_stitcher_slot(s, tile);
    for (df_neighbour n = 0; n < DF_NEIGHBOURS; n++) {
        const df_tile_span span = n == DF_ABOVE ? place.y : place.x;
        const int64_t distance = n == DF_ABOVE ? s->columns : 1;
        df_stitch_inputs(&s->shape, n, span.overlap, s->host_sources, s->host_shares);
        DF_TRY(df_engine_upload(s->engine, s->sources[n], s->host_sources, source_bytes(s), err));
        DF_TRY(df_engine_upload(s->engine, s->shares[n], s->host_shares,
                                share_bytes(s, span.length), err));
        *inputs++ = df_stitcher_slot(s, span.overlap ? tile - distance : tile);
        *inputs++ = s->sources[n];
        *inputs++ = s->shares[n];
    }
    return DF_OK;
}
