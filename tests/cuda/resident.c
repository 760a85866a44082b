/* Weights that stay on a GPU from call to call. */
#include <pthread.h>
#include <string.h>

#include "cuda/suite.h"
#include "support/default_set.h"
#include "support/layouts.h"
#include "support/resident.h"

#define SMALL "--device cuda -W 32 -H 32 --frames 5 --steps 2 --overwrite"
#define CLIP "clip.safetensors"
#define DIT "fixtures/dit/quantised/pruned_int8_convrot.safetensors"
#define LORA "fixtures/dit/quantised/lora.safetensors"
#define WIDE_DIT "wide/diffusion_models/synthetic_dit.safetensors"

/* The models in `wide` have eight DiT blocks of over 16 MiB, and other parts of a few MiB. */
#define BLOCK_BYTES (16 * DF_MIB)
#define BLOCKS 8

/* Counting copies needs no arithmetic. */
static void simulate_a_card(const char *memory)
{
    unsetenv("GPUSIM_SKIP_KERNELS");
    run_ok("doctor"); /* for verdicts that kernels which really ran have earned */
    if (!find_files(WIDE_DIT)[0])
        run_ok("synth --part all --blocks %d --heads 64 -o wide", BLOCKS);
    setenv("GPUSIM_SKIP_KERNELS", "1", 1);
    setenv("GPUSIM_VRAM", memory, 1);
    SIMULATOR(reset)();
}

static int64_t uploaded_since_last(void)
{
    const int64_t bytes = SIMULATOR(read_statistics)().uploaded_bytes;
    SIMULATOR(reset_statistics)();
    return bytes;
}

static int64_t device_bytes_in_use(void)
{
    SIMULATOR(reset_statistics)();
    return SIMULATOR(read_statistics)().peak_device_bytes;
}

static int64_t uploads_of(df_pipeline *pipeline, const char *prompt, const char *words,
                          const json_t **report)
{
    uploaded_since_last();
    assert_ok(generate_file(pipeline, prompt, scratch_printf("--restart %s", words), CLIP, report));
    return uploaded_since_last();
}

static void resident_clips_upload_no_weight_again(void **state)
{
    (void)state;
    static const char *const clips[][2] = {{"another prompt, which is longer", ""},
                                           {"fox", "-W 64 --frames 22"},
                                           {"fox", "--seed 2 --steps 3"},
                                           {"fox", "--attention sol-int8 --dense-blocks 1"}};
    simulate_a_card("24G");
    df_pipeline *pipeline = open_pipeline("wide", SMALL);
    const json_t *report = NULL;
    assert_true(uploads_of(pipeline, "fox", "", NULL) > BLOCKS * BLOCK_BYTES);
    for (size_t i = 0; i < DF_COUNT(clips); i++) {
        const int64_t warm = uploads_of(pipeline, clips[i][0], clips[i][1], &report);
        /* The same clip without any weight on the card uploads every byte of them more. */
        assert_ok(df_pipeline_release(pipeline, &test_error));
        const int64_t cold =
            uploads_of(pipeline, scratch_printf("%s%zu", clips[i][0], i), clips[i][1], &report);
        assert_in_range(warm, 1, 128 * DF_KIB);
        assert_true(cold - warm >= report_integer(report, "plan/weight_bytes"));
    }
    df_pipeline_close(pipeline);
    assert_int_equal(device_bytes_in_use(), 0);
}

static void resident_weights_give_way_only_as_needed(void **state)
{
    (void)state;
    simulate_a_card("24G");
    const json_t *report = NULL;
    df_pipeline *pipeline = open_pipeline("wide", SMALL " --max-vram 160M");
    const int64_t cold = uploads_of(pipeline, "fox", "", &report);
    const int64_t resident = report_integer(report, "memory/device/resident_weight_bytes");
    assert_true(report_integer(report, "memory/device/streamed_weight_bytes") > 0);
    assert_true(resident >= 3 * BLOCK_BYTES);
    for (int i = 0; i < 2; i++) {
        /* The other stages are smaller than the room for streaming, so all these blocks stay. */
        assert_ok(generate_file(pipeline, scratch_printf("prompt %d", i), "", CLIP, NULL));
        const gpusim_statistics seen = SIMULATOR(read_statistics)();
        assert_in_range(seen.peak_device_bytes, 1, 160 * DF_MIB);
        assert_in_range(uploaded_since_last(), 1, cold - resident * 3 / 4);
    }
    df_pipeline_close(pipeline);
}

