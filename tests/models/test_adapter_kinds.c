/* DoRA, LoKr, diffs, replaced tensors, gates and PDD's heads, against weights merged here. */
#include <string.h>

#include "base/random.h"
#include "support/adapters.h"
#include "support/masks.h"
#include "support/resident.h"
#include "support/small_models.h"
#include "support/weights.h"

#define FC2 "blocks.1.mlp.fc2"
#define GATE "attn.to_gate_compress"
#define ALLOW " --lora-allow-unused"

/* Saves the adapter as `lora`, and leaves its result in `want`. */
static void start_with(const char *plain, const char *base, adapter_kind kind, float strength)
{
    tensor_file *model = tensors_load(plain);
    const tensor_file *adapter = random_adapter(model, kind, "*", kind);
    tensors_save(adapter, "lora");
    merge_adapter(model, adapter, strength, 0.5f);
    run_merged(model, base);
}

static void each_kind_on_every_layer_equals_merged_weights(void **state)
{
    (void)state;
    for (adapter_kind kind = 0; kind < KIND_COUNT; kind++) {
        start_with(FULL, FULL, kind, 0.75f);
        require_merged(FULL, "--lora lora:0.75");
        require_merged("fixtures/dit/official",
                       "--lora lora:0.75 --fusion off --mlp-chunk 7 --query-chunk 16");
        require_merged("fixtures/dit/diffusers", "--lora lora:0.75 --mlp-chunk 5");
    }
}

static void each_kind_keeps_its_own_order_of_rows(void **state)
{
    (void)state;
    rewrite("fixtures/dit/official", "interleaved",
            EDITS(METADATA("qkv_layout", "per-head-interleaved")));
    for (adapter_kind kind = 0; kind < KIND_COUNT; kind++) {
        start_with("fixtures/dit/diffusers", FULL, kind, 1);
        require_merged(FULL, "--lora lora --mlp-chunk 7");
        start_with("interleaved", FULL, kind, 1);
        require_merged(FULL, "--lora lora --lora-qkv-layout interleaved --mlp-chunk 7");
    }
}

static void each_kind_runs_on_quantised_weights(void **state)
{
    (void)state;
    static const char *const models[] = {INT8, "fixtures/dit/quantised/pruned_nvfp4.safetensors",
                                         "fixtures/dit/quantised/pruned_q8_0.gguf"};
    static const adapter_kind kinds[] = {KIND_DORA, KIND_LOW_LOKR, KIND_DIFFS};
    for (size_t i = 0; i < DF_COUNT(models) * DF_COUNT(kinds); i++) {
        const char *model = models[i / DF_COUNT(kinds)];
        write_decoded(model, "decoded", "*");
        start_with("decoded", model, kinds[i % DF_COUNT(kinds)], 1);
        require_merged(model, "--lora lora");
        run_ok(DENOISE "%s -o got --lora lora --precision int8", model);
        require_close_latents("got", "want", 0.015, model);
    }
}

static void kinds_stack_alone_and_on_ranks(void **state)
{
    (void)state;
    tensor_file *merged = tensors_load(PRUNED);
    const char *options = stack_adapters(merged);
    run_merged(merged, PRUNED);
    require_merged(PRUNED, options);
    run_refused("another DoRA", DENOISE PRUNED " -o out --lora 0 --lora 0");
    run_refused("no room", DENOISE PRUNED " -o out %s --lora 3", options);
    use_ranks(2);
    require_merged(PRUNED, scratch_printf("%s --mlp-chunk 7", options));
}

