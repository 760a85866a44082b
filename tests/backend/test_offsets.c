/* Long clips: thin problems whose rows lie as far apart as H3's do, on both sides of each length
 * at which a 32-bit element offset would wrap. The memory is sparse, and only touched rows exist.
 */
#include <math.h>

#include "runtime/device.h"
#include "support/evaluate.h"
#include "support/unit.h"

#define MLP_WIDTH INT64_C(28672)
#define QKV_WIDTH INT64_C(21504)
#define GUARD 12345.0f

typedef struct limit {
    int64_t width, rows; /* the first row whose offset does not fit */
} limit;

static const limit limits[] = {{MLP_WIDTH, 74899}, {QKV_WIDTH, 99865}, {QKV_WIDTH, 199729}};

/* Four rows that step up to row `last` of a wide matrix. */
static df_tensor far_rows(float *matrix, int64_t width, int64_t last, df_shape shape)
{
    df_tensor t = {matrix + last % 3 * width, df_layout_dense(DF_F32, shape)};
    t.layout.strides[0] = last / 3 * width;
    return t;
}

static void launch(df_device *device, df_graph *g, df_value value, df_launch l)
{
    df_graph_output(g, value);
    assert_ok(df_graph_verify(g, &test_error));
    l.node = &g->nodes[value];
    l.weight = g->weights;
    l.scratch_bytes = device->backend->scratch_bytes(device, g, l.node, 4);
    assert_ok(device->backend->allocate(device, l.scratch_bytes, &l.scratch, &test_error));
    assert_ok(device->backend->launch(device, &l, &test_error));
    device->backend->release(device, l.scratch);
    df_graph_free(g);
}

/* The last row must hold eight times `want`, between guards that are intact. */
static void expect_marker(float *row, float want)
{
    for (int i = 0; i < 8; i++) {
        require(fabsf(row[i] - want) <= 1e-4f * fabsf(want), "got %g, not %g", row[i], want);
        row[i] = NAN;
    }
    assert_true(row[-1] == GUARD && row[8] == GUARD);
}

static void run_kernels(df_device *device, int64_t width, int64_t last)
{
    const int64_t bytes = 4 * (last + 2) * width;
    float *in = reserve_sparse(bytes), *memory = reserve_sparse(bytes), *out = memory + width;
    float *marker = out + last * width, ones[64];
    for (int i = 0; i < 64; i++)
        ones[i] = 1;
    for (int i = 0; i < 16; i++)
        in[last * width + i] = 30;
    marker[-1] = marker[8] = GUARD;
    const df_shape flat = DF_SHAPE(4, 8), heads = DF_SHAPE(4, 1, 8);
    const df_tensor x = far_rows(in, width, last, flat), y = far_rows(out, width, last, flat);
    const df_tensor x3 = far_rows(in, width, last, heads), y3 = far_rows(out, width, last, heads);
    const df_tensor weight = {ones, df_layout_dense(DF_F32, DF_SHAPE(8))};

    const df_weight w = f32_weight(ones, 8, 8);
    df_graph g = df_graph_new(&w, 1);
    launch(device, &g, df_linear(&g, df_input(&g, DF_F32, flat), 0),
           (df_launch){.out = y, .in = (const df_tensor[]){x}});
    expect_marker(marker, 240);

    df_value v = df_input(&g, DF_F32, DF_SHAPE(4, 16));
    launch(device, &g, df_unary(&g, DF_OP_SWIGLU, v),
           (df_launch){.out = y,
                       .in = (const df_tensor[]){far_rows(in, width, last, DF_SHAPE(4, 16))}});
    expect_marker(marker, 900);

    v = df_input(&g, DF_F32, flat);
    launch(device, &g, df_add(&g, v, v), (df_launch){.out = y, .in = (const df_tensor[]){x, x}});
    expect_marker(marker, 60);

    v = df_input(&g, DF_F32, heads);
    v = df_qk_norm_rope(&g, v, df_input(&g, DF_F32, DF_SHAPE(8)), DF_NO_VALUE, DF_NO_VALUE, 1e-5f,
                        false);
    launch(device, &g, v, (df_launch){.out = y3, .in = (const df_tensor[]){x3, weight}});
    expect_marker(marker, 1);

    /* The last query attends only to the last key, and so returns the last value. */
    v = df_input(&g, DF_F32, heads);
    launch(device, &g, df_attention(&g, v, v, v),
           (df_launch){.out = y3, .in = (const df_tensor[]){x3, x3, x3}});
    expect_marker(marker, 30);

    release_sparse(in, bytes);
    release_sparse(memory, bytes);
}

