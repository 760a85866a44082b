/* taeh3 against its maker's result. */
#include "runtime/device.h"
#include "support/taeh3.h"
#include "support/video.h"

static void taeh3_gives_its_makers_frames(void **state)
{
    (void)state;
    df_device *cpu = NULL;
    assert_ok(df_device_open("cpu", 2, &cpu, &test_error));
    const double error = taeh3_case_error(video_setting(cpu));
    df_device_close(cpu);
    print_message("the largest difference: %g\n", error);
    assert_true(error <= 5e-4); /* the case's frames are rounded to F16 */
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(taeh3_gives_its_makers_frames)};
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
