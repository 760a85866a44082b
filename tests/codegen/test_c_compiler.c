/* Building and caching generated C, each test with a cold cache of its own. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codegen/c_compiler.h"
#include "graph/rewrite.h"
#include "runtime/device.h"
#include "support/program.h"
#include "support/random_graph.h"

static const char *own_compiler, *own_path, *warnings;

static int start_cold(void **state)
{
    (void)state;
    make_folder("home");
    make_folder("temporary");
    setenv("DITFUSE_CACHE_DIR", "home/cache", 1);
    setenv("TMPDIR", "temporary", 1);
    setenv("CC", own_compiler, 1);
    setenv("PATH", own_path, 1);
    warnings = "";
    return 0;
}

static void keep_warnings(void *user, df_note_level level, const char *text)
{
    (void)user;
    if (level == DF_NOTE_WARNING)
        warnings = scratch_printf("%s%s\n", warnings, text);
}

typedef struct twin {
    df_dtype dtype;
    bool swapped, both_outputs;
    double constant;
} twin;

/* The first, and then those that differ from it in one thing. 1/3 has a neighbour in f32 that
 * prints alike at seven digits. */
static const twin twins[] = {{DF_I32, false, false, 1.0 / 3},
                             {DF_U32, false, false, 1.0 / 3},
                             {DF_I32, true, false, 1.0 / 3},
                             {DF_I32, false, true, 1.0 / 3},
                             {DF_I32, false, false, 1.0 / 3 - 0x1p-25}};

/* Runs (x - y) * constant on the device, and checks it against the interpreter. */
static void run_twin(df_device *device, twin t, int64_t size)
{
    static const df_observer observer = {.note = keep_warnings};
    sample *s = sample_new("twin", 1);
    df_graph *g = &s->graph, copy;
    df_value in[2];
    for (int i = 0; i < 2; i++)
        in[i] = df_cast(g, sample_input(s, t.dtype, DF_SHAPE(size)), DF_F32);
    const df_value difference = df_subtract(g, in[t.swapped], in[!t.swapped]);
    df_graph_output(g, df_multiply(g, difference, df_like(g, t.constant, difference)));
    if (t.both_outputs)
        df_graph_output(g, difference);

    df_program program;
    const df_compile_options options = {.fusions = DF_FUSE_REGIONS, .observer = &observer};
    assert_ok(df_graph_clone(g, &copy, &test_error));
    assert_ok(df_program_compile(device, &copy, options, &program, &test_error));
    assert_ok(df_program_lay_out(&program, &(df_chunking){0}, &test_error));
    void **got = sample_buffers(s), *workspace = scratch_new(uint64_t, program.workspace_bytes + 1);
    assert_ok(
        df_program_run(&program, workspace, (df_bindings){s->inputs, got}, NULL, &test_error));
    sample_require_same(s, got, sample_run(s, INTERPRETED));
    df_program_free(&program);
    sample_free(s);
}

/* The first `count` twins, at two sizes each, on a new device, which has only the disk to go by. */
static df_kernel_counts run_twins(int count)
{
    df_device *device = NULL;
    assert_ok(df_device_open("cpu", 1, &device, &test_error));
    for (int i = 0; i < 2 * count; i++)
        run_twin(device, twins[i % count], i < count ? 50 : 77);
    const df_kernel_counts counts = device->generated;
    df_device_close(device);
    return counts;
}

