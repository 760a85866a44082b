/* libvips is found at run time, and leaves a program that uses it too undisturbed. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/loader.h"
#include "media/clip_writer.h"
#include "support/small_models.h"

#define JOB SMALL_CLIP "-p a --dry-run --first-frame "

static void doctor_reports_it(void **state)
{
    (void)state;
    assert_holds(report_text(run_report("doctor"), "libraries/libvips/path"), "libvips.so");
}

static void its_absence_is_explained(void **state)
{
    (void)state;
    const char *before = getenv("LD_LIBRARY_PATH");
    before = before ? scratch_printf("%s", before) : "";
    make_folder("lib");
    write_text("lib/libvips.so.42", "");
    setenv("LD_LIBRARY_PATH", scratch_printf("lib:%s", before), 1);
    assert_holds(run_refused("wide.png: pictures need libvips", JOB "wide.png").err,
                 "apt install libvips42");
    assert_holds(run_ok("doctor").out, "libvips   missing: ");
    run_ok(JOB "fixtures/media/bitmap.bmp");
    run_refused("%d.png: pictures need libvips", SMALL_CLIP "-p a -o %%d.png");
    setenv("LD_LIBRARY_PATH", before, 1);
}

/* It warns that it ignores the tags. */
static void it_prints_nothing(void **state)
{
    (void)state;
    assert_lacks(run_ok(JOB "fixtures/media/p3_tags.heic").err, "VIPS");
}

static void its_untrusted_loaders_get_no_file(void **state)
{
    (void)state;
    write_text("drawing.svg", "<svg xmlns='http://www.w3.org/2000/svg' width='64' height='32'/>");
    run_refused("drawing.svg: is damaged or cut short, or is not a picture", JOB "drawing.svg");
}

static void a_hosts_settings_stay(void **state)
{
    (void)state;
    struct {
        int (*vips_cache_get_max)(void), (*vips_concurrency_get)(void);
        void (*vips_cache_set_max)(int), (*vips_concurrency_set)(int);
    } host;
    const df_import imports[] = {
        DF_IMPORT(host, vips_cache_get_max), DF_IMPORT(host, vips_concurrency_get),
        DF_IMPORT(host, vips_cache_set_max), DF_IMPORT(host, vips_concurrency_set)};
    assert_true(df_loader_bind("libvips.so.42", imports, DF_COUNT(imports), &test_error));
    df_arena arena = {0};
    df_pictures picture;
    assert_ok(read_keyframe("wide.png", 32, 32, false, &arena, NULL, &picture));
    host.vips_cache_set_max(77);
    host.vips_concurrency_set(5);
    assert_ok(read_keyframe("wide.png", 32, 32, false, &arena, NULL, &picture));
    assert_int_equal(host.vips_cache_get_max(), 77);
    assert_int_equal(host.vips_concurrency_get(), 5);
    df_arena_free(&arena);
}

static df_status write_png(void)
{
    return df_clip_file_write("dot.png", (df_clip_format){1, 1, 1}, (uint8_t[3]){0}, &test_error);
}

static void a_forked_child_does_not_wait_for_its_threads(void **state)
{
    (void)state;
    int status = 0;
    assert_ok(write_png());
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(write_png() == DF_BAD_INPUT && strstr(test_error.message, "was forked") ? 0 : 1);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(doctor_reports_it),
        cmocka_unit_test(its_absence_is_explained),
        cmocka_unit_test(it_prints_nothing),
        cmocka_unit_test(its_untrusted_loaders_get_no_file),
        cmocka_unit_test(a_hosts_settings_stay),
        cmocka_unit_test(a_forked_child_does_not_wait_for_its_threads),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
