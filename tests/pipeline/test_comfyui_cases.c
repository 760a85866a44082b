/* Whole runs with --like comfyui, against ComfyUI's own from the same prompt, picture and seed. */
#include "support/comfyui.h"
#include "support/layouts.h"
#include "support/resident.h"

/* ComfyUI interpolates the vision tower's positions in BF16, which moves a keyframe's context. */
#define TEXT_LIMIT 2e-5
#define KEYFRAME_LIMIT 1e-3

static void a_seed_gives_comfyuis_latents(void **state)
{
    (void)state;
    static const char *const runs[][2] = {
        {"e2e_t2va"}, {"e2e_first", "first"}, {"e2e_last", "last"}};
    const json_t *cases = scratch_keep(json_load_file("cases/comfyui/cases.json", 0, NULL));
    const char *models = lay_out_comfyui("cases");
    for (size_t i = 0; i < DF_COUNT(runs); i++) {
        const json_t *about = report_at(cases, scratch_printf("end_to_end/%s", runs[i][0]));
        const tensor_file *want =
            tensors_load(scratch_printf("cases/comfyui/%s.safetensors", runs[i][0]));
        const char *end = runs[i][1];
        write_text("prompt", report_text(about, "prompt"));
        const json_t *report = run_report(
            "generate " ANEW
            "-d %s --like comfyui --precision f32 --prompt-file prompt -W %g -H %g --frames %g "
            "--steps %g --seed %.0f %s --save-latents latents --save-trace trace -o "
            "clip.safetensors",
            models, report_number(about, "width"), report_number(about, "height"),
            report_number(about, "frames"), report_number(about, "steps"),
            report_number(about, "seed"),
            end ? scratch_printf("--%s-frame cases/comfyui/%s", end,
                                 report_text(about, scratch_printf("%s_frame", end)))
                : "");
        const tensor *sigmas = tensors_get(want, "sigmas");
        for (int k = 0; k < sigmas->count; k++)
            assert_float_equal(report_number(report, scratch_printf("sigmas_video/%d", k)),
                               tensor_floats(sigmas)[k], 2e-7);
        if (end) {
            const tensor *ours =
                tensors_get(tensors_load("trace"), scratch_printf("%s_frame", end));
            const double error =
                relative_error(ours->data, tensors_get(want, "keyframe")->data, ours->count);
            print_message("keyframe: %.2g\n", error);
            require(error <= TEXT_LIMIT, "the keyframe of %s is off by %g", runs[i][0], error);
        }
        require_comfyui_result("latents", want, end ? KEYFRAME_LIMIT : TEXT_LIMIT);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_seed_gives_comfyuis_latents)};
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