/* At real sizes, the second clip of another prompt and size. */
static int64_t uploads_of_second_clip(const char *card, const char *prompt)
{
    const json_t *report = NULL;
    simulate_a_card(card);
    df_pipeline *pipeline = open_pipeline(COMFYUI_MODELS, SMALL " --allow-zeros");
    const int64_t first = uploads_of(pipeline, scratch_printf("%s, first", prompt), "", NULL);
    const int64_t second = uploads_of(pipeline, prompt, "-W 64 --seed 1", &report);
    assert_false(json_is_true(report_at(report, "prompt_cached")));
    print_message("%s: %.3f GB, and then %.3f GB\n", card, (double)first / 1e9,
                  (double)second / 1e9);
    df_pipeline_close(pipeline);
    return second;
}

static void resident_default_set_stays_as_far_as_it_fits(void **state)
{
    (void)state;
    write_default_set();
    assert_in_range(uploads_of_second_clip("80000000000", "fox"), 1, 4 * DF_MIB);
    assert_in_range(uploads_of_second_clip("32000000000", "wolf"), 1, 10000000000);
}

static void *make_clips(void *pipeline)
{
    const df_clip_settings clip = {sizeof clip, "fox"};
    const df_text path = df_format("%p.safetensors", pipeline);
    df_error err;
    for (int i = 0; i < 3; i++, remove(path.text))
        if (df_pipeline_generate(pipeline, &clip, &(df_sink){path.text}, NULL, NULL, &err) !=
            DF_OK) {
            print_error("%s\n", err.message);
            return NULL;
        }
    return pipeline;
}

static void resident_pipelines_share_a_card_that_holds_one(void **state)
{
    (void)state;
    simulate_a_card("740M");
    df_pipeline *pipelines[] = {open_pipeline("wide", SMALL), open_pipeline("wide", SMALL)};
    const json_t *report = NULL;
    uploads_of(pipelines[0], "fox", "", NULL);
    const int64_t warm = uploads_of(pipelines[0], "fox", "", NULL);
    uploads_of(pipelines[1], "fox", "", &report);
    assert_int_equal(report_integer(report, "memory/device/streamed_weight_bytes"), 0);
    assert_in_range(uploads_of(pipelines[0], "fox", "", NULL), warm + BLOCK_BYTES,
                    (BLOCKS - 1) * BLOCK_BYTES);

    pthread_t threads[2];
    void *results[2];
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, make_clips, pipelines[i]), 0);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], &results[i]);
    assert_true(results[0] && results[1]);
    df_pipeline_close(pipelines[0]);
    assert_non_null(make_clips(pipelines[1]));
    df_pipeline_close(pipelines[1]);
    assert_int_equal(device_bytes_in_use(), 0);
}

static void *plan_clip(void *planner)
{
    const df_clip_settings clip = {sizeof clip, "wolf", .width = 64};
    char *report = NULL;
    if (df_pipeline_generate(planner, &clip, NULL, NULL, &report, &test_error) != DF_OK)
        print_error("%s\n", test_error.message);
    return report;
}

typedef struct meanwhile {
    df_pipeline *planner;
    void *report;
    int64_t in_use, uploaded;
} meanwhile;

/* On another thread, as this one could take the card's turn again. */
static bool plan_in_first_step(void *user, const df_progress *progress)
{
    meanwhile *m = user;
    pthread_t thread;
    if (progress->step == 0 || m->in_use)
        return true;
    m->in_use = device_bytes_in_use();
    if (pthread_create(&thread, NULL, plan_clip, m->planner) == 0)
        pthread_join(thread, &m->report);
    m->uploaded = uploaded_since_last();
    return true;
}

