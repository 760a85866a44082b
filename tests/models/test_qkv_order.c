/* Both orders of qkv_proj's rows have the same names and shapes; the wrong one gives noise. */
#include <string.h>

#include "support/program.h"
#include "support/tensors.h"

#define PLANAR "fixtures/dit/comfy.safetensors"
#define INTERLEAVED "fixtures/dit/official"
#define EXPECTED "fixtures/dit/tiny.expected.safetensors"
#define DENOISE                                                                                    \
    "denoise --overwrite --precision f32 --request fixtures/dit/tiny.request.safetensors --steps " \
    "4 "

static void the_first_rule_that_applies_decides(void **state)
{
    (void)state;
    const edit slabs = METADATA("qkv_layout", "global-qkv-slabs");
    const edit per_head = METADATA("qkv_layout", "per-head-interleaved");
    const edit unknown = METADATA("qkv_layout", "other"), repo = METADATA("repo_id", "a/b");
    const struct {
        const char *options, *order, *reason;
        edit edits[MAX_EDITS];
    } cases[] = {
        {"--qkv-layout interleaved", "interleaved", "--qkv-layout", {slabs}},
        {"--qkv-layout planar", "planar", "--qkv-layout", {per_head, repo}},
        {"--qkv-layout planar", "planar", "--qkv-layout", {unknown}},
        {"", "interleaved", "qkv_layout", {per_head}},
        {"", "planar", "qkv_layout", {slabs, repo}},
        {"", "interleaved", "repo_id", {repo}},
        {"", "interleaved", "partition", {METADATA("partition", "FL2VA")}},
        {"", "planar", "Wan2GP", {repo, METADATA("quantization_format", "int8_convrot")}},
        {"--qkv-layout auto", "planar", "default"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const char *order = cases[i].order;
        rewrite(strcmp(order, "planar") == 0 ? PLANAR : INTERLEAVED, "m", cases[i].edits);
        const json_t *report = run_report("inspect m %s", cases[i].options);
        assert_string_equal(report_text(report, "model/qkv_order"), order);
        assert_holds(report_text(report, "model/qkv_order_from"), cases[i].reason);
        const outcome result = run_ok(DENOISE "--diffusion-model m -o out %s", cases[i].options);
        assert_holds(result.err, scratch_printf("QKV %s (", order));
        require_close_latents("out", EXPECTED, 2e-5, cases[i].reason);
    }
    rewrite(PLANAR, "m", EDITS(unknown));
    run_refused("unknown qkv_layout other; pass --qkv-layout", "inspect m");
}

static void the_override_beats_an_index_but_not_separate_layers(void **state)
{
    (void)state;
    run_ok(DENOISE "--diffusion-model " INTERLEAVED " -o out --qkv-layout planar");
    assert_true(file_error("out", EXPECTED, "video") > 0.05);
    run_refused("--qkv-layout does not apply",
                DENOISE "--diffusion-model fixtures/dit/diffusers -o out --qkv-layout planar");
}

/* Reorders whatever a qkv_proj has for each row. NVFP4's tiles of scales are a head high. */
static void interleave(tensor_file *model, int64_t heads)
{
    for (tensor *t = model->first; t; t = t->next) {
        if (!strstr(t->name, ".qkv_proj.") || t->shape.rank != 2)
            continue;
        const int64_t bytes = t->count * df_dtype_size(t->dtype), group = bytes / (3 * heads);
        char *moved = scratch_new(char, bytes);
        for (int64_t g = 0; g < 3 * heads; g++)
            memcpy(moved + (g % heads * 3 + g / heads) * group, (char *)t->data + g * group,
                   (size_t)group);
        t->data = moved;
    }
    json_object_set_new(model->metadata, "qkv_layout", json_string("per-head-interleaved"));
}

static void scales_move_with_their_rows(void **state)
{
    (void)state;
    static const char *const formats[] = {"int8-convrot", "nvfp4"};
    static const char *const precisions[] = {"f32", "native"};
    for (size_t f = 0; f < DF_COUNT(formats); f++) {
        run_ok("synth -o planar --format %s --blocks 1", formats[f]);
        tensor_file *model = tensors_load("planar");
        interleave(model, 4);
        tensors_save(model, "interleaved");
        for (size_t p = 0; p < DF_COUNT(precisions); p++) {
            run_ok(DENOISE "--diffusion-model planar -o a --precision %s", precisions[p]);
            run_ok(DENOISE "--diffusion-model interleaved -o b --precision %s", precisions[p]);
            require(same_bytes("a", "b"), "%s differs in %s", formats[f], precisions[p]);
        }
    }
}

static const char *warnings(const char *options)
{
    return run_ok(DENOISE "--diffusion-model m -o out -q %s", options).err;
}

enum { HEADS = 7 };

/* Trained q, k and v rows differ in size, which shows their order. `looks` has a letter for each
 * block and then for the refiner's: p for planar, i for interleaved, and - for rows of one size. */
static tensor_file *model_that_looks(const char *looks)
{
    const int blocks = (int)strlen(looks) - 1;
    remove("m");
    run_ok("synth -o m --blocks %d --heads %d", blocks, HEADS);
    tensor_file *model = tensors_load("m");
    json_object_clear(model->metadata);
    for (int b = 0; b <= blocks; b++) {
        tensor *qkv =
            tensors_get(model, scratch_printf("%sblocks.%d.attn.qkv_proj.weight",
                                              b < blocks ? "" : "token_refiner.", b % blocks));
        const float *values = tensor_floats(qkv);
        for (int64_t i = 0; i < qkv->count; i++) {
            const int64_t group = i / (qkv->count / 3 / HEADS), head = group % HEADS;
            const int64_t part = looks[b] == 'p' ? group / HEADS : looks[b] == 'i' ? group % 3 : 0;
            tensor_set(qkv, i, values[i] * (1 + 0.25f * (float)part + (head ? 0 : 0.02f)));
        }
    }
    return model;
}

static void blocks_that_agree_overturn_a_guess_and_others_leave_doubt(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"----", "planar"}, {"p---", "planar"}, {"iiii", "interleaved"}, {"ii--", "interleaved"},
        {"i---", NULL},     {"pi--", NULL},     {"iiip", NULL},          {"---i", NULL},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        tensors_save(model_that_looks(cases[i][0]), "m");
        if (!cases[i][1]) {
            run_refused("--qkv-layout interleaved or planar", DENOISE "--diffusion-model m -o out");
            assert_holds(run_ok("inspect m").err, "--qkv-layout interleaved or planar");
            continue;
        }
        const outcome result = run_ok(DENOISE "--diffusion-model m -o guessed");
        assert_holds(result.err, cases[i][0][0] == 'i' ? "(by its values)" : "(the default");
        assert_string_equal(report_text(run_report("inspect m"), "model/qkv_order"), cases[i][1]);
        run_ok(DENOISE "--diffusion-model m -o stated --qkv-layout %s", cases[i][1]);
        assert_true(same_bytes("guessed", "stated"));
    }
}

