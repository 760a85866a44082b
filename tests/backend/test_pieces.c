/* At H3's shapes, the memory-bound drivers have work for the threads of a large server, and cutting
 * it so finely changes no bit.
 *
 * This file has a pool of its own, which the linker takes in place of the library's. It counts a
 * job's items, and runs them on the caller only if they are few enough to be quick. */
#include <string.h>

#include "backend/cpu/drivers.h"
#include "support/evaluate.h"
#include "support/unit.h"

enum { THREADS = 128, MOST_COMPUTED = 1 << 20 };

static bool computes;
static int64_t fewest_items;

df_status df_pool_new(int threads, df_pool **out, df_error *err)
{
    (void)threads;
    (void)err;
    *out = NULL;
    return DF_OK;
}

void df_pool_free(df_pool *pool)
{
    (void)pool;
}

void df_pool_run(df_pool *pool, int64_t count, df_pool_fn *fn, const void *context)
{
    (void)pool;
    fewest_items = df_min(fewest_items, count);
    for (int64_t item = 0; computes && item < count; item++)
        fn(context, item, 0);
}

void df_pool_run_interleaved(df_pool *pool, int64_t count, df_pool_fn *fn, const void *context)
{
    df_pool_run(pool, count, fn, context);
}

static df_value norm(df_graph *g, df_value x, int64_t width)
{
    return df_rms_norm(g, x, df_input(g, DF_F32, DF_SHAPE(width)), 1e-6f);
}

static df_value square(df_graph *g, df_value x, int64_t width)
{
    (void)width;
    return df_unary(g, DF_OP_SQUARE, x);
}

static df_value chain(df_graph *g, df_value x, int64_t width)
{
    return df_add(g, square(g, x, width), x);
}

static df_value sum_rows(df_graph *g, df_value x, int64_t width)
{
    (void)width;
    return df_reduce(g, DF_OP_SUM, x, 1);
}

static df_value sum_columns(df_graph *g, df_value x, int64_t width)
{
    (void)width;
    return df_reduce(g, DF_OP_SUM, x, 0);
}

static df_value scatter(df_graph *g, df_value x, int64_t width)
{
    (void)width;
    const df_shape rows = DF_SHAPE(df_graph_layout(g, x).shape.dims[0]);
    return df_scatter_add(g, x, df_input(g, DF_I32, rows), 3);
}

static df_value pad(df_graph *g, df_value x, int64_t width)
{
    return df_pad(g, x, 1, 1, 1, width + 2);
}

static df_value snake(df_graph *g, df_value x, int64_t width)
{
    const df_value table = df_input(g, DF_F32, DF_SHAPE(2 * (width + DF_SNAKE_TAPS)));
    return df_graph_add(g, (df_node){DF_OP_SNAKE, DF_INPUTS(x, table)});
}

static const struct problem {
    const char *name;
    df_value (*build)(df_graph *g, df_value x, int64_t width);
    int64_t rows, width;
    int64_t items; /* fewer than the threads only where there is too little to share */
    unsigned fusions;
} problems[] = {
    {"the DiT's norm", norm, 1024, 5376, THREADS, DF_FUSE_ADA_NORM},
    {"a long clip's norm", norm, 37810, 5376, THREADS, DF_FUSE_ADA_NORM},
    {"the DiT's row sums", sum_rows, 1024, 5376, THREADS},
    {"the DiT's padding", pad, 1024, 5376, THREADS},
    {"a table's gradient", scatter, 128, 5376, 84},
    {"the text encoder's norm", norm, 64, 5120, 64, DF_FUSE_ADA_NORM},
    {"the text encoder's norm of heads", norm, 64L * 64, 128, 64, DF_FUSE_ADA_NORM},
    {"the text encoder's MLP", chain, 64, 25600, THREADS, DF_FUSE_REGIONS},
    {"the text encoder's stream", chain, 64, 5120, 40, DF_FUSE_REGIONS},
    {"a video tile's norm", norm, 1797, 2048, THREADS, DF_FUSE_ADA_NORM},
    {"a video tile, interpreted", square, 1797, 2048, THREADS},
    {"a picture's first group norm", sum_columns, 256, 256L * 128, THREADS},
    {"a picture's last group norm", sum_columns, 16, 16L * 1024, 32},
    {"a picture's middle group norm", sum_columns, 64, 64L * 256, THREADS},
    {"the audio decoder's first snake", snake, 1035, 512, 115},
    {"the audio decoder's last snake", snake, 64000, 8, THREADS},
    {"the audio decoder's stream", square, 16000, 32, 62},
};

