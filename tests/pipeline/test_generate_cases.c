/* `generate` against what diffusers' pipeline makes of the same weights, prompts and inputs. */
#include "support/clip_case.h"
#include "support/layouts.h"

#define CASES 3

static void check_layout(const char *models)
{
    static int layouts;
    layouts++;
    for (int i = 0; i < CASES; i++)
        if (in_sample(layouts + i, CASES))
            check_clip_case("cases", scratch_printf("end_to_end/%d", i),
                            scratch_printf("-d %s --precision f32", models), F32_CLIP);
}

static void the_official_layout_matches(void **state)
{
    (void)state;
    check_layout(lay_out_official("cases"));
}

static void a_comfyui_install_matches(void **state)
{
    (void)state;
    check_layout(lay_out_comfyui("cases"));
}

static void the_diffusers_layout_matches(void **state)
{
    (void)state;
    check_layout(lay_out_diffusers("cases"));
}

static void an_unfused_clip_matches(void **state)
{
    (void)state;
    check_clip_case("cases", "end_to_end/2",
                    scratch_printf("-d %s --precision f32 --fusion off", lay_out_official("cases")),
                    F32_CLIP);
}

static void the_default_precision_matches(void **state)
{
    (void)state;
    check_clip_case("cases", "end_to_end/1", scratch_printf("-d %s", lay_out_official("cases")),
                    BF16_CLIP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_official_layout_matches),
        cmocka_unit_test(a_comfyui_install_matches),
        cmocka_unit_test(the_diffusers_layout_matches),
        cmocka_unit_test(an_unfused_clip_matches),
        cmocka_unit_test(the_default_precision_matches),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
