#include "stages/video/stitcher.h"

static int64_t source_count(const df_stitcher *s)
{
    return s->shape.size.frames * s->shape.size.height * s->shape.size.width;
}

static int64_t share_count(const df_stitcher *s, int64_t length)
{
    return length * df_tile_result(&s->shape).dims[3];
}

void df_stitcher_plan(df_stage *stage, df_tile_shape shape, df_latent_size canvas, int batch,
                      df_stitcher *out)
{
    const df_shape result = df_tile_result(&shape);
    const int64_t columns = df_tile_count(canvas.width), rows = df_tile_count(canvas.height);
    *out = (df_stitcher){
        .stage = stage,
        .shape = shape,
        .height = canvas.height,
        .width = canvas.width,
        .columns = columns,
        .tiles = rows * columns,
        .slots = (rows > 1 ? columns : df_min(columns - 1, 1)) + batch,
        .slot_values = df_round_up(df_shape_count(&result), DF_BUFFER_ALIGNMENT / 4),
    };
    df_stage_reserve(stage, DF_F32, out->slots * out->slot_values, &out->results);
    df_stage_reserve_host(stage, source_count(out), &out->host_sources);
    df_stage_reserve_host(stage, share_count(out, DF_TILE_SIDE), &out->host_shares);
    for (int n = 0; n < DF_NEIGHBOURS; n++) {
        df_stage_reserve(stage, DF_I32, source_count(out), &out->sources[n]);
        df_stage_reserve(stage, DF_F32, share_count(out, DF_TILE_SIDE), &out->shares[n]);
    }
}

df_tile_place df_stitcher_place(const df_stitcher *s, int64_t tile)
{
    return (df_tile_place){df_tile_span_of(s->height, tile % s->tiles / s->columns),
                           df_tile_span_of(s->width, tile % s->columns)};
}

df_device_array df_stitcher_slot(const df_stitcher *s, int64_t tile)
{
    return df_device_slice(s->results, tile % s->slots * s->slot_values, s->slot_values);
}

df_status df_stitcher_bind(const df_stitcher *s, int64_t tile, df_device_array *inputs)
{
    const df_tile_place place = df_stitcher_place(s, tile);
    *inputs++ = df_stitcher_slot(s, tile);
    for (df_neighbour n = 0; n < DF_NEIGHBOURS; n++) {
        const df_tile_span span = n == DF_ABOVE ? place.y : place.x;
        const int64_t distance = n == DF_ABOVE ? s->columns : 1;
        df_stitch_inputs(&s->shape, n, span.overlap, s->host_sources, s->host_shares);
        DF_TRY(df_stage_upload(s->stage, s->sources[n], s->host_sources));
        DF_TRY(df_stage_upload(s->stage,
                               df_device_slice(s->shares[n], 0, share_count(s, span.length)),
                               s->host_shares));
        *inputs++ = df_stitcher_slot(s, span.overlap ? tile - distance : tile);
        *inputs++ = s->sources[n];
        *inputs++ = s->shares[n];
    }
    return DF_OK;
}
