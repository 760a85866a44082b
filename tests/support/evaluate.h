/* Running graphs on the CPU, straight on a test's own buffers. */
#ifndef DF_TESTS_SUPPORT_EVALUATE_H
#define DF_TESTS_SUPPORT_EVALUATE_H

#include "backend/cpu/cpu.h"
#include "graph/build.h"
#include "graph/ops.h"
#include "runtime/program.h"

#define BUFFERS(...) ((void *const[]){__VA_ARGS__})

/* Zeroed, it means the best table, two threads, no fusion and the planner's chunks. Its `auto` is
 * `native` for INT8 weights and else `f32` on every table, so that no test depends on the CPU. More
 * than two threads count as hyperthreads. */
typedef struct evaluation {
    const df_cpu_kernels *kernels;
    int threads;
    df_compile_options options;
    int64_t chunk_rows;
} evaluation;

/* Takes over `graph`. The workspace starts as NaN and is fenced. Returns its size. */
int64_t evaluate(evaluation how, df_graph *graph, void *const *inputs, void *const *outputs);

/* A plain F32 weight over the caller's values. */
df_weight f32_weight(const float *values, int64_t rows, int64_t cols);

/* Address space that costs memory only where it is written, and reads as zeros elsewhere. */
void *reserve_sparse(int64_t bytes);
void release_sparse(void *memory, int64_t bytes);

#endif