static void a_transformer_takes_each_kind_from_memory(void **state)
{
    (void)state;
    const dit_case *c = load_dit_case("fixtures/dit/tiny.request.safetensors");
    tensor_file *merged = tensors_load(PRUNED);
    df_adapter adapters[5];
    stack_adapters(merged);
    tensors_save(merged, "merged");
    for (size_t i = 0; i < DF_COUNT(adapters); i++)
        adapters[i] = load_adapter(scratch_printf("%zu", i), 0.5);
    df_transformer *t = open_transformer(PRUNED, "--precision f32");
    assert_ok(df_dit_set_adapters(t, adapters, DF_COUNT(adapters), NULL, &test_error));
    require_denoise_velocity(prepare_case(t, c), c, "--precision f32 --diffusion-model merged",
                             0.5);
    df_dit_close(t);
}

static void copy_tensor(tensor_file *to, const char *name, const tensor *t)
{
    memcpy(tensors_put(to, name, t->dtype, t->shape)->data, t->data,
           (size_t)(t->count * df_dtype_size(t->dtype)));
}

/* As mmh3's: pairs, and under the checkpoint's names a new table, new AdaLN layers and others, one
 * of them quantised. It is saved as `patch`. */
static void write_patch(tensor_file *merged)
{
    tensor_file *patch = random_adapter(merged, KIND_PAIRS, "*fc1*", 1);
    const tensor_file *pairs = random_adapter(merged, KIND_PAIRS, "*fc1*", 1);
    merge_adapter(merged, random_adapter(merged, KIND_DIFFS, "*adaln*", 2), 1, 1);
    merge_adapter(merged, random_adapter(merged, KIND_DIFFS, "*patch_proj*", 3), 1, 1);
    merge_adapter(merged, random_adapter(merged, KIND_DIFFS, "*norm1*", 4), 1, 1);
    tensor *table = tensors_get(merged, "adaln_t_table");
    const float *values = tensor_floats(table);
    for (int64_t i = 0; i < table->count; i++)
        tensor_set(table, i, values[i ^ 1]);
    for (const tensor *t = merged->first; t; t = t->next)
        if (strstr(t->name, "adaln") || strstr(t->name, "patch_proj") || strstr(t->name, "norm1"))
            copy_tensor(patch, scratch_printf("diffusion_model.%s", t->name), t);
    for (const tensor *t = tensors_load(INT8)->first; t; t = t->next)
        if (df_starts_with(t->name, FC2)) {
            copy_tensor(patch, scratch_replace(t->name, FC2, "blocks.0.mlp.fc2"), t);
            copy_tensor(merged, scratch_replace(t->name, FC2, "blocks.0.mlp.fc2"), t);
        }
    merge_adapter(merged, pairs, 1, 0.5f);
    tensors_save(patch, "patch");
}

static void a_patch_replaces_the_checkpoint_s_tensors(void **state)
{
    (void)state;
    tensor_file *merged = tensors_load(PRUNED);
    write_patch(merged);
    run_merged(merged, PRUNED);
    require_merged(PRUNED, "--lora patch");
    run_ok(DENOISE PRUNED " -o got --lora patch:0");
    require_close_latents("got", "base", 1e-6, "strength 0");

    tensors_save(random_adapter(merged, KIND_PAIRS, "*adaln*", 1), "adaln");
    tensors_save(random_adapter(merged, KIND_DIFFS, "*norm1*", 1), "norms");
    rewrite("patch", "no_table", EDITS(DROP("*adaln*")));
    rewrite("no_table", "piece", EDITS(DROP("*fc[12]*"), DROP("*patch_proj*")));
    const char *const cases[][2] = {
        {"the strength must be 1", PRUNED " --lora patch:0.5"},
        {"an earlier adapter sets it too", PRUNED " --lora no_table --lora no_table"},
        {"would undo an earlier adapter's", PRUNED " --lora norms --lora patch"},
        {"under another adapter's AdaLN", PRUNED " --lora adaln --lora patch"},
        {"adaln_t_table of an earlier adapter", PRUNED " --lora patch --lora adaln"},
        {"as a checkpoint does", PRUNED " --lora piece"},
        {"is for a pruned model", FULL " --lora patch" ALLOW},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][0], DENOISE "%s -o out", cases[i][1]);
}

