/* Which copy of a library is taken. Each test has a library of another name, as none is unloaded.
 */
#include <dlfcn.h>
#include <unistd.h>

#include "base/process.h"
#include "codegen/cuda_libraries.h"
#include "support/library.h"
#include "support/program.h"

#define PIP "venv/lib/python3.12/site-packages/nvidia/cu13/lib"

static int (*version)(void);
static const df_symbol symbol = {"version", &version};

static void inspect(df_library *copy)
{
    copy->version = version();
    if (copy->version < 10)
        copy->problem = df_format("%d is too old", copy->version);
}

static void install(const char *folder, const char *file, const char *body)
{
    const char *const words[] = {"mkdir", "-p", folder, NULL};
    assert_ok(df_run_program(words, &(df_buffer){.data = "\n", .size = 1}, &test_error));
    build_library(scratch_printf("%s/%s", folder, file),
                  scratch_printf("#include <stdlib.h>\nint version(void) { %s }", body));
}

static df_library find(const char *name, int major, const char *named_folders, bool has_parts)
{
    char here[PATH_MAX];
    assert_non_null(getcwd(here, sizeof here));
    setenv("DITFUSE_CUDA_LIBS", named_folders, 1);
    setenv("CONDA_PREFIX", scratch_printf("%s/conda", here), 1);
    setenv("CUDA_HOME", scratch_printf("%s/toolkit", here), 1);
    setenv("VIRTUAL_ENV", scratch_printf("%s/venv", here), 1);
    return df_cuda_library(&(df_library_query){name, major, &symbol, 1, inspect, has_parts});
}

static void the_newest_wins_wherever_it_lies(void **state)
{
    (void)state;
    install("conda/lib", "liba.so.1", "return 11;");
    install("toolkit/lib64", "liba.so.1", "return 13;");
    install(PIP, "liba.so.1", "return 12;");
    const df_library found = find("a", 1, "", false);
    assert_int_equal(found.version, 13);
    assert_int_equal(version(), 13);
    assert_holds(found.path.text, "toolkit/lib64");
    /* What asks for it by name gets the same copy. */
    assert_ptr_equal(dlopen("liba.so.1", RTLD_NOW), found.handle);
}

static void a_named_folder_wins_only_if_its_copy_suits(void **state)
{
    (void)state;
    for (const char *name = "bc"; *name; name++) {
        const char *file = scratch_printf("lib%c.so.1", *name);
        install("old", file, "return 9;");
        install("named", file, "return 11;");
        install(PIP, file, "return 12;");
    }
    assert_int_equal(find("b", 1, "old:named:" PIP, false).version, 11);
    assert_int_equal(find("c", 1, "old", false).version, 12);
}

static void the_driver_decides_between_majors(void **state)
{
    (void)state;
    install("toolkit/lib64", "libd.so.12", "return 128;");
    install(PIP, "libd.so.13", "return 130;");
    for (int major = 12; major <= 13; major++) {
        const char *folder = scratch_printf("driver%d", major);
        make_folder(folder);
        build_library(
            scratch_printf("%s/libcuda.so.1", folder),
            scratch_printf("int cuDriverGetVersion(int *v) { *v = %d040; return 0; }", major));
        assert_int_equal(find("d", DF_TOOLKIT_MAJOR, folder, false).version,
                         major == 12 ? 128 : 130);
    }
}

static void what_is_wrong_with_a_copy_is_told(void **state)
{
    (void)state;
    assert_string_equal(find("e", 1, "old", false).problem.text, "");
    install("old", "libe.so.1", "return 9;");
    df_library found = find("e", 1, "old", false);
    assert_null(found.handle);
    assert_string_equal(found.problem.text, "old/libe.so.1 cannot be used: 9 is too old");
    write_text("old/libe.so.1", "cut short");
    found = find("e", 1, "old", false);
    assert_null(found.handle);
    assert_holds(found.problem.text, "old/libe.so.1 cannot be used");
}

static void a_copy_that_aborts_does_not_end_the_process(void **state)
{
    (void)state;
    install("old", "libf.so.1", "abort();");
    assert_holds(find("f", 1, "old", true).problem.text, "loading it ends the process");
    install(PIP, "libf.so.1", "return 12;");
    assert_int_equal(find("f", 1, "old", true).version, 12);
    assert_int_equal(version(), 12);
}

static void a_library_with_parts_is_never_loaded_twice(void **state)
{
    (void)state;
    install("application", "libg.so.1", "return 9;");
    install("named", "libg.so.1", "return 12;");
    assert_non_null(dlopen("application/libg.so.1", RTLD_NOW));
    const df_library found = find("g", 1, "named", true);
    assert_null(found.handle);
    assert_holds(found.problem.text, "application/libg.so.1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_newest_wins_wherever_it_lies),
        cmocka_unit_test(a_named_folder_wins_only_if_its_copy_suits),
        cmocka_unit_test(the_driver_decides_between_majors),
        cmocka_unit_test(what_is_wrong_with_a_copy_is_told),
        cmocka_unit_test(a_copy_that_aborts_does_not_end_the_process),
        cmocka_unit_test(a_library_with_parts_is_never_loaded_twice),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
