/* The CPU device, and the drivers that run each kind of node on its threads. */
#ifndef DF_BACKEND_CPU_DRIVERS_H
#define DF_BACKEND_CPU_DRIVERS_H

#include <assert.h>

#include "backend/cpu/cpu.h"
#include "base/pool.h"

typedef struct df_cpu {
    df_device device;
    const df_cpu_kernels *kernels;
    df_pool *pool;
    int64_t cache_bytes; /* a thread's share of the second level; never changes results */
    int64_t block_rows;  /* the most of a linear's block; likewise */
    bool shares_cores;   /* two threads run on each, and halve its caches; likewise */
    double events[DF_EVENT_COUNT];
    df_attention_schedule schedule;     /* of the latest attention */
    struct df_cpu_generated *generated; /* the kernels loaded so far */
} df_cpu;

/* Memory-bound work is handed out in pieces of about this many elements. */
#define DF_CPU_PIECE 131072
/* Results of this size leave the caches before they are read, so they are written past them, which
 * saves reading each line first. The pool's locked operations order those stores. */
#define DF_CPU_STREAM_BYTES (16 * DF_MIB)

static inline bool df_cpu_is_large(const df_tensor *result)
{
    return df_layout_bytes(&result->layout) >= DF_CPU_STREAM_BYTES;
}

/* Finds a tensor's rows by their flat position, without a division where they are evenly spaced. */
typedef struct df_rows {
    const df_tensor *tensor;
    int axes;       /* that count rows: all of an index's, and else all but the last */
    int64_t stride; /* in bytes */
    bool even;
} df_rows;

df_rows df_rows_of(const df_tensor *tensor, bool is_index);

static inline void *df_row_at(const df_rows *rows, int64_t row)
{
    const df_tensor *t = rows->tensor;
    return rows->even ? (char *)t->data + row * rows->stride
                      : df_tensor_at(t, df_layout_offset(&t->layout, rows->axes, row));
}

/* The number of the row of `table` that `index` picks for flat position `row`. */
static inline int64_t df_picked(const df_rows *table, const df_rows *index, int64_t row)
{
    const int32_t pick = *(const int32_t *)df_row_at(index, row);
    assert(pick >= 0 && pick < table->tensor->layout.shape.dims[0]);
    return pick;
}

/* Cuts arrays out of scratch memory; from a NULL `base` it only measures. */
typedef struct df_carver {
    char *base;
    int64_t bytes;
} df_carver;

static inline void *df_carve_words(df_carver *carver, int64_t count)
{
    void *array = carver->base ? carver->base + carver->bytes : NULL;
    carver->bytes += df_round_up(4 * count, DF_CACHE_LINE);
    return array;
}

/* What a linear multiplies. NVFP4 and FP8 are decoded to floats. */
static inline df_product df_cpu_product(const df_node *linear)
{
    return linear->attrs.operand == DF_OPERAND_INT8 ? DF_PRODUCT_INT8
           : linear->attrs.bf16_products            ? DF_PRODUCT_BF16
                                                    : DF_PRODUCT_F32;
}

int64_t df_cpu_linear_scratch(const df_cpu *cpu, const df_node *node, const df_weight *weight,
                              int64_t rows);
void df_cpu_linear(const df_cpu *cpu, const df_launch *launch);

/* How many of each head's `units` a work item should take, at most `most`, so that all threads
 * finish soonest. An item costs `overhead` units besides its own. */
int64_t df_cpu_quickest_share(const df_cpu *cpu, int64_t heads, int64_t units, int64_t most,
                              int64_t overhead);
/* The queries of a work item, in a launch of `rows`. */
int64_t df_cpu_attention_block_rows(const df_cpu *cpu, const df_node *node, int64_t rows);
int64_t df_cpu_attention_scratch(const df_cpu *cpu, const df_node *node, int64_t rows);
df_attention_schedule df_cpu_attention(const df_cpu *cpu, const df_launch *launch);
void df_cpu_exact_rows(const df_cpu *cpu, const df_exact_rows *exact);
int64_t df_cpu_fast_attention_scratch(const df_cpu *cpu, const df_node *node, int64_t rows);
df_attention_schedule df_cpu_fast_attention(const df_cpu *cpu, const df_launch *launch);
/* Any phase before that main loop. */
void df_cpu_attention_phase(const df_cpu *cpu, const df_launch *launch);

void df_cpu_unfold(const df_cpu *cpu, const df_launch *launch);
void df_cpu_snake(const df_cpu *cpu, const df_launch *launch);

/* Gathers and the forward composites: anything that makes a row at a time. */
void df_cpu_rows(const df_cpu *cpu, const df_launch *launch);

int64_t df_cpu_backward_scratch(const df_graph *graph, const df_node *node);
void df_cpu_backward(const df_cpu *cpu, const df_launch *launch);

/* One element-wise op, or DF_OP_COPY, over tensors of one shape and any strides. */
void df_cpu_interpret(const df_cpu *cpu, df_op op, const df_tensor *out, const df_tensor *in,
                      int input_count);
/* Strides count elements of `size` bytes. */
void df_cpu_copy_strided(void *to, int64_t to_stride, const void *from, int64_t from_stride,
                         int64_t n, int64_t size);
df_loop_fn *df_cpu_op_loop(const df_cpu_kernels *kernels, df_op op, df_dtype dtype);
/* From one working type to another; to a narrow float it gives the f32 to pack. */
df_loop_fn *df_cpu_cast_loop(df_dtype from, df_dtype to);
df_fold_fn *df_cpu_fold(const df_cpu_kernels *kernels, df_op reduction, df_dtype dtype);

void df_cpu_reduce(const df_cpu *cpu, const df_launch *launch);
void df_cpu_scatter_add(const df_cpu *cpu, const df_launch *launch);
/* Sources, copies, concatenation, padding and index checks. */
df_status df_cpu_move(const df_cpu *cpu, const df_launch *launch, df_error *err);

df_status df_cpu_prepare(df_device *device, const df_graph *graph, const df_node *node,
                         const df_observer *observer, const void **kernel, df_error *err);
void df_cpu_generated(const df_cpu *cpu, const df_launch *launch);
void df_cpu_unload_generated(df_cpu *cpu);

df_status df_cpu_plugin(const df_cpu *cpu, const df_launch *launch, df_error *err);

const df_tuned_plan *df_cpu_plan_at(int index);
/* `cpu` itself without a plan, and else a copy in `room` that has the plan's block sizes. */
const df_cpu *df_cpu_with_plan(const df_cpu *cpu, const df_tuned_plan *plan, df_cpu *room);
bool df_cpu_plan_differs(df_device *device, const df_graph *graph, const df_launch *launch);

df_ceilings df_cpu_measure(df_device *device, void *buffer, int64_t bytes);

#endif