static void nf4_is_planar_only_if_it_is_pruned(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"pruned", "planar"}, {"full", "interleaved"}};
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        run_ok("synth -o nf4-%s --format nf4 --blocks 1 --adaln %s", cases[i][0], cases[i][0]);
        rewrite(scratch_printf("nf4-%s", cases[i][0]), "m", EDITS(METADATA("qkv_layout", NULL)));
        assert_string_equal(report_text(run_report("inspect m"), "model/qkv_order"), cases[i][1]);
    }
}

static void a_guess_that_the_values_contradict_is_refused(void **state)
{
    (void)state;
    tensor_file *model = model_that_looks("p-");
    tensors_save(model, "m");
    assert_string_equal(warnings(""), "");
    assert_holds(warnings("--qkv-layout interleaved"), "pass --qkv-layout planar");

    interleave(model, HEADS);
    json_object_clear(model->metadata);
    tensors_save(model, "m");
    assert_string_equal(warnings("--qkv-layout interleaved"), "");
    assert_holds(warnings("--qkv-layout planar"),
                 "read as planar, but its values look interleaved");
    static const char *const commands[] = {
        DENOISE "--diffusion-model m -o refused",
        DENOISE "--diffusion-model m -o refused --qkv-layout auto",
        "convert m --format bf16 -o refused",
        "profile block --diffusion-model m -W 32 -H 32 --frames 5",
        "generate -d tiny --diffusion-model m -p fox -o refused.mp4 --dry-run",
    };
    run_ok("synth --part all -o tiny");
    for (size_t i = 0; i < DF_COUNT(commands); i++)
        run_refused("gives noise; pass --qkv-layout interleaved or planar", "%s", commands[i]);

    json_object_set_new(model->metadata, "qkv_layout", json_string("global-qkv-slabs"));
    tensors_save(model, "m");
    assert_holds(warnings(""), "read as planar, but its values look interleaved");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_rule_that_applies_decides),
        cmocka_unit_test(the_override_beats_an_index_but_not_separate_layers),
        cmocka_unit_test(scales_move_with_their_rows),
        cmocka_unit_test(blocks_that_agree_overturn_a_guess_and_others_leave_doubt),
        cmocka_unit_test(nf4_is_planar_only_if_it_is_pruned),
        cmocka_unit_test(a_guess_that_the_values_contradict_is_refused),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
