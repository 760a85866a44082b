#include "models/video/tiles.h"

#include "graph/build.h"

#define STEP (DF_TILE_SIDE - DF_TILE_OVERLAP)

int64_t df_tile_count(int64_t side)
{
    return side <= DF_TILE_SIDE ? 1 : df_div_up(side - DF_TILE_OVERLAP, STEP);
}

/* What the tiles have to spare is dealt out among the overlaps, from the first. */
static int64_t start_of(int64_t side, int64_t index)
{
    const int64_t seams = df_tile_count(side) - 1, slack = seams * STEP + DF_TILE_SIDE - side;
    if (index <= 0 || index > seams)
        return index <= 0 ? 0 : side;
    return index * (STEP - slack / seams) - df_min(index, slack % seams);
}

df_tile_span df_tile_span_of(int64_t side, int64_t index)
{
    const int64_t start = start_of(side, index);
    return (df_tile_span){start, df_min(side, DF_TILE_SIDE),
                          index ? start_of(side, index - 1) + DF_TILE_SIDE - start : 0,
                          start_of(side, index + 1) - start};
}

static int64_t values_of(const df_tile_shape *shape)
{
    return shape->channels * shape->scale * shape->scale;
}

df_shape df_tile_result(const df_tile_shape *shape)
{
    return DF_SHAPE(shape->size.frames, shape->size.height, shape->size.width, values_of(shape));
}

df_value df_mix(df_graph *g, df_value a, df_value b, df_value share)
{
    const df_value rest = df_multiply(g, a, df_subtract(g, df_constant(g, 1), share));
    return df_add(g, rest, df_multiply(g, b, share));
}

df_value df_stitch(df_graph *g, const df_tile_shape *shape)
{
    const int64_t frames = shape->size.frames, height = shape->size.height;
    const int64_t width = shape->size.width, values = values_of(shape);
    df_graph_stage(g, "stitch");
    df_value tile = df_input(g, DF_F32, df_tile_result(shape));
    for (df_neighbour n = 0; n < DF_NEIGHBOURS; n++) {
        const df_value other = df_input(g, DF_F32, DF_SHAPE(frames * height * width, values));
        const df_value sources = df_input(g, DF_I32, DF_SHAPE(frames, height, width));
        const df_value shares = df_input(
            g, DF_F32, n == DF_ABOVE ? DF_SHAPE(height, 1, values) : DF_SHAPE(width, values));
        tile = df_mix(g, df_gather(g, other, sources), tile, shares);
    }
    return tile;
}

void df_stitch_inputs(const df_tile_shape *shape, df_neighbour neighbour, int64_t overlap,
                      int32_t *sources, float *shares)
{
    const df_latent_size size = shape->size;
    const bool above = neighbour == DF_ABOVE;
    const int64_t length = above ? size.height : size.width, stride = above ? size.width : 1;
    for (int64_t i = 0; i < size.frames * size.height * size.width; i++)
        sources[i] = (int32_t)(i + (i / stride % length < overlap ? length - overlap : 0) * stride);

    const int64_t scale = shape->scale, extent = overlap * scale;
    for (int64_t at = 0; at < length; at++)
        for (int64_t c = 0; c < shape->channels; c++)
            for (int64_t y = 0; y < scale; y++)
                for (int64_t x = 0; x < scale; x++) {
                    const int64_t depth = at * scale + (above ? y : x);
                    *shares++ = depth < extent ? (float)depth / (float)extent : 1;
                }
}