/* In FastVideo's format, with or without gates. */
static tensor_file *fasth3_adapter(bool gated)
{
    const tensor_file *model = tensors_load(FULL);
    tensor_file *adapter = random_adapter(model, KIND_DIFFS, "*norm1*", 1);
    const df_shape qkv = tensors_get(model, "blocks.0.attn.qkv_proj.weight")->shape;
    for (int b = 0; b < 2 && gated; b++)
        tensor_randomise(tensors_put(adapter,
                                     scratch_printf("transformer_blocks.%d." GATE ".set_weight", b),
                                     DF_BF16, DF_SHAPE(qkv.dims[0] / 3, qkv.dims[1])),
                         (uint64_t)b);
    json_object_set_new(adapter->metadata, "format", json_string("fastvideo-lora-v2"));
    json_object_set_new(adapter->metadata, "finetuned_model", json_string("FastVideo/FastH3-v1"));
    json_object_set_new(adapter->metadata, "set_weight_tensors", json_string(gated ? "2" : "0"));
    return adapter;
}

static void gates_fill_every_block_or_are_refused(void **state)
{
    (void)state;
    tensor_file *adapter = fasth3_adapter(true), *merged = tensors_load(FULL);
    tensors_save(adapter, "gates");
    merge_adapter(merged, adapter, 1, 1);
    for (tensor *t = adapter->first; t; t = t->next)
        if (strstr(t->name, GATE)) {
            t->name = scratch_replace(scratch_replace(t->name, "transformer_", ""), "set_", "");
            copy_tensor(merged, t->name, t);
        }
    tensors_save(adapter, "plain_names");
    tensors_save(merged, "merged");
    run_ok(DENOISE "merged -o want --recipe fasth3-v1");
    assert_holds(require_merged(FULL, "--lora gates").err, "attention: VSA");
    require_merged(FULL, "--lora plain_names");
    run_refused("an earlier adapter sets it too", DENOISE FULL " -o out --lora gates --lora gates");
    rewrite("gates", "one", EDITS(DROP("*1." GATE "*"), METADATA("set_weight_tensors", "1")));
    run_refused("block 1's to_gate_compress", DENOISE FULL " -o out --lora one" ALLOW);

    const df_adapter in_memory = load_adapter("gates", 1);
    df_transformer *t = open_transformer(FULL, "");
    assert_int_equal(df_dit_set_adapters(t, &in_memory, 1, NULL, &test_error), DF_BAD_INPUT);
    assert_holds(test_error.message, "changes the attention");
    df_dit_close(t);
}

static void each_step_of_pdd_has_the_weighted_mean_of_its_heads(void **state)
{
    (void)state;
    tensor_file *merged = tensors_load(FULL);
    const tensor_file *adapter = pdd_adapter(merged);
    tensors_save(adapter, "pdd");
    const tensor_file *later = random_adapter(merged, KIND_DIFFS, "final_layer.norm*", 1);
    tensors_save(later, "later");
    merge_adapter(merged, later, 1, 1);
    tensors_save(merged, "merged");
    run_ok(DENOISE_TINY "--diffusion-model merged --sigmas %.9f,0 -o want", 12.0 / 13);
    const json_t *report =
        run_report(DENOISE_TINY "--diffusion-model " FULL " --lora pdd --lora later -o got");
    assert_int_equal(report_integer(report, "steps"), 2);
    require_close_latents("got", "want", 2e-5, "PDD");

    const char *masked =
        "denoise --overwrite --diffusion-model " FULL " --lora pdd --request masked";
    WRITE_MASKED("fixtures/dit/tiny.request.safetensors", "masked", 0, 1);
    run_ok("%s -o got", masked);
    WRITE_MASKED("fixtures/dit/tiny.request.safetensors", "masked", 0, 0.5f);
    run_refused("no grey in a mask", "%s -o out", masked);

    tensors_save(random_adapter(merged, KIND_PAIRS, "*video_out*", 1), "head");
    rewrite("pdd", "no_grid", EDITS(METADATA("pdd_block_size", "3")));
    rewrite("pdd", "no_heads", EDITS(DROP("audio_proj_out.*")));
    rewrite("pdd", "few_heads", EDITS(METADATA("pdd_num_steps", "8")));
    const char *const cases[][2] = {
        {"its own 2 steps", "pdd --steps 3"},
        {"its own 2 steps", "pdd --shift-video 6"},
        {"its own 2 steps", "pdd --recipe turbo-4"},
        {"the strength must be 1", "pdd:0.5"},
        {"the heads of pdd replace those", "pdd --lora head"},
        {"would undo another adapter's", "head --lora pdd"},
        {"but so has pdd", "pdd --lora pdd"},
        {"pdd_block_size", "no_grid" ALLOW},
        {"audio_proj_out.weight are missing", "no_heads" ALLOW},
        {"proj_out.weight is F32 [4,", "few_heads" ALLOW},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][0], DENOISE FULL " -o out --lora %s", cases[i][1]);
}

