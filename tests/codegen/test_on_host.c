/* The results of the Metal and CUDA dialects, compiled as C++ against small stand-in headers and
 * launched as codegen/source.h prescribes. This checks their logic, and nothing of a real GPU. */
#include <dlfcn.h>
#include <math.h>
#include <string.h>

#include "base/process.h"
#include "codegen/source.h"
#include "graph/rewrite.h"
#include "runtime/device.h"
#include "support/program.h"
#include "support/random_graph.h"

#define MAX_SAMPLES 128

typedef void entry_fn(void **arguments, int count, const long *grid);

typedef struct kernel {
    df_variant variant;
    df_text entry;
} kernel;

/* The CPU's back end, with regions sent to the dialect. All their kernels are built at once. */
static struct {
    df_dialect dialect;
    const df_backend *cpu;
    df_backend backend;
    df_device *device;
    df_buffer source;
    void *library;
    int kernels, count;
    sample *samples[MAX_SAMPLES];
    df_program programs[MAX_SAMPLES];
    const char *launched; /* the variants' names, each between spaces */
} host;

static df_status prepare(df_device *device, const df_graph *graph, const df_node *node,
                         const df_observer *observer, const void **out, df_error *err)
{
    (void)device, (void)observer;
    df_walk walk;
    bool aligned = true;
    df_region_walk_node(graph, node, &walk);
    for (int i = 0; i < node->input_count; i++)
        aligned &= graph->nodes[node->inputs[i]].offset % 16 == 0;
    kernel *k = scratch_new(kernel, 1);
    *k = (kernel){df_choose_variant(host.dialect, node->attrs.region, &walk, aligned),
                  df_format("k%d", host.kernels++)};
    DF_TRY(df_print_gpu_kernel(host.dialect, node->attrs.region, k->variant, k->entry.text,
                               host.source.stream, err));
    fprintf(host.source.stream, "HOST_ENTRY(%s, %s_%s)\n", k->entry.text, k->entry.text,
            df_variant_name(k->variant).text);
    *out = k;
    return DF_OK;
}

/* Larger than the work, as grids are once they are rounded up to whole groups. */
static void choose_grid(df_variant variant, const df_shape *shape, long grid[3])
{
    const int64_t length = df_shape_last(shape), rows = df_shape_count(shape) / length;
    const int64_t across = variant.kind == DF_VARIANT_ROWS ? 32 : df_div_up(length, variant.work);
    const int64_t down = shape->rank > 1 ? shape->dims[shape->rank - 2] : 1;
    const bool flat = host.dialect == DF_DIALECT_CUDA || variant.kind != DF_VARIANT_STRIDED;
    grid[0] = flat ? df_round_up(across * rows + 1, 64) : across + 1;
    grid[1] = flat ? 1 : down + 1;
    grid[2] = flat ? 1 : rows / down + 1;
}

static df_status launch(df_device *device, const df_launch *l, df_error *err)
{
    if (l->node->op != DF_OP_FUSED)
        return host.cpu->launch(device, l, err);
    const kernel *k = l->kernel;
    const df_region *region = l->node->attrs.region;
    const int inputs = region->input_count;
    const df_layout *layouts[DF_MAX_INPUTS] = {0};
    for (int i = 0; i < inputs; i++)
        layouts[i] = &l->in[i].layout;
    df_walk walk;
    df_region_walk(l->node, &l->out.layout, layouts, &walk);

    int64_t rank = walk.shape.rank, table[DF_MAX_OPERANDS * (DF_MAX_RANK + 1)];
    int64_t *strides = table, *shape = walk.shape.dims;
    void *arguments[DF_MAX_OPERANDS + 5];
    int count = 0;
    for (int i = 0; i < inputs; i++) {
        memcpy(table + i * rank, walk.strides[region->output_count + i], (size_t)rank * 8);
        table[inputs * rank + i] = l->in[i].layout.strides[0];
        arguments[count++] = (void *)&l->in[i].data;
    }
    const bool contiguous = k->variant.kind == DF_VARIANT_CONTIGUOUS;
    if (!contiguous)
        arguments[count++] = &strides;
    for (int i = 0; i < region->output_count; i++)
        arguments[count++] = (void *)(i ? &l->in[inputs + i - 1].data : &l->out.data);
    arguments[count++] = contiguous ? (void *)shape : &shape;
    if (!contiguous && k->variant.rank == 0)
        arguments[count++] = &rank;

    long grid[3];
    choose_grid(k->variant, &walk.shape, grid);
    entry_fn *entry = (entry_fn *)dlsym(host.library, k->entry.text);
    require(entry, "%s", dlerror());
    entry(arguments, count, grid);
    host.launched = scratch_printf("%s%s ", host.launched, df_variant_name(k->variant).text);
    return DF_OK;
}