#define expect_counts(call, built, loaded, not_saved, fell_back)                                   \
    do {                                                                                           \
        const df_kernel_counts c = call;                                                           \
        assert_string_equal(                                                                       \
            df_format("%d %d %d %d", c.compiled, c.cached, c.unsaved, c.fallbacks).text,           \
            #built " " #loaded " " #not_saved " " #fell_back);                                     \
    } while (0)

static void near_twins_get_kernels_of_their_own(void **state)
{
    (void)state;
    expect_counts(run_twins(1), 1, 0, 0, 0);
    expect_counts(run_twins(DF_COUNT(twins)), 4, 1, 0, 0);
    expect_counts(run_twins(DF_COUNT(twins)), 0, 5, 0, 0);
    assert_string_equal(warnings, "");
    assert_string_equal(list_folder("temporary"), "");
}

static const char *only_entry(void)
{
    const char **entries = find_files("home/cache/kernels/*");
    require(entries[0] && !entries[1], "the cache holds %s", list_folder("home/cache/kernels"));
    return entries[0];
}

static void keys_hold_the_flags_and_the_compiler(void **state)
{
    (void)state;
    /* The compiler is behind a launcher, as it is with ccache, and is then upgraded. */
    static const struct {
        const char *version, *flags;
        bool built;
    } steps[] = {{"1", "", true}, {NULL, "", false}, {NULL, "-DOTHER", true}, {"2.0", "", true}};
    setenv("CC", "env ./compiler", 1);
    for (size_t i = 0; i < DF_COUNT(steps); i++) {
        if (steps[i].version)
            write_text("compiler", scratch_printf("#!/bin/sh\n# %s\nexec %s \"$@\"\n",
                                                  steps[i].version, own_compiler));
        assert_int_equal(chmod("compiler", 0700), 0);
        df_cached got;
        assert_ok(
            df_c_build("void " DF_C_KERNEL_NAME "(void) {}", steps[i].flags, &got, &test_error));
        df_buffer_free(&got.binary);
        assert_int_equal(got.built, steps[i].built);
    }
}

static void a_truncated_kernel_heals(void **state)
{
    (void)state;
    run_twins(1);
    assert_int_equal(truncate(only_entry(), 1000), 0);
    expect_counts(run_twins(1), 1, 0, 0, 0);
    expect_counts(run_twins(1), 0, 1, 0, 0);
    assert_string_equal(warnings, "");
}

static void failed_builds_leave_nothing(void **state)
{
    (void)state;
    df_cached got;
    check_status(df_c_build("int broken = missing;", "", &got, &test_error), DF_FAILED, "missing",
                 __FILE__, __LINE__);
    assert_string_equal(list_folder("home/cache/kernels"), "");
    assert_string_equal(list_folder("temporary"), "");
}

static void expect_one_warning(const char *start, const char *cause)
{
    assert_true(df_starts_with(warnings, start));
    assert_lacks(warnings + 1, start);
    assert_holds(warnings, cause);
    warnings = "";
}

/* Permissions do not bind root, so the obstacles are a file for a folder, and the reverse. */
static void an_unusable_cache_still_compiles_and_says_so(void **state)
{
    (void)state;
    run_twins(1);
    make_folder(only_entry());
    expect_counts(run_twins(1), 1, 0, 1, 0);
    expect_one_warning("the kernel cache cannot be used", "cannot write");

    write_text("home/file", "");
    setenv("DITFUSE_CACHE_DIR", "home/file/cache", 1);
    expect_counts(run_twins(2), 2, 0, 2, 0);
    expect_one_warning("the kernel cache cannot be used", "home/file/cache");
}

static void without_a_compiler_the_interpreter_runs_and_says_so(void **state)
{
    (void)state;
    /* The last makes something that is no library, which must not stay in the cache. */
    static const char *const cases[][2] = {{"no-such-cc", "CC is no-such-cc"},
                                           {"false", "false failed"},
                                           {"true", "true made no output"},
                                           {"./garbage", "cannot load"}};
    write_text("garbage", "#!/bin/sh\nwhile [ \"$1\" != -o ]; do shift; done\necho no > \"$2\"\n");
    assert_int_equal(chmod("garbage", 0700), 0);
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        setenv("CC", cases[i][0], 1);
        expect_counts(run_twins(2), 0, 0, 0, 4);
        expect_one_warning("running on the interpreter", cases[i][1]);
    }
    unsetenv("CC");
    setenv("PATH", "home", 1);
    expect_counts(run_twins(1), 0, 0, 0, 2);
    expect_one_warning("running on the interpreter", "install gcc or clang");
    assert_string_equal(list_folder("home/cache/kernels"), "");
}

#define COLD(fn) cmocka_unit_test_setup(fn, start_cold)

int main(void)
{
    const char *compiler = getenv("CC"), *path = getenv("PATH");
    own_compiler = compiler && compiler[0] ? compiler : "cc";
    own_path = path ? path : "/usr/bin:/bin";
    const struct CMUnitTest tests[] = {COLD(near_twins_get_kernels_of_their_own),
                                       COLD(keys_hold_the_flags_and_the_compiler),
                                       COLD(a_truncated_kernel_heals),
                                       COLD(failed_builds_leave_nothing),
                                       COLD(an_unusable_cache_still_compiles_and_says_so),
                                       COLD(without_a_compiler_the_interpreter_runs_and_says_so)};
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