static void pdd_makes_whole_clips(void **state)
{
    (void)state;
    tensors_save(pdd_adapter(tensors_load(SMALL_DIT)), "pdd");
    const json_t *report = run_report(
        "generate -d models -W 64 -H 32 --frames 5 -p fox --lora pdd -o pdd.safetensors");
    assert_int_equal(report_integer(report, "steps"), 2);
    run_ok("generate -d models --from pdd.safetensors --lora pdd -o again.safetensors");
    assert_true(file_error("again.safetensors", "pdd.safetensors", "waveform") == 0);
}

static void no_flag_drops_what_the_model_needs(void **state)
{
    (void)state;
    const struct {
        const char *cause, *file;
        edit edits[MAX_EDITS];
    } cases[] = {
        {"norm1.diff is F32 [3]", "pairs", {PUT("blocks.0.norm1.diff", DF_F32, 3)}},
        {"blocks.7.norm1.diff names no layer", "pairs", {PUT("blocks.7.norm1.diff", DF_F32, 32)}},
        {FC2 ".diff_b is for a bias", "pairs", {PUT(FC2 ".diff_b", DF_F32, 32)}},
        {FC2 ".diff is for a layer of [2, 2]", "pairs", {PUT(FC2 ".diff", DF_F32, 2, 2)}},
        {GATE ".set_weight is for a layer",
         "pairs",
         {PUT("blocks.0." GATE ".set_weight", DF_F32, 2, 2)}},
        {"hada_w1_a is LoHa", "pairs", {PUT(FC2 ".hada_w1_a", DF_F32, 32, 2)}},
        {"dora_scale is ComfyUI's", "pairs", {PUT(FC2 ".dora_scale", DF_F32, 32, 1)}},
        {"ComfyUI's form of PDD's heads",
         "pairs",
         {PUT("final_layer.video_out.reshape_weight", DF_I64, 2)}},
        {"PDD's heads need", "pairs", {PUT("proj_out.weight", DF_F32, 4, 96, 32)}},
        {"changes time_embedder", "pairs", {PUT("time_embedder.linear_2.diff_b", DF_F32, 16)}},
        {"low_rank_tensors in its metadata is 2", "fast", {METADATA("low_rank_tensors", "2")}},
        {"diff_tensors in its metadata is 9", "fast", {METADATA("diff_tensors", "9")}},
        {"set_weight_tensors in its", "fast", {METADATA("set_weight_tensors", "2")}},
        {"fastvideo-lora-v3", "fast", {METADATA("format", "fastvideo-lora-v3")}},
        {"extra is no part", "fast", {PUT("extra", DF_F32, 1)}},
        {"lora_B.weight is missing", "fast", {PUT(FC2 ".lora_A.weight", DF_F32, 2, 128)}},
    };
    tensors_save(random_adapter(tensors_load(PRUNED), KIND_PAIRS, "*fc2*", 1), "pairs");
    tensors_save(fasth3_adapter(false), "fast");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite(cases[i].file, "bad", cases[i].edits);
        assert_lacks(run_refused(cases[i].cause, DENOISE PRUNED " -o out --lora bad").err, ALLOW);
        run_refused(cases[i].cause, DENOISE PRUNED " -o out --lora bad" ALLOW);
    }
}