/* The second input is zeros if it is an index. */
static void run(const struct problem *p, int threads, float *x, float *y)
{
    static int32_t zeros[1024];
    df_graph g = df_graph_new(NULL, 0);
    df_graph_output(&g, p->build(&g, df_input(&g, DF_F32, DF_SHAPE(p->rows, p->width)), p->width));
    fewest_items = INT64_MAX;
    evaluate((evaluation){.threads = threads, .options.fusions = p->fusions}, &g,
             BUFFERS(x, p->build == scatter ? (void *)zeros : x), BUFFERS(y));
}

static void real_shapes_have_items_for_every_thread(void **state)
{
    (void)state;
    static float x[MOST_COMPUTED], want[MOST_COMPUTED], got[MOST_COMPUTED];
    df_random_floats(&(df_random){1}, 0, 1, x, MOST_COMPUTED);
    for (const struct problem *p = problems; p < problems + DF_COUNT(problems); p++) {
        computes = p->rows * p->width <= MOST_COMPUTED;
        memset(want, 0xff, sizeof want);
        memset(got, 0xff, sizeof got);
        run(p, 1, x, want);
        run(p, THREADS, x, got);
        require(fewest_items >= p->items && fewest_items < INT64_MAX, "%s has %ld items", p->name,
                (long)fewest_items);
        require(memcmp((void *)got, (void *)want, sizeof got) == 0, "%s depends on the threads",
                p->name);
    }
}

static void little_work_stays_on_one_thread(void **state)
{
    (void)state;
    float x, y;
    computes = false;
    for (const struct problem *p = problems; p < problems + DF_COUNT(problems); p++) {
        run(&(struct problem){p->name, p->build, 4, 1024, 1, p->fusions}, THREADS, &x, &y);
        require(fewest_items <= 2, "%s has %ld items", p->name, (long)fewest_items);
    }
}

static void exact_rows_are_shared_beyond_the_heads(void **state)
{
    (void)state;
    enum { KEYS = 20, HEADS = 56, SAMPLES = 5, VALUES = KEYS * HEADS * DF_FAST_HEAD };
    static float x[VALUES], out[2][SAMPLES * HEADS * DF_FAST_HEAD];
    df_random_floats(&(df_random){1}, 0, 1, x, VALUES);
    const df_attention_operand rows = {
        {x, df_layout_dense(DF_F32, DF_SHAPE(KEYS, HEADS, DF_FAST_HEAD))}};
    const df_row_sample sample = {SAMPLES, {0, 3, 4, 11, 19}};
    computes = true;
    for (int many = 0; many < 2; many++) {
        const df_cpu cpu = {.device.threads = many ? THREADS : 1};
        fewest_items = INT64_MAX;
        df_cpu_exact_rows(&cpu, &(df_exact_rows){rows, rows, rows, &sample, out[many]});
        assert_int_equal(fewest_items, many ? 2 * HEADS : HEADS);
    }
    assert_memory_equal(out[0], out[1], sizeof out[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(real_shapes_have_items_for_every_thread),
        cmocka_unit_test(little_work_stays_on_one_thread),
        cmocka_unit_test(exact_rows_are_shared_beyond_the_heads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
