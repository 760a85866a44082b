/* Building and launching the kernels of fused regions. The variant that suits a node's whole extent
 * serves each of its chunks too, unless the chunk is misaligned. */
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/ops.h"
#include "base/buffer.h"
#include "codegen/printer.h"

#define NAME "df_region"

/* By whether the buffers are aligned. */
struct df_cuda_region {
    struct df_cuda_region *next;
    df_variant variants[2];
    df_cuda_kernel *kernels[2];
};

static df_status build(df_cuda *cuda, const df_region *region, df_variant variant,
                       df_cuda_kernel **out, df_error *err)
{
    df_buffer text;
    DF_TRY(df_buffer_open(&text, err));
    DF_TRY(df_buffer_finish(
        &text, df_print_gpu_kernel(DF_DIALECT_CUDA, region, variant, NAME, text.stream, err), err));
    *out = df_cuda_generated_kernel(cuda, df_format(NAME "_%s", df_variant_name(variant).text).text,
                                    text.data);
    df_buffer_free(&text);
    return df_cuda_status(cuda, err);
}

df_status df_cuda_prepare(df_device *device, const df_graph *graph, const df_node *node,
                          const df_observer *observer, const void **kernel, df_error *err)
{
    (void)observer;
    df_cuda *cuda = (df_cuda *)device;
    struct df_cuda_region *entry = calloc(1, sizeof *entry);
    if (!entry)
        return df_out_of_memory(err);
    entry->next = cuda->regions;
    *kernel = cuda->regions = entry;
    df_walk walk;
    df_region_walk_node(graph, node, &walk);
    for (int aligned = 0; aligned < 2; aligned++) {
        entry->variants[aligned] =
            df_choose_variant(DF_DIALECT_CUDA, node->attrs.region, &walk, aligned);
        DF_TRY(build(cuda, node->attrs.region, entry->variants[aligned], &entry->kernels[aligned],
                     err));
    }
    return DF_OK;
}

void df_cuda_free_regions(df_cuda *cuda)
{
    while (cuda->regions) {
        struct df_cuda_region *entry = cuda->regions;
        cuda->regions = entry->next;
        free(entry);
    }
}

/* The strides, the tables' strides and the shape. */
int64_t df_cuda_generated_scratch(const df_node *node)
{
    return 8 * (node->input_count + INT64_C(1)) * (df_max(node->layout.shape.rank, 1) + 1);
}

/* A chunk of one row has lost an axis, which comes back with size 1. Returns the shape's place. */
static int64_t *write_tables(df_cuda *cuda, const df_launch *launch, const df_walk *walk, int rank)
{
    const df_region *region = launch->node->attrs.region;
    const int added = rank - walk->shape.rank;
    int64_t words[(DF_MAX_OPERANDS + 1) * (DF_MAX_RANK + 1)], count = 0;
    for (int i = 0; i < region->input_count; i++)
        for (int axis = -added; axis < walk->shape.rank; axis++)
            words[count++] = axis < 0 ? 0 : walk->strides[region->output_count + i][axis];
    for (int i = 0; i < region->input_count; i++)
        words[count++] = launch->in[i].layout.strides[0];
    for (int axis = -added; axis < walk->shape.rank; axis++)
        words[count++] = axis < 0 ? 1 : walk->shape.dims[axis];
    df_cuda_write(cuda, launch->scratch, words, 8 * count);
    return (int64_t *)launch->scratch + count - rank;
}

static int64_t thread_count(df_variant variant, const df_shape *shape)
{
    const int64_t last = df_shape_last(shape), rows = df_shape_count(shape) / last;
    return rows * (variant.kind == DF_VARIANT_ROWS ? DF_PARTIALS : df_div_up(last, variant.work));
}

void df_cuda_generated(df_cuda *cuda, const df_launch *launch)
{
    const struct df_cuda_region *entry = launch->kernel;
    const df_region *region = launch->node->attrs.region;
    const df_layout *in[DF_MAX_INPUTS];
    uintptr_t places = (uintptr_t)launch->out.data;
    for (int i = 0; i < region->input_count + region->output_count - 1; i++) {
        places |= (uintptr_t)launch->in[i].data;
        in[i] = &launch->in[i].layout;
    }
    /* The real addresses may be aligned otherwise. */
    for (int i = 0; i < 2 && cuda->rehearsing; i++)
        df_cuda_load_kernel(cuda, entry->kernels[i]);
    df_walk walk;
    df_region_walk(launch->node, &launch->out.layout, in, &walk);
    const bool aligned = places % 16 == 0;
    const df_variant variant = entry->variants[aligned];
    const bool contiguous = variant.kind == DF_VARIANT_CONTIGUOUS;
    const int rank = variant.rank ? variant.rank : walk.shape.rank;

    uintptr_t words[DF_MAX_OPERANDS + 3];
    size_t count = 0;
    for (int i = 0; i < region->input_count; i++)
        words[count++] = (uintptr_t)launch->in[i].data;
    if (!contiguous)
        words[count++] = (uintptr_t)launch->scratch;
    words[count++] = (uintptr_t)launch->out.data;
    for (int i = 1; i < region->output_count; i++)
        words[count++] = (uintptr_t)launch->in[region->input_count + i - 1].data;
    words[count++] = contiguous ? (uintptr_t)df_shape_count(&walk.shape)
                                : (uintptr_t)write_tables(cuda, launch, &walk, rank);
    if (!contiguous && variant.rank == 0)
        words[count++] = (uintptr_t)rank;
    df_cuda_launch(cuda, entry->kernels[aligned], df_grid_for(thread_count(variant, &walk.shape)),
                   words, count * sizeof *words);
}