static void resident_planners_plan_while_the_card_is_busy(void **state)
{
    (void)state;
    simulate_a_card("800M");
    df_pipeline *maker = open_pipeline("wide", SMALL);
    df_options *options = options_from(DF_TASK_PIPELINE, SMALL);
    meanwhile m = {0};
    assert_ok(df_pipeline_open_planner("wide", options, NULL, &m.planner, &test_error));
    df_options_free(options);
    char *idle = plan_clip(m.planner);
    const df_clip_settings clip = {sizeof clip, "fox"};
    remove(CLIP);
    assert_ok(df_pipeline_generate(maker, &clip, &(df_sink){CLIP},
                                   &(df_observer){&m, plan_in_first_step}, NULL, &test_error));
    require(idle && m.report, "a plan failed");
    const json_t *plans[] = {scratch_keep(json_loads(idle, 0, NULL)),
                             scratch_keep(json_loads(m.report, 0, NULL))};
    /* With what was free during the step, it would not have fitted so. */
    assert_true(report_integer(plans[0], "plan/device_bytes") >
                report_integer(plans[0], "memory/device/budget_bytes") - m.in_use);
    assert_int_equal(report_integer(plans[1], "plan/device_bytes"),
                     report_integer(plans[0], "plan/device_bytes"));
    assert_int_equal(m.uploaded, 0);
    df_report_free(idle);
    df_report_free(m.report);
    df_pipeline_close(m.planner);
    df_pipeline_close(maker);
    assert_int_equal(device_bytes_in_use(), 0);
}

static void resident_clips_leak_no_device_memory(void **state)
{
    (void)state;
    static const char *const kinds[] = {"", "-W 64", "--attention int8", "--precision int8",
                                        "--frames 22"};
    simulate_a_card("24G");
    run_ok("synth --part all --blocks 1 -o narrow");
    df_pipeline *pipeline = open_pipeline("narrow", SMALL);
    int64_t settled = 0;
    for (int i = 0; i < 50; i++) {
        assert_ok(generate_file(pipeline, scratch_printf("%0*d", 1 + i, i),
                                kinds[i % DF_COUNT(kinds)], CLIP, NULL));
        settled = i < (int)DF_COUNT(kinds) ? device_bytes_in_use() : settled;
        assert_int_equal(device_bytes_in_use(), settled);
    }
    df_pipeline_close(pipeline);
    assert_int_equal(device_bytes_in_use(), 0);
}

static void resident_batches_load_each_model_once(void **state)
{
    (void)state;
    simulate_a_card("24G");
    write_text("prompts.txt", "first of a batch\nsecond\nthird\n");
    df_options *options = options_from(DF_TASK_GENERATE, SMALL " --prompts prompts.txt --count 2");
    char *text = NULL;
    assert_ok(df_generate("wide", NULL, CLIP, options, NULL, &text, &test_error));
    const int64_t weights =
        report_integer(scratch_keep(json_loads(text, 0, NULL)), "plan/weight_bytes");
    assert_in_range(uploaded_since_last(), weights, weights + BLOCK_BYTES / 2);
    df_report_free(text);
    df_options_free(options);
}

static void resident_transformers_give_memory_back(void **state)
{
    (void)state;
    simulate_a_card("24G");
    run_ok("synth --request -W 32 -H 32 --frames 5 -o short");
    run_ok("synth --request -W 64 -H 32 --frames 5 --text-tokens 30 -o long");
    df_transformer *t = open_transformer(WIDE_DIT, "--device cuda");
    const dit_case *cases[] = {load_dit_case("short"), load_dit_case("long")};
    df_preparation *preparations[] = {prepare_case(t, cases[0]), prepare_case(t, cases[1])};
    df_dit_memory memory;
    const int64_t idle = device_bytes_in_use();
    for (int i = 0; i < 4; i++) {
        assert_ok(evaluate_case(preparations[i % 2], cases[i % 2], 0.5f, 0.5f));
        assert_int_equal(uploaded_since_last() > DF_MIB, i == 0);
    }
    assert_ok(df_dit_measure(t, &cases[1]->inputs, &memory, &test_error));
    assert_true(memory.least_bytes < memory.full_bytes - (BLOCKS - 3) * BLOCK_BYTES);
    assert_in_range(device_bytes_in_use() - idle, memory.held_bytes * 9 / 10, memory.held_bytes);

    int64_t freed = 0;
    assert_ok(df_dit_release(t, 3 * BLOCK_BYTES, &freed, &test_error));
    assert_in_range(freed, 3 * BLOCK_BYTES, 5 * BLOCK_BYTES);
    assert_ok(evaluate_case(preparations[1], cases[1], 0.5f, 0.5f));
    assert_in_range(uploaded_since_last(), 1, freed);
    assert_ok(df_dit_release(t, INT64_MAX, NULL, &test_error));
    assert_in_range(device_bytes_in_use(), 0, idle);

    assert_ok(df_dit_set_budget(t, memory.least_bytes, &test_error));
    assert_ok(evaluate_case(preparations[1], cases[1], 0.5f, 0.5f));
    assert_in_range(SIMULATOR(read_statistics)().peak_device_bytes, 1, memory.least_bytes);
    assert_ok(df_dit_set_budget(t, memory.least_bytes - 1, &test_error));
    assert_refused(evaluate_case(preparations[1], cases[1], 0.5f, 0.5f), "not enough GPU memory");
    assert_true(test_error.out_of_memory);
    df_dit_close(t);
}

