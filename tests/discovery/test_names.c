/* What an error lists can be pasted, on the command line and into a pipeline's options. */
#include "support/resident.h"
#include "support/weights.h"

#define SMALL "-W 32 -H 32 --frames 5 --steps 1"
#define GENERATE "generate -d m -p fox --dry-run " SMALL
#define DIT "diffusion_models/synthetic_dit.safetensors"

static int make_models(void **state)
{
    const int status = scratch_enter(state);
    run_ok("synth --part all --blocks 1 -o m");
    run_ok("synth --blocks 1 --seed 1 -o m/diffusion_models/other.safetensors");
    make_folder("m/loras");
    make_folder("m/loras/new");
    tensors_save(random_lora("m/" DIT, 2, 1), "m/loras/a.safetensors");
    tensors_save(random_lora("m/" DIT, 2, 2), "m/loras/new/a.safetensors");
    tensors_save(random_lora("m/" DIT, 2, 3), "m/loras/new/b.safetensors");
    return status;
}

#define CHOSEN "--diffusion-model " DIT " --lora loras/new/a.safetensors:0.5 --lora b.safetensors"

static void require_chosen(const json_t *report)
{
    assert_string_equal(report_text(report, "files/diffusion_model"), "m/" DIT);
    assert_string_equal(report_text(report, "loras/0/path"), "m/loras/new/a.safetensors");
    assert_string_equal(report_dump(report, "loras/0/strength"), "0.5");
    assert_string_equal(report_text(report, "loras/1/path"), "m/loras/new/b.safetensors");
}

static void the_program_takes_what_it_listed(void **state)
{
    (void)state;
    const char *error = run_refused(" or " DIT, GENERATE " --lora a.safetensors:0.5").err;
    assert_holds(error, " or loras/new/a.safetensors:0.5");
    require_chosen(run_report(GENERATE " " CHOSEN));
    run_refused("--lora: c.safetensors: there is no such file or folder, here or under m",
                GENERATE " " CHOSEN " --lora c.safetensors");
}

static void a_pipeline_takes_it_too(void **state)
{
    (void)state;
    const json_t *report = NULL;
    df_pipeline *pipeline = open_pipeline("m", SMALL " " CHOSEN);
    assert_ok(generate_file(pipeline, "fox", "--dry-run", NULL, &report));
    require_chosen(report);
    df_pipeline_close(pipeline);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_program_takes_what_it_listed),
        cmocka_unit_test(a_pipeline_takes_it_too),
    };
    return cmocka_run_group_tests(tests, make_models, scratch_leave);
}
