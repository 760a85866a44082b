/* A few-step model is sampled as it was trained, without the user's having to know how. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "options/table.h"
#include "support/resident.h"
#include "support/small_models.h"
#include "support/vsa.h"

#define MODEL "fixtures/dit/comfy.safetensors"
#define DENOISE "denoise " ANEW "--precision f32 --request fixtures/dit/tiny.request.safetensors "
#define BASE DENOISE "--diffusion-model " MODEL " "
#define TURBO "minimax_h3_fl2v_turbo_4step_v0.1.safetensors"
#define TURBO_768P "minimax_h3_fl2v_turbo_8step_v1.0_768p_comfyui_bf16.safetensors"
#define DENSE_V1 "fastvideo_fasth3_4step_v1_dense_bf16.safetensors"
#define RANK 2

typedef struct schedule {
    int steps;
    double video_shift, audio_shift;
    const char *sampler;
    double grid[8]; /* zeros if it is even */
} schedule;

static const schedule usual = {20, 12, 3, "euler"};
static const schedule fasth3_v1 = {4, 12, 3, "euler", {0.999, 0.749, 0.5, 0.25}};
static const schedule fasth3_v2 = {
    8, 10, 3, "euler", {0.999, 0.874, 0.749, 0.624, 0.5, 0.375, 0.25, 0.125}};

static void require_schedule(const json_t *report, schedule s, const char *context)
{
    require(report_integer(report, "steps") == s.steps &&
                strcmp(report_text(report, "sampler"), s.sampler) == 0,
            "%s: %s steps of %s", context, report_dump(report, "steps"),
            report_text(report, "sampler"));
    for (int i = 0; i < 2 * s.steps; i++) {
        const double by = i % 2 ? s.audio_shift : s.video_shift;
        const int step = i / 2;
        const double base = s.grid[0] > 0 ? s.grid[step] : 1 - (double)step / s.steps;
        const char *path = scratch_printf("sigmas_%s/%d", i % 2 ? "audio" : "video", step);
        require(fabs(report_number(report, path) - by * base / (1 + (by - 1) * base)) < 1e-7,
                "%s: %s is %g", context, path, report_number(report, path));
    }
}

/* With a pair for each linear of `model` whose name holds either fragment, and no alpha. */
static tensor_file *adapter_for(const char *model, const char *fragment, const char *other)
{
    tensor_file *lora = tensors_new();
    uint64_t seed = 0;
    for (const tensor *t = tensors_load(model)->first; t; t = t->next) {
        if (t->shape.rank != 2 || !(strstr(t->name, fragment) || strstr(t->name, other)))
            continue;
        const char *down = scratch_replace(t->name, ".weight", ".lora_A.weight");
        const char *up = scratch_replace(t->name, ".weight", ".lora_B.weight");
        tensor_randomise(tensors_put(lora, down, DF_F32, DF_SHAPE(RANK, t->shape.dims[1])), ++seed);
        tensor *b = tensors_put(lora, up, DF_F32, DF_SHAPE(t->shape.dims[0], RANK));
        for (int64_t i = 0; i < b->count; i++)
            tensor_set(b, i, 1e-3f * (float)(i % 7 + 1));
    }
    return lora;
}

static int enter(void **state)
{
    const int failure = enter_with_models(state);
    tensors_save(adapter_for(MODEL, "fc2", "fc2"), "style.safetensors");
    copy_file("style.safetensors", TURBO);
    copy_file("style.safetensors", TURBO_768P);
    copy_file(MODEL, DENSE_V1);
    return failure;
}