static void open_host(void **state)
{
    char path[PATH_MAX];
    if (!df_find_program("c++", path))
        skip_because("there is no C++ compiler");
    memset(&host, 0, sizeof host);
    host.dialect = *(const df_dialect *)*state;
    host.launched = " ";
    assert_ok(df_device_open("cpu", 1, &host.device, &test_error));
    host.cpu = host.device->backend;
    host.backend = *host.cpu;
    host.backend.prepare = prepare;
    host.backend.launch = launch;
    host.device->backend = &host.backend;
    host.device->limits = df_dialect_limits(host.dialect);
    host.device->limits.arrays = DF_MAX_OPERANDS;
    assert_ok(df_buffer_open(&host.source, &test_error));
    if (host.dialect == DF_DIALECT_CUDA)
        fputs("#include \"cuda_builtins.hpp\"\n", host.source.stream);
    df_print_prelude(host.dialect, host.source.stream);
}

static void add(sample *s)
{
    df_graph graph;
    assert_true(host.count < MAX_SAMPLES);
    df_program *program = &host.programs[host.count];
    host.samples[host.count++] = s;
    assert_ok(df_graph_clone(&s->graph, &graph, &test_error));
    assert_ok(df_program_compile(host.device, &graph, GENERATED.options, program, &test_error));
    assert_ok(df_program_lay_out(program, &(df_chunking){0}, &test_error));
    assert_int_equal(host.device->generated.fallbacks, 0);
}

static void build(void)
{
    static int builds;
    const char *library = scratch_printf("./kernels%d.so", builds++);
    const char *headers = "-I" DITFUSE_SOURCE_DIR "/tests/codegen";
    const char *const words[] = {"c++",   "-std=c++17", "-w",    "-ffp-contract=off",
                                 "-fPIC", "-shared",    headers, "-o",
                                 library, "-xc++",      "-",     NULL};
    assert_ok(df_buffer_finish(&host.source, DF_OK, &test_error));
    assert_ok(df_run_program(words, &host.source, &test_error));
    df_buffer_free(&host.source);
    host.library = dlopen(library, RTLD_NOW);
    require(host.library, "%s", dlerror());
}

static void **run_sample(int index)
{
    const df_program *program = &host.programs[index];
    void **buffers = sample_buffers(host.samples[index]), *workspace = NULL;
    assert_ok(host.cpu->allocate(host.device, program->workspace_bytes, &workspace, &test_error));
    memset(workspace, 0xa5, (size_t)program->workspace_bytes);
    assert_ok(df_program_run(program, workspace,
                             (df_bindings){host.samples[index]->inputs, buffers}, NULL,
                             &test_error));
    host.cpu->release(host.device, workspace);
    return buffers;
}

static void close_host(void)
{
    for (int i = 0; i < host.count; i++) {
        df_program_free(&host.programs[i]);
        sample_free(host.samples[i]);
    }
    df_device_close(host.device);
    dlclose(host.library);
}

static void compare_with_the_interpreter(void)
{
    build();
    for (int i = 0; i < host.count; i++)
        sample_require_same(host.samples[i], run_sample(i),
                            sample_run(host.samples[i], INTERPRETED));
    close_host();
}

static unsigned left_out(void)
{
    return WITHOUT_LIBRARY_MATHS | (host.dialect == DF_DIALECT_METAL ? WITHOUT_F64 : 0);
}

static void random_graphs_and_every_op(void **state)
{
    open_host(state);
    for (uint64_t seed = 0; seed < 42; seed++)
        if (in_sample((int64_t)seed, 5))
            add(random_graph(seed, left_out()));
    for (df_dtype dtype = DF_BOOL; dtype <= DF_C64; dtype++)
        if ((dtype != DF_F64 || host.dialect != DF_DIALECT_METAL) &&
            in_sample(dtype - (int64_t)DF_F32, 3))
            add(every_op_graph(dtype, dtype == DF_U8 ? 65551 : 999, left_out()));
    compare_with_the_interpreter();
}

