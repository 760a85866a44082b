/* How linears and attention are cut into work items. No choice here changes a bit of a result. */
#include "backend/cpu/linear.h"

/* Packing a block's weights takes as long as multiplying so many more tiles of rows would, and
 * packing its rows as long as one more tile of columns. Requantising is dearer still. */
#define WEIGHT_TILES 6
#define REQUANTISING_TILES 30

/* Of `items` that each take `each`. Threads never end together: the last is taken to lag by an
 * eighth of an item. */
static int64_t time_of(const df_cpu *cpu, int64_t items, int64_t each)
{
    return (8 * df_div_up(items, cpu->device.threads) + 1) * each;
}

int64_t df_cpu_quickest_share(const df_cpu *cpu, int64_t heads, int64_t units, int64_t most,
                              int64_t overhead)
{
    int64_t best = most, least = INT64_MAX;
    for (int64_t share = most; share > 0; share--) {
        const int64_t time = time_of(cpu, heads * df_div_up(units, share), share + overhead);
        if (time < least) {
            least = time;
            best = share;
        }
    }
    return best;
}

static const df_cpu_gemm *gemm_for(const df_cpu *cpu, const df_node *node)
{
    return df_gemm_of(cpu->kernels, df_cpu_product(node));
}

df_linear_room df_linear_room_for(const df_cpu *cpu, const df_node *node, const df_weight *weight,
                                  int64_t rows)
{
    const df_cpu_gemm *g = gemm_for(cpu, node);
    const int64_t cols = df_round_up(weight->rows, g->cols);
    rows = df_round_up(rows, g->rows);
    /* A slice of the panels stays in the second-level cache, beside what streams through it. */
    const int64_t fitting = cpu->cache_bytes * 5 / 8 / (INT64_C(4) * DF_GEMM_DEPTH);
    df_linear_room room = {df_min(rows, df_round_up(cpu->block_rows, g->rows)),
                           df_min(cols, df_max(fitting / g->cols, 1) * g->cols)};
    /* Whole rows of W are held then, so all threads together hold it only once. */
    if (node->attrs.requantise)
        room.cols = df_min(room.cols, df_round_up(df_div_up(cols, cpu->device.threads), g->cols));
    /* No block needs to be more than twice a thread's share. */
    room.sums = df_min(room.rows * room.cols,
                       df_max(2 * rows * cols / cpu->device.threads, g->rows * g->cols));
    return room;
}

df_linear_cut df_linear_cut_for(const df_cpu *cpu, const df_node *node, const df_weight *weight,
                                int64_t rows)
{
    const df_cpu_gemm *g = gemm_for(cpu, node);
    const df_linear_room room = df_linear_room_for(cpu, node, weight, rows);
    const int64_t threads = cpu->device.threads;
    const int64_t packing = (node->attrs.requantise ? REQUANTISING_TILES : WEIGHT_TILES) * g->rows;
    df_linear_cut best = {g->rows, g->cols};
    int64_t least = INT64_MAX;
    for (int64_t cols = room.cols; cols > 0; cols -= g->cols) {
        const int64_t tallest = df_min(room.rows, room.sums / cols / g->rows * g->rows);
        const int64_t fewest = tallest ? df_div_up(rows, tallest) : 0;
        for (int64_t pieces = fewest; tallest && pieces < fewest + threads; pieces++) {
            const int64_t height = df_round_up(df_div_up(rows, pieces), g->rows);
            const int64_t items = df_div_up(rows, height) * df_div_up(weight->rows, cols);
            const int64_t time = time_of(cpu, items, (height + packing) * (cols + g->cols));
            if (time < least) {
                least = time;
                best = (df_linear_cut){height, cols};
            }
        }
    }
    return best;
}