static void each_named_recipe_has_its_published_schedule(void **state)
{
    (void)state;
    const struct {
        const char *name;
        schedule wanted;
    } cases[DF_RECIPE_COUNT - 1] = {
        {"auto", usual},
        {"none", usual},
        {"turbo-4", {4, 12, 3, "euler"}},
        {"turbo-8", {8, 12, 3, "euler"}},
        {"turbo-4-768p", {4, 6, 3, "euler"}},
        {"turbo-8-768p", {8, 6, 3, "euler"}},
        {"larryvrh", {6, 12, 3, "euler"}},
        {"fasth3-v1", fasth3_v1},
        {"fasth3-v2", fasth3_v2},
        {"pdmd", {2, 12, 3, "euler"}},
        {"dmad", {4, 12, 2, "renoise"}},
        {"flex", {6, 12, 3, "renoise", {1, 0.75, 0.5, 0.25, 0.1, 0.04}}},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        require_schedule(run_report(BASE "-o out --recipe %s", cases[i].name), cases[i].wanted,
                         cases[i].name);
    run_refused("needs PDD's adapter", BASE "-o out --recipe pdd");
    assert_string_equal(df_word_at(DF_RECIPE_NAMES, DF_RECIPE_COUNT).text, "");
}

static void an_adapter_s_name_gives_its_schedule_and_alpha(void **state)
{
    (void)state;
    const struct {
        const char *name;
        schedule wanted;
        double alpha;
    } cases[] = {
        {TURBO, {4, 12, 3, "euler"}, 8},
        {TURBO_768P, {8, 6, 3, "euler"}, 8},
        {"minimax_h3_fl2v_turbo_4step_v1.1_768p_bf16.safetensors", {4, 6, 3, "euler"}, 128},
        {"MiniMax-H3-FL2V-Turbo-6step-v2.0(1).safetensors", {6, 12, 3, "euler"}, 8},
        {"minimax_h3_fl2v_turbo_4step_v0.1_avg_rank_21.safetensors", {4, 12, 3, "euler"}, RANK},
        {"minimax_h3_turbo_v4_step600_pruned_comfyui.safetensors", {6, 12, 3, "euler"}, RANK},
        {"minimax_h3_fl2v_lightx2v_turbo_4step_v0.1_comfy.safetensors", {4, 12, 3, "euler"}, RANK},
        {"minimax_h3_fl2va_fasth3_preview_v0.2_lora.safetensors", fasth3_v1, RANK},
        {"turbo_racing_cars.safetensors", usual, RANK},
        {"anime_for_fasth3_v1.safetensors", usual, RANK},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        copy_file("style.safetensors", cases[i].name);
        const json_t *report = run_report(BASE "-o out --lora %s", cases[i].name);
        require_schedule(report, cases[i].wanted, cases[i].name);
        assert_true(report_number(report, "loras/0/most_scale") == cases[i].alpha / RANK);
    }
    const outcome said = run_ok(BASE "-o out --lora style.safetensors --lora " TURBO);
    assert_holds(said.err, "recipe: LightX2V Turbo, by the name of " TURBO
                           ": 4 steps of euler, shifts 12 and 3\n");
    copy_file("style.safetensors", "plain");
    run_ok(BASE "-o spelled --lora style.safetensors --lora plain --lora-alpha 8 --steps 4");
    assert_true(same_bytes("out", "spelled"));
    run_ok(BASE "-o named --lora plain --lora style.safetensors --recipe turbo-4");
    require_close_latents("named", "spelled", 1e-5, "the first adapter takes a named alpha");

    copy_file("plain", "newcomer_4step");
    assert_holds(run_ok(BASE "-o out -q --lora newcomer_4step").err, "is made for 4 steps");
    assert_string_equal(run_ok(BASE "-o out -q --lora newcomer_4step --steps 4").err, "");

    assert_int_equal(symlink(TURBO, "link"), 0);
    assert_int_equal(report_integer(run_report(BASE "-o out --lora link"), "steps"), 4);
    rewrite("plain", "minimax_h3_fl2v_turbo_4step_v9.9.safetensors", EDITS(METADATA("alpha", "3")));
    const json_t *own =
        run_report(BASE "-o out --lora minimax_h3_fl2v_turbo_4step_v9.9.safetensors");
    assert_true(report_number(own, "loras/0/most_scale") == 3.0 / RANK);
}

static void metadata_or_tensors_tell_an_adapter_of_any_name(void **state)
{
    (void)state;
    rewrite("style.safetensors", "a", EDITS(METADATA("finetuned_model", "FastVideo/FASTH3-Dense")));
    require_schedule(run_report(BASE "-o out --lora a"), fasth3_v1, "FastH3's metadata");
    rewrite("a", "b", EDITS(METADATA("finetuned_model", "someone/fasth3-style")));
    require_schedule(run_report(BASE "-o out --lora b"), usual, "another's metadata");
    rewrite("b", "stated", EDITS(METADATA("base_schedule", "1.0,0.7,0.4,0.15,0.0")));
    require_schedule(run_report(BASE "-o out --lora stated"),
                     (schedule){4, 12, 3, "euler", {1, 0.7, 0.4, 0.15}}, "base_schedule");
    rewrite("b", "rising", EDITS(METADATA("base_schedule", "0.2,0.7")));
    run_refused("base_schedule", BASE "-o out --lora rising");
    tensors_save(adapter_for(MODEL, "blocks.", "adaln_proj"), "c");
    require_schedule(run_report(BASE "-o out --lora c"), (schedule){6, 12, 3, "euler"}, "larryvrh");
    tensors_save(adapter_for(MODEL, "blocks.", "blocks."), "d");
    require_schedule(run_report(BASE "-o out --lora d"), usual, "fewer pairs");
}

static void what_the_user_says_wins(void **state)
{
    (void)state;
    const struct {
        const char *options;
        schedule wanted;
    } cases[] = {
        {"--steps 4", fasth3_v1},
        {"--steps 5", {5, 12, 3, "euler"}},
        {"--shift-video 5 --shift-audio 2", {4, 5, 2, "euler", {0.999, 0.749, 0.5, 0.25}}},
        {"--sampler renoise", {4, 12, 3, "renoise", {0.999, 0.749, 0.5, 0.25}}},
        {"--sigmas 1,0.8,0", {2, 12, 3, "euler", {1, 0.25}}},
        {"--recipe none", usual},
        {"--recipe pdmd", {2, 12, 3, "euler"}},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        require_schedule(
            run_report(DENOISE "-o out --diffusion-model " DENSE_V1 " %s", cases[i].options),
            cases[i].wanted, cases[i].options);
    assert_holds(run_ok(BASE "-o out --lora " TURBO_768P " --steps 2 --shift-video 12").err,
                 "in place of its own: --steps, --shift-video\n");
    const json_t *report = run_report(BASE "-o out --lora " TURBO " --lora-alpha 1");
    assert_true(report_number(report, "loras/0/most_scale") == 1.0 / RANK);
    report = run_report(BASE "-o out --lora " TURBO " --recipe none --steps 1");
    assert_true(report_number(report, "loras/0/most_scale") == 1);
    require_schedule(run_report(BASE "-o out --lora " TURBO ":0"), usual, "strength 0");
}

static void a_checkpoint_is_told_by_its_own_name_or_metadata(void **state)
{
    (void)state;
    static const char *const folders[] = {
        "fasth3_v1", "hub", "hub/models--FastVideo--FastH3-4-step-Preview-v1",
        "hub/models--FastVideo--FastH3-4-step-Preview-v1/snapshots",
        "hub/models--FastVideo--FastH3-4-step-Preview-v1/snapshots/0a1b"};
    for (size_t i = 0; i < DF_COUNT(folders); i++)
        make_folder(folders[i]);
    const char *cached = scratch_printf("%s/transformer", folders[4]);
    copy_folder("fixtures/dit/diffusers", cached);
    require_schedule(run_report(DENOISE "-o out --diffusion-model %s", cached), fasth3_v1, cached);
    copy_file(MODEL, "fasth3_v1/minimax_h3_fl2va_bf16.safetensors");
    require_schedule(
        run_report(DENOISE "-o out --diffusion-model fasth3_v1/minimax_h3_fl2va_bf16.safetensors"),
        usual, "a folder that merely holds it");
    rewrite(MODEL, "m", EDITS(METADATA("source", "FastVideo/FastVideo-FastH3-4-step-Preview-v1")));
    require_schedule(run_report(DENOISE "-o out --diffusion-model m"), fasth3_v1, "source");
    run_ok("convert " DENSE_V1 " --format bf16 -o converted");
    require_schedule(run_report(DENOISE "-o out --diffusion-model converted"), fasth3_v1,
                     "convert");
}

static void fastvideo_s_manifest_is_followed_or_refused(void **state)
{
    (void)state;
    static const char *const refused[][2] = {
        {"{\"dmd_denoising_steps\": [500, 900]}", "dmd_denoising_steps"},
        {"{\"dmd_denoising_steps\": [999], \"video_scheduler_shift\": \"ten\"}", "video_scheduler"},
        {"{\"dmd_denoising_steps\": [999], \"guidance_scale\": 4}", "guidance_scale"},
        {"{\"dmd_denoising_steps\": [999], \"vsa_sparsity\": 0.9, \"vsa_tile_size\": 128}",
         "vsa_tile_size"},
        {"{\"dmd_denoising_steps\": [999], \"attention_backend\": \"VIDEO_SPARSE_ATTN_H3\"}",
         "to_gate_compress"},
        {"{\"model_id\": \"FastVideo/FastH3-Omni-8-Step-V1\"}", "OmniRef"},
        {"{\"dmd_denoising_steps\": [999", "fastvideo_inference.json"},
        {"{}", "--recipe"},
    };
    const schedule stated = {3, 7, 2, "euler", {0.999, 0.6, 0.2}};
    make_folder("download");
    copy_folder("fixtures/dit/diffusers", "download/transformer");
    write_text("download/fastvideo_inference.json",
               "\xef\xbb\xbf{\"dmd_denoising_steps\": [999, 600, 200], \"vsa_sparsity\": 0.0,\r\n"
               "\"video_scheduler_shift\": 7, \"audio_scheduler_shift\": 2.0}");
    require_schedule(run_report(DENOISE "-o out --diffusion-model download/transformer/"), stated,
                     "the manifest");
    run_ok("convert download/transformer --format bf16 -o download/single");
    require_schedule(run_report(DENOISE "-o out --diffusion-model download/single"), stated,
                     "convert");
    copy_file(MODEL, "download/base");
    require_schedule(run_report(DENOISE "-o out --diffusion-model download/base"), usual, "beside");
    for (size_t i = 0; i < DF_COUNT(refused); i++) {
        write_text("download/fastvideo_inference.json", refused[i][0]);
        run_refused(refused[i][1], DENOISE "-o out --diffusion-model download/transformer");
    }
}

static void doubt_is_refused_until_the_user_settles_it(void **state)
{
    (void)state;
    static const char *const names[][2] = {
        {"fasth3_bf16.safetensors", "nothing tells which FastH3"},
        {"FastH3-V2-4step.safetensors", "nothing tells which FastH3"},
        {"fastvideo_fasth3_8step_v2_pruned.safetensors", "lacks the gates"},
        {"fasth3_vsa_4-steps.safetensors", "lacks the gates"},
        {"fastvideo_fasth3_trim_8step.safetensors", "FastH3 Trim, which is not supported"},
    };
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        copy_file(MODEL, names[i][0]);
        run_refused(names[i][1], DENOISE "-o out --diffusion-model %s", names[i][0]);
    }
    require_schedule(
        run_report(DENOISE "-o out --diffusion-model fasth3_bf16.safetensors --recipe fasth3-v2"),
        fasth3_v2, "named");
    run_ok(DENOISE "-o out --diffusion-model fasth3_bf16.safetensors --sigmas 1,0");
    run_ok("convert fasth3_bf16.safetensors --format bf16 -o nameless");
    run_refused("nothing tells which FastH3", DENOISE "-o out --diffusion-model nameless");
    run_refused("different schedules", BASE "-o out --lora " TURBO " --lora " TURBO_768P);
    run_refused("different schedules",
                DENOISE "-o out --diffusion-model " DENSE_V1 " --lora " TURBO);
    run_ok(BASE "-o out --lora " TURBO ":0.5 --lora " TURBO_768P ":0.5 --recipe turbo-8");
}

#define GATED_V2 "fastvideo_fasth3_8step_v2_pruned_int8_convrot.safetensors"

static void a_model_with_gates_runs_vsa_at_its_own_sparsity(void **state)
{
    (void)state;
    static const struct {
        const char *options, *attention;
        double sparsity;
    } runs[] = {
        {GATED_V2, "vsa", 0.8},
        {GATED_V2 " --attention vsa-int8", "vsa-int8", 0.8},
        {GATED_V2 " --vsa-sparsity 0.5", "vsa", 0.5},
        {GATED_V2 " --recipe pdmd", "vsa", 0.8},
        {GATED_V2 " --recipe none --steps 1", "vsa", 0.9},
        {"gated --recipe fasth3-v1", "vsa", 0.9},
        {"gated --steps 1 --vsa-sparsity 0.7", "vsa", 0.7},
    };
    static const char *const refused[][2] = {
        {"gated", "nothing tells which FastH3"},
        {"gated --steps 1", "at which sparsity"},
        {"gated --lora " TURBO, "at which sparsity"},
        {GATED_V2 " --attention exact", "would leave out its gates"},
        {GATED_V2 " --attention sol-int8", "would leave out its gates"},
    };
    write_gated(MODEL, "gated");
    copy_file("gated", GATED_V2);
    for (size_t i = 0; i < DF_COUNT(runs); i++) {
        const json_t *report = run_report(DENOISE "-o out --diffusion-model %s", runs[i].options);
        assert_string_equal(report_text(report, "environment/options/attention"),
                            runs[i].attention);
        assert_true(report_number(report, "environment/options/vsa_sparsity") == runs[i].sparsity);
    }
    for (size_t i = 0; i < DF_COUNT(refused); i++)
        run_refused(refused[i][1], DENOISE "-o out --diffusion-model %s", refused[i][0]);
    assert_holds(run_ok(DENOISE "-o out --diffusion-model " GATED_V2).err,
                 "8 steps of euler, shifts 10 and 3, VSA at sparsity 0.8\n");
    run_ok(DENOISE "-o out --diffusion-model gated --recipe none --attention exact --steps 1");
    run_ok(BASE "-o dense --steps 1");
    assert_true(same_bytes("out", "dense"));

    const dit_case *c = load_dit_case("fixtures/dit/t2va.request.safetensors");
    df_transformer *transformer = open_transformer(GATED_V2, "--precision f32");
    require_denoise_velocity(prepare_case(transformer, c), c,
                             "--precision f32 --diffusion-model gated --recipe none "
                             "--attention vsa --vsa-sparsity 0.8",
                             0.7);
    df_dit_close(transformer);
}

static void a_clip_of_another_kind_gets_a_warning(void **state)
{
    (void)state;
    const char *keyframe = "-o out -q --request fixtures/dit/first.request.safetensors";
    assert_holds(run_ok("denoise " ANEW "--diffusion-model " DENSE_V1 " %s", keyframe).err,
                 "from a prompt alone, but this clip has keyframes");
    assert_string_equal(
        run_ok("denoise " ANEW "--diffusion-model " MODEL " --lora " TURBO " %s", keyframe).err,
        "");
    copy_file(TURBO, "minimax_h3_ref2v_turbo_4step_v0.1.safetensors");
    assert_holds(run_ok(BASE "-o out -q --lora minimax_h3_ref2v_turbo_4step_v0.1.safetensors").err,
                 "from references, but this clip has a prompt alone");
}

#define CLIP "generate -d models -W 64 -H 32 --frames 5 -p fox "
#define SMALL_TURBO "minimax_h3_ref2v_turbo_2step_v0.1_768p.safetensors"

static void every_way_to_make_a_clip_follows_the_recipe(void **state)
{
    (void)state;
    const json_t *report = NULL;
    make_folder("models/loras");
    tensors_save(adapter_for(SMALL_DIT, "fc2", "fc2"), "models/loras/" SMALL_TURBO);
    copy_file("models/loras/" SMALL_TURBO, "models/loras/plain.safetensors");
    run_ok(CLIP "--ref-image wide.png --lora plain.safetensors --lora-alpha 8 --steps 2 "
                "--shift-video 6 --ref-size match -o spelled.safetensors");
    assert_holds(run_ok(CLIP "--ref-image wide.png --lora " SMALL_TURBO
                             " -o one.safetensors --json one.json")
                     .err,
                 "2 steps of euler, shifts 6 and 3, --ref-size match\n");
    run_ok(CLIP "--ref-image wide.png --lora " SMALL_TURBO " --count 2 -o batch.safetensors");
    run_ok("generate -d models --from one.json -o again.safetensors");
    df_pipeline *pipeline = open_pipeline("models", "-W 64 -H 32 --frames 5 --lora " SMALL_TURBO);
    assert_ok(
        generate_file(pipeline, "fox", "--ref-image wide.png --steps 1", "a.safetensors", &report));
    require_schedule(report, (schedule){1, 6, 3, "euler"}, "a clip's own steps");
    assert_ok(generate_file(pipeline, "fox", "--ref-image wide.png", "kept.safetensors", NULL));
    df_pipeline_close(pipeline);
    static const char *const clips[] = {"one", "batch-001", "again", "kept"};
    for (size_t i = 0; i < DF_COUNT(clips); i++)
        assert_true(file_error(scratch_printf("%s.safetensors", clips[i]), "spelled.safetensors",
                               "waveform") == 0);
    require_schedule(
        run_report("generate -d models --from one.json --recipe dmad -o b.safetensors"),
        (schedule){4, 12, 2, "renoise"}, "--from with another recipe");

    /* As the record of a clip with no recipe, which would take too long to make. */
    write_text("full.json", scratch_replace(read_file("one.json").data, "ref_size", "unread"));
    assert_holds(run_ok("generate -d models --from full.json -W 64 --dry-run").err,
                 "--ref-size full");
}

static void from_works_the_recipe_out_anew_for_other_files(void **state)
{
    (void)state;
    static const char *const names[] = {"style.safetensors", "fasth3_v1.safetensors", SMALL_TURBO};
    const struct {
        const char *options;
        schedule wanted;
        double scale;
    } cases[] = {
        {"base.json --lora " SMALL_TURBO, {2, 6, 2, "euler"}, 8.0 / RANK},
        {"fast.json --lora style.safetensors", usual, 1},
        {"fast.json --shift-video 5", {4, 5, 3, "euler", {0.999, 0.749, 0.5, 0.25}}, 1},
        {"named.json --lora style.safetensors:0.5", {4, 12, 3, "euler"}, 4.0 / RANK},
    };
    make_folder("again");
    assert_int_equal(chdir("again"), 0);
    assert_int_equal(symlink("../models", "models"), 0);
    for (size_t i = 0; i < DF_COUNT(names); i++)
        tensors_save(adapter_for(SMALL_DIT, "fc2", "fc2"), names[i]);
    run_ok(CLIP "--shift-audio 2 -o base.safetensors --json base.json");
    run_ok(CLIP "--lora fasth3_v1.safetensors -o fast.safetensors --json fast.json");
    run_ok(CLIP "--lora style.safetensors --recipe turbo-4 -o named.safetensors --json named.json");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const json_t *report =
            run_report("generate " ANEW "-d models -o out.safetensors --from %s", cases[i].options);
        require_schedule(report, cases[i].wanted, cases[i].options);
        assert_true(report_number(report, "loras/0/most_scale") == cases[i].scale);
    }
    assert_lacks(run_ok("generate -d models --from fast.json --dry-run").err, "in place of");
    assert_int_equal(chdir(".."), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_named_recipe_has_its_published_schedule),
        cmocka_unit_test(an_adapter_s_name_gives_its_schedule_and_alpha),
        cmocka_unit_test(metadata_or_tensors_tell_an_adapter_of_any_name),
        cmocka_unit_test(what_the_user_says_wins),
        cmocka_unit_test(a_checkpoint_is_told_by_its_own_name_or_metadata),
        cmocka_unit_test(fastvideo_s_manifest_is_followed_or_refused),
        cmocka_unit_test(doubt_is_refused_until_the_user_settles_it),
        cmocka_unit_test(a_model_with_gates_runs_vsa_at_its_own_sparsity),
        cmocka_unit_test(a_clip_of_another_kind_gets_a_warning),
        cmocka_unit_test(every_way_to_make_a_clip_follows_the_recipe),
        cmocka_unit_test(from_works_the_recipe_out_anew_for_other_files),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