/* SiLU, times a scalar, of an operand whose axes are stored in reverse so that none merge. */
static sample *gate(df_dtype dtype, df_shape stored, bool backwards)
{
    sample *s = sample_new(df_format("gate of %s", df_shape_text(&stored).text).text, 1);
    df_graph *g = &s->graph;
    int axes[DF_MAX_RANK];
    for (int i = 0; i < stored.rank; i++)
        axes[i] = stored.rank - 1 - i;
    df_value x = sample_input(s, dtype, stored);
    for (int i = 0; i < stored.rank && backwards; i++)
        x = df_slice_by(g, x, i, stored.dims[i] - 1, stored.dims[i], -1);
    x = df_silu(g, df_transpose(g, x, axes));
    x = df_multiply(g, x, sample_input(s, dtype, DF_SCALAR));
    df_graph_output(g, x);
    return s;
}

/* The table's rows run backwards and have gaps, and it is not the first input. */
static sample *modulated_norm(int64_t width, df_op reduction, bool per_row)
{
    sample *s = sample_new(df_format("norm of %d", (int)width).text, 2);
    df_graph *g = &s->graph;
    df_value x = df_cast(g, sample_input(s, DF_I8, DF_SHAPE(2, 3, width)), DF_F32);
    x = df_divide(g, x, df_constant(g, 7));
    df_value table = sample_input(s, DF_I16, DF_SHAPE(9, width + 3));
    table = df_slice(g, df_slice_by(g, table, 0, 8, 5, -2), 1, 1, width);
    x = df_multiply(g, x, df_gather(g, table, sample_index(s, DF_SHAPE(3), 5)));
    if (reduction) {
        x = df_subtract(g, x, df_mean(g, x, 2));
        const df_value total = df_reduce(g, reduction, df_unary(g, DF_OP_SQUARE, x), 2);
        const df_value scale = df_add(g, total, sample_input(s, DF_U8, DF_SHAPE(3, 1)));
        x = per_row ? scale : df_divide(g, x, scale);
    }
    df_graph_output(g, x);
    return s;
}

/* 27 inputs and an output, with a dynamic rank: all of Metal's buffers. */
static sample *widest_sum(void)
{
    sample *s = sample_new("widest sum", 3);
    df_value sum = sample_input(s, DF_I32, DF_SHAPE(2, 2, 2, 2, 2, 2, 2, 2));
    for (int i = 0; i < DF_MAX_INPUTS - 1; i++) {
        df_shape shape = DF_SHAPE(1, 1, 1, 1, 1, 1, 1, 1);
        shape.dims[i % 8] = 2;
        sum = df_add(&s->graph, sum, sample_input(s, DF_I32, shape));
    }
    df_graph_output(&s->graph, sum);
    return s;
}

static void every_variant(void **state)
{
    open_host(state);
    add(widest_sum());
    assert_int_equal(host.kernels, 1);
    add(gate(DF_BF16, DF_SHAPE(65535), false));
    for (int tail = 0; tail < 3; tail++)
        add(gate(tail ? DF_BF16 : DF_F32, DF_SHAPE(65536 + 3 * tail + (tail == 2)), false));
    for (df_shape shape = {1, {7}}; shape.rank <= 9; shape.rank++) {
        shape.dims[shape.rank] = 2 + shape.rank % 2;
        add(gate(DF_BF16, shape, false));
        add(gate(DF_BF16, shape, true));
    }
    static const int64_t widths[] = {2, 31, 32, 33, 131};
    for (size_t i = 0; i < DF_COUNT(widths); i++)
        add(modulated_norm(widths[i], (df_op)(DF_OP_SUM + i % 3), i % 2));
    add(modulated_norm(19, 0, false));
    sample *s = sample_new("every other element", 4);
    const df_value x = df_slice_by(&s->graph, sample_input(s, DF_C64, DF_SHAPE(99)), 0, 0, 50, 2);
    df_graph_output(&s->graph, df_unary(&s->graph, DF_OP_SQUARE, x));
    add(s);
    compare_with_the_interpreter();

    for (int rank = 0; rank <= 7; rank++)
        for (int large = 0; large < 2; large++) {
            const df_variant variant = {DF_VARIANT_STRIDED, rank, 1, large};
            assert_holds(host.launched, df_format(" %s ", df_variant_name(variant).text).text);
        }
    assert_holds(host.launched, " contiguous ");
    assert_holds(host.launched, " contiguous_n ");
    assert_holds(host.launched, " rows ");
}

