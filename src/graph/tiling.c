#include "graph/tiling.h"

#include <assert.h>
#include <math.h>

#include "graph/attention.h"

df_tiling df_tiling_new(int frames, int height, int width)
{
    assert(frames * height * width % DF_FAST_BLOCK == 0);
    return (df_tiling){{frames, height, width},
                       .tile_blocks = frames * height * width / DF_FAST_BLOCK};
}

static int32_t boxes_along(const df_tiled_part *part, int axis)
{
    return (int32_t)df_div_up(part->grid[axis], part->box[axis]);
}

static void add_part(df_tiling *t, df_tiled_part part)
{
    assert(t->part_count < DF_MAX_TILED_PARTS);
    part.tiles = boxes_along(&part, 0) * boxes_along(&part, 1) * boxes_along(&part, 2);
    if (part.tiles == 0)
        return;
    part.first_row = (int32_t)t->rows;
    part.first_tile = (int32_t)(part.is_region ? t->tiles : t->prefix_tiles);
    for (int i = 0; i < t->part_count && !part.is_region; i++)
        t->parts[i].first_tile += t->parts[i].is_region ? part.tiles : 0;
    t->rows += (int64_t)part.grid[0] * part.grid[1] * part.grid[2];
    t->tiles += part.tiles;
    t->prefix_tiles += part.is_region ? 0 : part.tiles;
    t->parts[t->part_count++] = part;
}

void df_tiling_add_prefix(df_tiling *t, int64_t rows)
{
    add_part(t, (df_tiled_part){{1, 1, (int32_t)rows}, {1, 1, t->box[0] * t->box[1] * t->box[2]}});
}

void df_tiling_add_region(df_tiling *t, int64_t frames, int64_t height, int64_t width)
{
    add_part(t, (df_tiled_part){{(int32_t)frames, (int32_t)height, (int32_t)width},
                                {t->box[0], t->box[1], t->box[2]},
                                .is_region = true});
}

/* In doubles, as in training: of 660 tiles 0.9 keeps 66, where floats would keep 67. */
int64_t df_tiles_kept(int64_t tiles, double sparsity)
{
    return df_min(df_max((int64_t)ceil((1 - sparsity) * (double)tiles), 1), tiles);
}

double df_tiling_density(const df_tiling *t, double sparsity)
{
    int64_t kept = t->prefix_tiles;
    for (const df_tiled_part *part = t->parts; part < t->parts + t->part_count; part++)
        kept += part->is_region ? df_tiles_kept(part->tiles, sparsity) : 0;
    return (double)(t->prefix_tiles * t->tiles + (t->tiles - t->prefix_tiles) * kept) /
           (double)(t->tiles * t->tiles);
}

int64_t df_tile_table_words(const df_tiling *t)
{
    return df_tiling_blocks(t) * ((int64_t)sizeof(df_tile_block) / 4 + DF_FAST_BLOCK) + t->rows;
}

df_tile_table df_tile_table_at(const df_tiling *t, void *memory)
{
    df_tile_block *blocks = memory;
    int32_t *rows = (int32_t *)(blocks + df_tiling_blocks(t));
    return (df_tile_table){blocks, rows, rows + df_tiling_blocks(t) * DF_FAST_BLOCK};
}

/* Of the part's tile `index`. Returns how many rows that has. */
static int32_t fill_slots(const df_tiled_part *part, int32_t index, int32_t first_slot,
                          df_tile_table table)
{
    int32_t start[3], end[3], slot = first_slot;
    for (int axis = 2; axis >= 0; index /= boxes_along(part, axis--)) {
        start[axis] = index % boxes_along(part, axis) * part->box[axis];
        end[axis] = (int32_t)df_min(start[axis] + part->box[axis], part->grid[axis]);
    }
    for (int32_t f = start[0]; f < end[0]; f++)
        for (int32_t y = start[1]; y < end[1]; y++)
            for (int32_t x = start[2]; x < end[2]; x++, slot++) {
                const int32_t row = part->first_row + (f * part->grid[1] + y) * part->grid[2] + x;
                table.row_in_slot[slot] = row;
                table.slot_of_row[row] = slot;
            }
    return slot - first_slot;
}

void df_tile_table_fill(const df_tiling *t, double sparsity, void *memory)
{
    const df_tile_table table = df_tile_table_at(t, memory);
    for (int64_t slot = 0; slot < df_tiling_blocks(t) * DF_FAST_BLOCK; slot++)
        table.row_in_slot[slot] = -1;
    for (const df_tiled_part *part = t->parts; part < t->parts + t->part_count; part++) {
        const int32_t kept = part->is_region ? (int32_t)df_tiles_kept(part->tiles, sparsity) : 0;
        for (int32_t i = 0; i < part->tiles; i++) {
            const int64_t first = (part->first_tile + i) * t->tile_blocks;
            const int32_t rows = fill_slots(part, i, (int32_t)(first * DF_FAST_BLOCK), table);
            for (int64_t b = 0; b < t->tile_blocks; b++)
                table.blocks[first + b] = (df_tile_block){
                    (int32_t)df_min(df_max(rows - b * DF_FAST_BLOCK, 0), DF_FAST_BLOCK),
                    part->tiles, kept, rows};
        }
    }
}