static void kernels_reach_far_rows(void **state)
{
    (void)state;
    df_device *device = NULL;
    assert_ok(df_device_open("cpu", 2, &device, &test_error));
    for (size_t i = 0; i < DF_COUNT(limits); i++)
        for (int64_t last = limits[i].rows - 1; last <= limits[i].rows + 1; last++)
            run_kernels(device, limits[i].width, last);
    df_device_close(device);
}

/* Through views, chunks and the executor: every row of a column of the wide matrix is read, by a
 * linear and as the keys and values of a few queries. */
static void programs_read_every_row(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * DF_COUNT(limits); i++) {
        const int64_t width = limits[i / 2].width, rows = limits[i / 2].rows + (i % 2 ? 2 : -1);
        float *wide = reserve_sparse(4 * rows * width), *y = calloc((size_t)rows + 1, sizeof *y);
        float ones[8] = {1, 1, 1, 1, 1, 1, 1, 1}, attended[8];
        require(y, "out of memory");
        for (int c = 1; c <= 8; c++)
            wide[rows * width - c] = 20;
        y[rows] = GUARD;

        const df_weight w = f32_weight(ones, 1, 8);
        df_graph g = df_graph_new(&w, 1);
        g.label.chunk = DF_CHUNK_ROWS;
        const df_value x =
            df_slice(&g, df_input(&g, DF_F32, DF_SHAPE(rows, width)), 1, width - 8, 8);
        const df_value keys = df_reshape(&g, x, DF_SHAPE(rows, 1, 8));
        df_graph_output(&g, df_linear(&g, x, 0));
        df_graph_output(&g, df_attention(&g, df_slice(&g, keys, 0, rows - 1, 1), keys, keys));
        evaluate((evaluation){0}, &g, BUFFERS(wide), BUFFERS(y, attended));

        for (int64_t row = 0; row < rows - 1; row++)
            require(y[row] == 0, "row %ld is %g", (long)row, y[row]);
        assert_true(y[rows - 1] == 160 && y[rows] == GUARD);
        assert_true(fabsf(attended[7] - 20) <= 1e-4f);
        free(y);
        release_sparse(wide, 4 * rows * width);
    }
}

/* An unchunked 15-second clip: the planner's own offsets pass 2^32 elements. */
static void plans_count_in_64_bits(void **state)
{
    (void)state;
    const int64_t rows = 200000;
    df_device *device = NULL;
    df_program program;
    df_graph g = df_graph_new(NULL, 0);
    const df_value x = df_input(&g, DF_F32, DF_SHAPE(rows, MLP_WIDTH));
    const df_value a = df_unary(&g, DF_OP_ABS, x), b = df_unary(&g, DF_OP_SQUARE, x);
    df_graph_output(&g, df_add(&g, a, b));
    assert_ok(df_device_open("cpu", 1, &device, &test_error));
    assert_ok(df_program_compile(device, &g, (df_compile_options){0}, &program, &test_error));
    assert_ok(df_program_lay_out(&program, &(df_chunking){.limit = 48}, &test_error));
    assert_int_equal(program.workspace_bytes, 8 * rows * MLP_WIDTH);
    df_program_free(&program);
    df_device_close(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(kernels_reach_far_rows),
                                       cmocka_unit_test(programs_read_every_row),
                                       cmocka_unit_test(plans_count_in_64_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
