/* The order in which nodes run, and which of them run chunk by chunk. */
#ifndef DF_RUNTIME_SCHEDULE_H
#define DF_RUNTIME_SCHEDULE_H

#include "graph/graph.h"

/* Steps [first, first + count) of the order. They all run on one range of rows (axis 0) before
 * any runs on the next, so values that only they read need memory for one chunk alone. */
typedef struct df_stretch {
    int first, count;
    int64_t rows;
    df_chunk_group group; /* DF_CHUNK_NEVER for a node that runs whole */
} df_stretch;

/* The rows that a node of a chunked stretch, or an input that it slices, has for each of the
 * stretch's: 1, except after a reshape. */
static inline int64_t df_rows_per_row(const df_stretch *stretch, const df_node *node)
{
    return stretch->rows ? node->layout.shape.dims[0] / stretch->rows : 1;
}

typedef struct df_placement {
    int stretch, step;
    unsigned sliced; /* the inputs of which a chunk reads only its own rows */
    bool local;      /* the node's memory holds one chunk, not all rows */
} df_placement;

typedef struct df_schedule {
    df_value *order;
    df_placement *nodes; /* by value */
    df_stretch *stretches;
    int stretch_count;
} df_schedule;

df_status df_schedule_graph(const df_graph *graph, df_arena *arena, df_schedule *out,
                            df_error *err);

#endif
