/* Saving a block's inputs during a run, and replaying them. */
#include <math.h>
#include <string.h>

#include "support/program.h"
#include "support/tensors.h"

#define DIT "fixtures/dit/"
#define MODEL DIT "comfy.safetensors"
#define DENOISE "denoise --overwrite --threads 1 --steps 3 --diffusion-model "
#define RUN DENOISE MODEL " --request " DIT "first.request.safetensors "
#define PROFILE "profile block --threads 1 --warmup 0 --iterations 1 --diffusion-model "

static void save_trace(void)
{
    run_ok(RUN "-o latents --save-trace t --trace-step 2 --trace-block 1");
}

static void a_replay_matches_bit_for_bit(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"comfy", "first_last", ""},
        {"comfy", "ref2va", "--fusion off --qk-layout token --mlp-chunk 5"},
        {"comfy_pruned", "ref2va_video", "--attention sage2"},
        {"comfy_pruned", "t2va",
         "--attention sol --sparse-tau 0.3 --dense-steps 1 --dense-blocks 1"},
        {"quantised/pruned_nvfp4", "image", "--precision native"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const char *model = scratch_printf(DIT "%s.safetensors", cases[i][0]);
        run_ok(DENOISE "%s --request " DIT "%s.request.safetensors %s -o traced --save-trace t "
                       "--trace-step 1 --trace-block 1",
               model, cases[i][1], cases[i][2]);
        /* The trace holds the whole request, and saving it changed nothing. */
        assert_lacks(run_ok(DENOISE "%s --request t %s -o again", model, cases[i][2]).err,
                     "ignoring");
        assert_true(same_bytes("traced", "again"));

        const json_t *report = run_report(PROFILE "%s --trace t --threads 2", model);
        require(json_is_true(report_at(report, "trace/matched")), "case %zu differs", i);
        assert_string_equal(report_text(report, "trace/changed"), "");
        assert_int_equal(report_integer(report, "block_index"), 1);
        assert_int_equal(report_integer(report, "sampler_step"), 1);
    }
    const outcome other =
        run_ok(PROFILE DIT "quantised/pruned_nvfp4.safetensors --trace t --precision f32 --json r");
    assert_holds(other.out, "replay: the output differs");
    assert_holds(other.out, "changed: precision\n");
    const double error = report_number(scratch_keep(json_load_file("r", 0, NULL)), "trace/rel_l2");
    assert_true(error > 1e-4 && error < 0.5);
}

static void the_trace_is_of_the_block_and_step_asked_for(void **state)
{
    (void)state;
    save_trace();
    run_ok(RUN "-o latents --save-trace before --trace-step 2");
    run_ok(RUN "-o latents --save-trace earlier --trace-step 1 --trace-block 1");
    const tensor *input = tensors_get(tensors_load("t"), "trace.input");
    const tensor *output = tensors_get(tensors_load("before"), "trace.output_rows");
    const int64_t width = input->shape.dims[1];
    assert_memory_equal((float *)input->data + input->count - width,
                        (float *)output->data + output->count - width, 4 * (size_t)width);
    assert_true(file_error("earlier", "t", "trace.input") > 1e-3);
}

static void only_the_traced_block_s_weights_matter(void **state)
{
    (void)state;
    save_trace();
    tensor_file *model = tensors_load(MODEL);
    for (tensor *t = model->first; t; t = t->next)
        if (strstr(t->name, "adaln") || !df_starts_with(t->name, "blocks.1."))
            for (int64_t i = 0; i < t->count && df_ends_with(t->name, "weight"); i++)
                tensor_set(t, i, NAN);
    tensors_save(model, "m");
    assert_holds(run_ok(PROFILE "m --trace t").out, "matches the traced run's bit for bit");
    assert_holds(run_ok(PROFILE DIT "official --trace t").out, "bit for bit");

    rewrite(MODEL, "tuned", EDITS(SET("blocks.1.mlp.fc2.weight", 3)));
    run_refused("the trace t is of block 1 of " MODEL ", but tuned has other weights there",
                PROFILE "tuned --trace t");
    run_refused("has other weights", PROFILE MODEL " --trace t --qkv-layout interleaved");
    run_ok("synth -o small --blocks 1");
    run_refused("small has no such block", PROFILE "small --trace t");
}