/* Only over 2^32 elements would choose contiguous_large, so it is launched here on a few. */
static void contiguous_large(void **state)
{
    open_host(state);
    sample *s = gate(DF_BF16, DF_SHAPE(101), false);
    add(s);
    const df_program *program = &host.programs[0];
    const df_value root = program->graph.outputs[0];
    const df_region *region = program->graph.nodes[root].attrs.region;
    df_variant variants[DF_MAX_VARIANTS];
    df_list_variants(host.dialect, region, variants);
    *(kernel *)program->slots[root].kernel = (kernel){variants[2], {"large"}};
    assert_ok(df_print_gpu_kernel(host.dialect, region, variants[2], "k", host.source.stream,
                                  &test_error));
    fputs("HOST_ENTRY(large, k_contiguous_large)\n", host.source.stream);
    compare_with_the_interpreter();
    assert_string_equal(host.launched, " contiguous_large ");
}

/* Three rows of a byte matrix, the last of them 2^32 + 16 elements in: as a view, reduced, and
 * gathered. */
static void small_views_reach_past_32_bits(void **state)
{
    const int64_t stride = (INT64_C(1) << 31) + 8, bytes = 2 * stride + 5;
    open_host(state);
    uint8_t *matrix = reserve_sparse(bytes);
    for (int i = 0; i < 15; i++)
        matrix[i / 5 * stride + i % 5] = (uint8_t)(i + 1);
    for (int form = 0; form < 3; form++) {
        sample *s = sample_new("far rows", 5);
        df_graph *g = &s->graph;
        s->inputs[0] = matrix;
        df_value x = df_strided_input(g, (df_layout){DF_U8, DF_SHAPE(3, 5), {stride, 1}});
        if (form == 2)
            x = df_gather(g, x, sample_index(s, DF_SHAPE(20), 3));
        x = df_cast(g, x, DF_F32);
        df_graph_output(g, form == 1 ? df_reduce(g, DF_OP_SUM, x, 1) : df_add(g, x, x));
        add(s);
    }
    compare_with_the_interpreter();
    assert_string_equal(host.launched, " strided_2_large rows strided_2 ");
    release_sparse(matrix, bytes);
}

/* These come from the platform, here the C library, so each must be wired to its namesake. */
static void library_functions(void **state)
{
    open_host(state);
    sample *s = sample_new("library functions", 6);
    df_graph *g = &s->graph;
    const df_value x = df_input(g, DF_F32, DF_SHAPE(2)), y = df_input(g, DF_F32, DF_SHAPE(2));
    s->inputs[0] = (float[]){0.5f, 3};
    s->inputs[1] = (float[]){-2, 1.5f};
    const df_value values[] = {df_unary(g, DF_OP_SIN, x), df_unary(g, DF_OP_COS, x),
                               df_binary(g, DF_OP_POWER, x, y)};
    sample_outputs(s, values, 3);
    add(s);
    add(every_op_graph(DF_C64, 2, WITHOUT_F64));
    build();
    const float want[3][2] = {
        {0.47942554f, 0.14112001f}, {0.87758256f, -0.9899925f}, {4, 5.1961524f}};
    void **got = run_sample(0);
    for (int i = 0; i < 3; i++)
        assert_true(relative_error(got[i], want[i], 2) <= 2e-7);
    close_host();
}

#define ON_BOTH(fn)                                                                                \
    {#fn " in Metal", fn, NULL, NULL, &dialects[0]},                                               \
    {                                                                                              \
#fn " in CUDA", fn, NULL, NULL, &dialects[1]                                               \
    }

int main(void)
{
    static df_dialect dialects[] = {DF_DIALECT_METAL, DF_DIALECT_CUDA};
    const struct CMUnitTest tests[] = {
        ON_BOTH(random_graphs_and_every_op), ON_BOTH(every_variant), ON_BOTH(contiguous_large),
        ON_BOTH(small_views_reach_past_32_bits), ON_BOTH(library_functions)};
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
