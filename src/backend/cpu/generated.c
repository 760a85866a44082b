/* Building, keeping and launching the kernels of fused regions. */
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/threads.h"
#include "base/host.h"
#include "codegen/c_compiler.h"
#include "codegen/source.h"

_Static_assert(DF_COUNT(((df_kernel_args *)0)->operands) == DF_MAX_OPERANDS,
               "a place for every operand");

struct df_cpu_generated {
    struct df_cpu_generated *next;
    df_buffer source;
    void *library;
    df_kernel_fn *fn;
};

static df_status build(df_cpu *cpu, struct df_cpu_generated *kernel, const df_observer *observer,
                       df_error *err)
{
    df_kernel_counts *counts = &cpu->device.generated;
    const double start = df_host_seconds();
    df_cached cached;
    DF_TRY(df_c_build(kernel->source.data, cpu->kernels->compiler_flags, &cached, err));
    const df_status status = df_c_load(&cached.binary, &kernel->library, &kernel->fn, err);
    df_buffer_free(&cached.binary);
    if (cached.problem.message[0] && counts->unsaved++ == 0)
        df_note(observer, DF_NOTE_WARNING,
                "the kernel cache cannot be used, so kernels are compiled on every run: %s",
                cached.problem.message);
    DF_TRY(status);
    ++*(cached.built ? &counts->compiled : &counts->cached);
    counts->seconds += df_host_seconds() - start;
    df_note(observer, DF_NOTE_DETAIL, "kernel %s in %.2f ms",
            cached.built ? "compiled" : "loaded from the cache", 1e3 * (df_host_seconds() - start));
    return DF_OK;
}

df_status df_cpu_prepare(df_device *device, const df_graph *graph, const df_node *node,
                         const df_observer *observer, const void **kernel, df_error *err)
{
    df_cpu *cpu = (df_cpu *)device;
    df_walk walk;
    df_buffer source;
    df_region_walk_node(graph, node, &walk);
    DF_TRY(df_buffer_open(&source, err));
    DF_TRY(df_buffer_finish(
        &source, df_print_c_kernel(node->attrs.region, &walk, DF_C_KERNEL_NAME, source.stream, err),
        err));

    struct df_cpu_generated *known = cpu->generated;
    while (known &&
           (known->source.size != source.size || strcmp(known->source.data, source.data) != 0))
        known = known->next;
    if (known) {
        df_buffer_free(&source);
        *kernel = known;
        return DF_OK;
    }
    struct df_cpu_generated *fresh = malloc(sizeof *fresh);
    if (fresh)
        *fresh = (struct df_cpu_generated){cpu->generated, source, NULL, NULL};
    const df_status status = fresh ? build(cpu, fresh, observer, err) : df_out_of_memory(err);
    if (status != DF_OK) {
        df_buffer_free(&source);
        free(fresh);
        return status;
    }
    *kernel = cpu->generated = fresh;
    return DF_OK;
}

void df_cpu_unload_generated(df_cpu *cpu)
{
    while (cpu->generated) {
        struct df_cpu_generated *kernel = cpu->generated;
        cpu->generated = kernel->next;
        df_loader_close(kernel->library);
        df_buffer_free(&kernel->source);
        free(kernel);
    }
}

/* The kernel covers the last two axes, a plane; the driver steps through the others. */
typedef struct job {
    df_kernel_fn *fn;
    const df_tensor *operands[DF_MAX_OPERANDS];
    df_kernel_args args;
    df_walk walk;
    int64_t count, plane, piece;
} job;

static void run_piece(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    df_kernel_args args = j->args;
    const int64_t end = df_min((item + 1) * j->piece, j->count);
    for (int64_t at = item * j->piece; at < end;) {
        const int64_t plane = at / j->plane, start = plane * j->plane,
                      stop = df_min(end, start + j->plane);
        int64_t offsets[DF_MAX_OPERANDS];
        df_walk_offsets(&j->walk, j->walk.shape.rank - 2, plane, offsets);
        for (int i = 0; i < j->walk.count; i++)
            args.operands[i].data = df_tensor_at(j->operands[i], offsets[i]);
        j->fn(&args, at - start, stop - start);
        at = stop;
    }
}

void df_cpu_generated(const df_cpu *cpu, const df_launch *launch)
{
    const df_region *region = launch->node->attrs.region;
    const df_layout *layouts[DF_MAX_INPUTS];
    job j = {.fn = ((const struct df_cpu_generated *)launch->kernel)->fn,
             .operands = {&launch->out}};
    for (int i = 1; i < region->output_count; i++)
        j.operands[i] = &launch->in[region->input_count + i - 1];
    for (int i = 0; i < region->input_count; i++) {
        j.operands[region->output_count + i] = &launch->in[i];
        j.args.operands[region->output_count + i].table = launch->in[i].layout.strides[0];
        layouts[i] = &launch->in[i].layout;
    }
    df_region_walk(launch->node, &launch->out.layout, layouts, &j.walk);

    const int rank = j.walk.shape.rank;
    const int64_t length = j.args.length = j.walk.shape.dims[rank - 1];
    for (int i = 0; i < j.walk.count; i++) {
        j.args.operands[i].inner = j.walk.strides[i][rank - 1];
        j.args.operands[i].outer = rank > 1 ? j.walk.strides[i][rank - 2] : 0;
    }
    if (df_cpu_is_large(&launch->out) && length >= 256)
        j.args.stream = cpu->kernels->stream;
    j.count = df_shape_count(&j.walk.shape);
    j.plane = length * (rank > 1 ? j.walk.shape.dims[rank - 2] : 1);
    const int64_t unit = region->reduces ? length : df_min(length, DF_CPU_LEAST_PIECE);
    j.piece = unit * df_cpu_piece(&cpu->device, j.count / unit, unit);
    df_pool_run(cpu->pool, df_div_up(j.count, j.piece), run_piece, &j);
}
