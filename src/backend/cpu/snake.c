#include "backend/cpu/drivers.h"

/* An item also filters DF_SNAKE_TAPS / 2 rows of its neighbours, so it is as tall as still gives
 * each thread one. */
#define LEAST_ROWS 4

typedef struct job {
    const df_cpu_kernels *kernels;
    df_snake_rows whole;
    int64_t piece;
} job;

static void run_rows(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    df_snake_rows rows = j->whole;
    rows.first = item * j->piece;
    rows.count = df_min(j->piece, rows.length - rows.first);
    j->kernels->snake(&rows);
}

void df_cpu_snake(const df_cpu *cpu, const df_launch *launch)
{
    const df_layout *x = &launch->in[0].layout;
    const int64_t even = df_div_up(x->shape.dims[0], cpu->device.threads);
    const job j = {cpu->kernels,
                   {launch->out.data, launch->in[0].data, launch->in[1].data, x->shape.dims[0],
                    x->shape.dims[1], x->strides[0],
                    launch->in[1].layout.shape.dims[0] > 2 * x->shape.dims[1]},
                   df_max(df_min(even, DF_SNAKE_ROWS), LEAST_ROWS)};
    df_pool_run(cpu->pool, df_div_up(j.whole.length, j.piece), run_rows, &j);
}
