/* How VSA cuts a sequence into tiles. A tile takes a whole number of blocks of 64 slots, and its
 * rows fill its first slots. The prefix's tiles come first, and then those of each region. */
#ifndef DF_GRAPH_TILING_H
#define DF_GRAPH_TILING_H

#include "base/common.h"

#define DF_MAX_TILED_PARTS 68

/* Neighbouring rows that are tiled on their own. A region is a grid (f, y, x) that is cut into
 * boxes; boxes, and the rows of a box, go in that order. A part of the prefix is cut into runs, as
 * a grid of one line. */
typedef struct df_tiled_part {
    int32_t grid[3], box[3];
    int32_t first_row, first_tile, tiles;
    bool is_region;
} df_tiled_part;

typedef struct df_tiling {
    int32_t box[3];
    df_tiled_part parts[DF_MAX_TILED_PARTS]; /* in the order of their rows */
    int part_count;
    int64_t rows, tiles, prefix_tiles;
    int64_t tile_blocks; /* of each tile */
} df_tiling;

/* With no rows yet. A box has a multiple of 64 cells, and a run as many rows. */
df_tiling df_tiling_new(int frames, int height, int width);
/* Both append rows. */
void df_tiling_add_prefix(df_tiling *tiling, int64_t rows);
void df_tiling_add_region(df_tiling *tiling, int64_t frames, int64_t height, int64_t width);

static inline int64_t df_tiling_blocks(const df_tiling *tiling)
{
    return tiling->tiles * tiling->tile_blocks;
}

/* Of a region's `tiles`, how many each video tile keeps. */
int64_t df_tiles_kept(int64_t tiles, double sparsity);
/* The share of the pairs of tiles that are attended. */
double df_tiling_density(const df_tiling *tiling, double sparsity);

/* What the tile table says of a block. */
typedef struct df_tile_block {
    int32_t rows;       /* from 0 to 64 */
    int32_t part_tiles; /* of the part that it lies in */
    int32_t kept;       /* of those, by a video tile; 0 in the prefix, where that keeps them all */
    int32_t tile_rows;
} df_tile_block;

/* The tile table is I32, and holds these arrays one after another. */
typedef struct df_tile_table {
    df_tile_block *blocks;
    int32_t *row_in_slot; /* -1 if it is empty */
    int32_t *slot_of_row;
} df_tile_table;

int64_t df_tile_table_words(const df_tiling *tiling);
df_tile_table df_tile_table_at(const df_tiling *tiling, void *memory);
void df_tile_table_fill(const df_tiling *tiling, double sparsity, void *memory);

#endif