static const tensor *random_tensor(const tensor_file *file, df_random *random)
{
    const tensor *chosen = NULL;
    uint64_t seen = 0;
    for (const tensor *t = file->first; t; t = t->next)
        chosen = df_random_next(random) % ++seen ? chosen : t;
    return chosen;
}

static void any_adapter_with_one_unknown_tensor_or_scale_is_refused_by_name(void **state)
{
    (void)state;
    static const char *const endings[] = {"scale",       "weight_scale",    "weight_scale_inv",
                                          "input_scale", "lora_mid.weight", "lora_B.bias",
                                          "dora_scale",  "hada_w2_b",       "lokr_t2",
                                          "oft_blocks",  "comfy_quant"};
    static const df_dtype types[] = {DF_F32, DF_BF16, DF_I32, DF_U8};
    df_random random = {17};
    tensor_file *model = tensors_load(PRUNED);
    const char *files[KIND_COUNT + 3] = {[KIND_COUNT] = "fast", "pdd", "patch"};
    for (adapter_kind kind = 0; kind < KIND_COUNT; kind++)
        tensors_save(random_adapter(model, kind, "*blocks.1*", kind),
                     files[kind] = scratch_printf("%d", kind));
    tensors_save(fasth3_adapter(true), "fast");
    tensors_save(pdd_adapter(tensors_load(PRUNED)), "pdd");
    write_patch(model);
    for (size_t round = 0; round < 12 * DF_COUNT(files); round++) {
        tensor_file *adapter = tensors_load(files[round % DF_COUNT(files)]);
        const char *near = random_tensor(adapter, &random)->name, *lora = strstr(near, ".lora_");
        const char *dot = lora ? lora : strrchr(near, '.');
        const char *ending = endings[df_random_next(&random) % DF_COUNT(endings)];
        const char *const names[] = {
            scratch_printf("%.*s.%s", dot ? (int)(dot - near) : 0, near, ending),
            scratch_printf("%s_%s", near, ending), scratch_printf("other.%s", near)};
        const char *name = names[df_random_next(&random) % DF_COUNT(names)];
        if (tensors_find(adapter, name))
            continue;
        const df_dtype type = types[df_random_next(&random) % DF_COUNT(types)];
        tensor_set(tensors_put(adapter, name, type, DF_SHAPE(round % 2 ? 1 : 32)), 0, 2);
        json_object_del(adapter->metadata, "set_weight_tensors");
        tensors_save(adapter, "bad");
        run_refused(name, DENOISE PRUNED " -o out --lora bad");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_on_every_layer_equals_merged_weights),
        cmocka_unit_test(each_kind_keeps_its_own_order_of_rows),
        cmocka_unit_test(each_kind_runs_on_quantised_weights),
        with_ranks(kinds_stack_alone_and_on_ranks),
        cmocka_unit_test(a_transformer_takes_each_kind_from_memory),
        cmocka_unit_test(a_patch_replaces_the_checkpoint_s_tensors),
        cmocka_unit_test(gates_fill_every_block_or_are_refused),
        cmocka_unit_test(each_step_of_pdd_has_the_weighted_mean_of_its_heads),
        cmocka_unit_test(pdd_makes_whole_clips),
        cmocka_unit_test(no_flag_drops_what_the_model_needs),
        cmocka_unit_test(any_adapter_with_one_unknown_tensor_or_scale_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
