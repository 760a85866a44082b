#include "backend/cpu/unfold.h"

#include <string.h>

#include "backend/cpu/threads.h"

#define IN_ZEROS INT64_MIN

/* The offset of a tap's position along one axis. */
static int64_t locate(const df_windowed *w, int axis, int64_t result, int tap)
{
    const df_window_axis *a = &w->axes[axis];
    const int64_t last = w->lengths[axis] - 1;
    const int64_t at = result * a->stride + (int64_t)tap * a->dilation - a->before;
    if (at >= 0 && at <= last)
        return at * w->strides[axis];
    return a->padding == DF_PAD_ZEROS ? IN_ZEROS
                                      : (at < 0 ? -at : 2 * last - at) * w->strides[axis];
}

static int64_t join(int64_t a, int64_t b)
{
    return a == IN_ZEROS || b == IN_ZEROS ? IN_ZEROS : a + b;
}

/* Where each tap of a row lies in x. */
static void find_taps(const df_windowed *w, int64_t row, int64_t *offsets)
{
    const int64_t line = row / w->results[2];
    const int64_t at[] = {line / w->results[1], line % w->results[1], row % w->results[2]};
    for (int i = 0; i < w->axes[0].taps; i++)
        for (int j = 0; j < w->axes[1].taps; j++) {
            const int64_t outer = join(locate(w, 0, at[0], i), locate(w, 1, at[1], j));
            for (int k = 0; k < w->axes[2].taps; k++)
                *offsets++ = join(outer, locate(w, 2, at[2], k));
        }
}

/* How many rows from `row` on, at most `most`, have the same taps but for a step along the last
 * axis: those that stay on its line and clear of that axis's padding. */
static int64_t rows_in_step(const df_windowed *w, int64_t row, int64_t most)
{
    const df_window_axis *a = &w->axes[2];
    const int64_t first = row % w->results[2] * a->stride - a->before;
    const int64_t room = w->lengths[2] - first - (int64_t)(a->taps - 1) * a->dilation;
    if (first < 0 || room <= 0)
        return 1;
    return room > most * a->stride ? most : df_div_up(room, a->stride);
}

void df_unfold_taps(const df_cpu_kernels *kernels, const df_unfolder *u, float *out, int64_t row,
                    int64_t rows, int64_t channel, int64_t width)
{
    const df_windowed *w = &u->window;
    const int64_t step = w->axes[2].stride * w->strides[2];
    int64_t offsets[DF_MAX_TAPS] = {0};
    for (int64_t r = 0, count = 0; r < rows; r += count) {
        count = rows_in_step(w, u->first_row + row + r, rows - r);
        find_taps(w, u->first_row + row + r, offsets);
        for (int64_t t = 0; t < w->taps; t++) {
            float *to = out + r * DF_GEMM_DEPTH + t * width;
            for (int64_t i = 0; offsets[t] == IN_ZEROS && i < count; i++)
                memset(to + i * DF_GEMM_DEPTH, 0, (size_t)width * sizeof *to);
            if (offsets[t] != IN_ZEROS)
                kernels->copy_rows(to, DF_GEMM_DEPTH, u->x + offsets[t] + channel, step, count,
                                   width);
        }
    }
}

df_unfolder df_unfolder_of(const df_launch *launch)
{
    return (df_unfolder){df_window_on(&launch->node->attrs.window, &launch->in[0].layout),
                         launch->in[0].data, launch->first_row};
}

typedef struct job {
    df_unfolder unfolder;
    const df_tensor *out;
    int64_t piece;
} job;

static void unfold_rows(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    const df_unfolder *u = &j->unfolder;
    const int64_t *dims = j->out->layout.shape.dims, taps = u->window.taps;
    int64_t offsets[DF_MAX_TAPS] = {0};
    for (int64_t row = item * j->piece; row < df_min((item + 1) * j->piece, dims[0]); row++) {
        float *out = df_tensor_at(j->out, row * j->out->layout.strides[0]);
        find_taps(&u->window, u->first_row + row, offsets);
        for (int64_t t = 0; t < taps; t++)
            for (int64_t c = 0; c < dims[1] / taps; c++)
                out[c * taps + t] = offsets[t] == IN_ZEROS ? 0 : u->x[offsets[t] + c];
    }
}

/* Only for a linear that cannot read the window itself, such as a quantised one. */
void df_cpu_unfold(const df_cpu *cpu, const df_launch *launch)
{
    const int64_t *dims = launch->out.layout.shape.dims;
    const job j = {df_unfolder_of(launch), &launch->out,
                   df_cpu_piece(&cpu->device, dims[0], dims[1])};
    df_pool_run(cpu->pool, df_div_up(dims[0], j.piece), unfold_rows, &j);
}
