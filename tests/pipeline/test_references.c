/* `generate` with a film, an image and a sound, against what diffusers' pipeline makes of them.
 * References have fixed sizes, which make this too slow for `make test`. */
#include "support/clip_case.h"
#include "support/layouts.h"

static void references_match(void **state)
{
    (void)state;
    check_clip_case(
        "fixtures", "with_references/0",
        scratch_printf("-d %s --ignore-model-name --precision f32", lay_out_official("fixtures")),
        F32_CLIP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(references_match)};
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