static void resident_transformers_match_denoise(void **state)
{
    (void)state;
    df_transformer *t = open_transformer(DIT, "--device cuda");
    const dit_case *cases[] = {load_dit_case("fixtures/dit/tiny.request.safetensors"),
                               load_dit_case("fixtures/dit/first.request.safetensors")};
    df_preparation *preparations[] = {prepare_case(t, cases[0]), prepare_case(t, cases[1])};
    const df_adapter adapter = load_adapter(LORA, 1);
    for (int i = 0; i < 3; i++)
        require_denoise_velocity(preparations[i % 2], cases[i % 2],
                                 "--device cuda --diffusion-model " DIT, 0.9 - 0.2 * i);
    assert_ok(df_dit_set_adapters(t, &adapter, 1, NULL, &test_error));
    require_denoise_velocity(preparations[1], cases[1],
                             "--device cuda --diffusion-model " DIT " --lora " LORA, 0.6);
    df_dit_close(t);
}

static bool stop_at_decoding(void *user, const df_progress *progress)
{
    (void)user;
    return !df_starts_with(progress->stage, "decoding");
}

/* Decoding sound takes the simulator ten seconds, so only a whole run goes beyond the latents. */
static void make_on(df_pipeline *pipeline, const char *prompt, const char *words, const char *name)
{
    const bool whole = runs_whole() || !on_simulator();
    df_options *options = options_from(DF_TASK_CLIP, scratch_printf("--restart %s %s%s", words,
                                                                    whole ? "" : "--save-latents ",
                                                                    whole ? "" : name));
    const df_clip_settings clip = {sizeof clip, prompt, .options = options};
    check_status(df_pipeline_generate(pipeline, &clip, &(df_sink){whole ? name : CLIP},
                                      whole ? NULL : &(df_observer){NULL, stop_at_decoding}, NULL,
                                      &test_error),
                 whole ? DF_OK : DF_CANCELLED, NULL, __FILE__, __LINE__);
    df_options_free(options);
}

static void resident_clips_have_the_bytes_of_fresh_runs(void **state)
{
    (void)state;
    run_ok("synth --part all --blocks 2 --format int8-convrot -o real");
    df_pipeline *pipeline = open_pipeline("real", SMALL);
    make_on(pipeline, "a prompt that is longer", "--attention sage2 -W 64 --frames 22",
            "first.safetensors");
    make_on(pipeline, "fox", "--seed 3", "warm.safetensors");
    df_pipeline_close(pipeline);
    run_ok("synth --part all --blocks 2 --format int8-convrot -o real"); /* so that no encoding is
                                                                            cached */
    pipeline = open_pipeline("real", SMALL);
    make_on(pipeline, "fox", "--seed 3", "fresh.safetensors");
    df_pipeline_close(pipeline);
    assert_true(same_bytes("warm.safetensors", "fresh.safetensors"));
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(resident_clips_have_the_bytes_of_fresh_runs),
    cmocka_unit_test(resident_transformers_match_denoise),
    counting(resident_clips_upload_no_weight_again),
    only_if(runs_whole, counting(resident_default_set_stays_as_far_as_it_fits)),
    counting(resident_weights_give_way_only_as_needed),
    counting(resident_pipelines_share_a_card_that_holds_one),
    counting(resident_planners_plan_while_the_card_is_busy),
    counting(resident_clips_leak_no_device_memory),
    counting(resident_batches_load_each_model_once),
    counting(resident_transformers_give_memory_back),
};
const test_list resident_tests = {tests, DF_COUNT(tests)};
