/* The best arithmetic and copy rates of all threads together. */
#include <math.h>
#include <string.h>

#include "backend/cpu/drivers.h"
#include "base/host.h"

#define TRIES 5
#define ITEMS_PER_THREAD 8
/* A small job spins briefly, or measuring would take longer than the job. */
#define BYTES_PER_ROUND 64
#define MOST_ROUNDS 500000

typedef struct job {
    const df_cpu_kernels *kernels;
    df_product product;
    char *buffer;
    int64_t size; /* of a piece to copy, or the rounds to spin */
} job;

static void spin(const void *context, int64_t item, int thread)
{
    (void)item;
    (void)thread;
    const job *j = context;
    df_begin_products(j->kernels);
    df_gemm_of(j->kernels, j->product)->spin(j->size);
    df_end_products(j->kernels);
}

static void copy(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    char *from = j->buffer + 2 * item * j->size;
    memcpy(from + j->size, from, (size_t)j->size);
}

/* Untouched pages would all be the one zero page. */
static void fill(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    memset(j->buffer + 2 * item * j->size, 1, (size_t)(2 * j->size));
}

static double best_rate(const df_cpu *cpu, df_pool_fn *fn, job j, double work_per_item)
{
    const int64_t items = (int64_t)ITEMS_PER_THREAD * cpu->device.threads;
    double best = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        const double start = df_host_seconds();
        df_pool_run(cpu->pool, items, fn, &j);
        best = fmin(best, df_host_seconds() - start);
    }
    return work_per_item * (double)items / best;
}

static double product_rate(const df_cpu *cpu, df_product product, int64_t rounds)
{
    df_begin_products(cpu->kernels);
    const double operations = (double)rounds * df_gemm_of(cpu->kernels, product)->spin(1);
    df_end_products(cpu->kernels);
    return best_rate(cpu, spin, (job){cpu->kernels, product, NULL, rounds}, operations);
}

df_ceilings df_cpu_measure(df_device *device, void *buffer, int64_t bytes)
{
    const df_cpu *cpu = (const df_cpu *)device;
    const int64_t piece = bytes / 2 / ITEMS_PER_THREAD / device->threads;
    const int64_t rounds =
        df_min(df_max(bytes, DF_BRIEF_MEASURE_BYTES) / BYTES_PER_ROUND, MOST_ROUNDS);
    df_pool_run(cpu->pool, (int64_t)ITEMS_PER_THREAD * device->threads, fill,
                &(job){.buffer = buffer, .size = piece});
    df_ceilings ceilings = {0};
    ceilings.float_operations = product_rate(cpu, DF_PRODUCT_F32, rounds);
    ceilings.int8_operations = product_rate(cpu, DF_PRODUCT_INT8, rounds);
    if (device->fast_bf16)
        ceilings.bf16_operations = product_rate(cpu, DF_PRODUCT_BF16, rounds);
    ceilings.copy_bytes =
        best_rate(cpu, copy, (job){.buffer = buffer, .size = piece}, 2 * (double)piece);
    return ceilings;
}