static void a_trace_is_a_workload_for_the_other_tools(void **state)
{
    (void)state;
    save_trace();
    const json_t *report = run_report("compare block --threads 1 --diffusion-model " MODEL
                                      " --trace t --a=--fusion=on --b=--attention=sage2");
    assert_int_equal(report_integer(report, "block_index"), 1);
    assert_int_equal(report_integer(report, "sampler_step"), 2);
    assert_int_equal(report_integer(report, "hidden_shape/0"),
                     tensors_get(tensors_load("t"), "trace.input")->shape.dims[0]);
    assert_true(report_number(report, "error/rel_l2") > 0);

    report = run_report("profile attention --threads 1 --iterations 1 --skip-tail-study "
                        "--diffusion-model " MODEL " --trace t");
    assert_int_equal(report_integer(report, "block_index"), 1);
    assert_string_equal(report_text(report, "trace/path"), "t");
}

static void damage_is_refused(void **state)
{
    (void)state;
    const struct {
        edit change;
        const char *cause;
    } cases[] = {
        {SET("trace.input", 7), "does not match its checksum"},
        {SET("trace.tags", 1000), "trace.tags names a row"},
        {DROP("trace.sines"), "trace.sines is missing"},
        {PUT("trace.modulation", DF_F32, 1, 192), "trace.modulation is F32 [1, 192], but must be"},
        {DROP("conditioning"), "conditioning"},
        {METADATA("step", "1"), "does not match its checksum"},
        {METADATA("step", "3"), "out of range"},
        {METADATA("block", NULL), "step or block is missing"},
        {METADATA("settings", "{"), "settings cannot be read"},
        {METADATA("settings", "{\"attention\": \"later\"}"), "settings of the trace bad"},
        {METADATA("ditfuse.format_version", "2"), "format version '2'"},
        {METADATA("ditfuse.format", NULL), "bad is a request, not a trace"},
    };
    save_trace();
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("t", "bad", EDITS(cases[i].change));
        run_refused(cases[i].cause, PROFILE MODEL " --trace bad --json out");
    }
}

static void impossible_traces_are_refused_before_any_work(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {RUN "-o out --save-trace new --trace-step 3", "the steps are 0 to 2"},
        {RUN "-o out --save-trace new --trace-block 2", "the blocks are 0 to 1"},
        {RUN "-o out --trace-block 1", "does not apply without --save-trace"},
        {RUN "-o out --save-trace out", "--save-trace and -o both name out"},
        {RUN "-o out --save-trace nowhere/t", "nowhere"},
        {DENOISE MODEL " --request t -o out --save-trace t", "would replace an input"},
        {"profile block --trace t", "--trace needs --diffusion-model"},
        {PROFILE MODEL " --trace t --rows 8", "--rows does not apply with --trace"},
        {PROFILE MODEL " --trace t --chrome-trace t", "would replace an input"},
        {"profile step --trace t", "does not apply to profile step"},
    };
    save_trace();
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][1], "%s", cases[i][0]);
}

static void the_plan_has_room_for_the_trace(void **state)
{
    (void)state;
    const int64_t without = report_integer(run_report(RUN "-o latents"), "memory/planned_bytes");
    const json_t *report = run_report(RUN "-o latents --save-trace t");
    assert_true(report_integer(report, "memory/planned_bytes") - without >=
                4 * tensors_get(tensors_load("t"), "trace.input")->count);
    assert_string_equal(report_text(report, "trace"), "t");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replay_matches_bit_for_bit),
        cmocka_unit_test(the_trace_is_of_the_block_and_step_asked_for),
        cmocka_unit_test(only_the_traced_block_s_weights_matter),
        cmocka_unit_test(a_trace_is_a_workload_for_the_other_tools),
        cmocka_unit_test(damage_is_refused),
        cmocka_unit_test(impossible_traces_are_refused_before_any_work),
        cmocka_unit_test(the_plan_has_room_for_the_trace),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
