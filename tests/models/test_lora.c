/* LoRAs in every spelling, against weights that were merged here in F32. */
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "support/adapters.h"
#include "support/weights.h"

#define FC2 "diffusion_model.blocks.1.mlp.fc2"
#define RANK 3
#define SCALE 0.25f /* of random_lora */
#define HEAD 128
#define INTERLEAVED "--lora-qkv-layout interleaved"

static tensor_file *start_with(const char *model, float scale)
{
    tensor_file *lora = random_lora(model, RANK, 1), *merged = tensors_load(model);
    merge_adapter(merged, lora, 1, scale);
    run_merged(merged, model);
    tensors_save(lora, "lora");
    return lora;
}

static void rename_all(tensor_file *file, const char *old, const char *with)
{
    for (tensor *t = file->first; t; t = t->next)
        t->name = scratch_replace(t->name, old, with);
}

/* Row i of the result is row `source(i, rows)` of `t`. */
static void reorder(tensor *t, int64_t (*source)(int64_t row, int64_t rows))
{
    const float *values = tensor_floats(t);
    const int64_t cols = t->shape.dims[1];
    for (int64_t i = 0; i < t->count; i++)
        tensor_set(t, i, values[source(i / cols, t->shape.dims[0]) * cols + i % cols]);
}

static int64_t interleaved(int64_t row, int64_t rows)
{
    return row / HEAD % 3 * (rows / 3) + row / HEAD / 3 * HEAD + row % HEAD;
}

static int64_t swapped(int64_t row, int64_t rows)
{
    return (row + rows / 2) % rows;
}

static void as_kohya(tensor_file *f)
{
    for (tensor *t = f->first; t; t = t->next) {
        char *name = scratch_printf("lora_unet_%s", t->name + strlen("diffusion_model."));
        const char *end = strstr(name, strstr(name, ".alpha") ? ".alpha" : ".lora_");
        for (char *c = name; c < end; c++)
            *c = (char)(*c == '.' ? '_' : *c);
        t->name =
            scratch_replace(scratch_replace(name, "lora_A", "lora_down"), "lora_B", "lora_up");
    }
}

static void as_bare(tensor_file *f)
{
    rename_all(f, "diffusion_model.", "");
}

static void as_diffsynth(tensor_file *f)
{
    as_bare(f);
    for (tensor *t = f->first; t; t = t->next)
        if (strstr(t->name, "qkv_proj.lora_B"))
            reorder(t, interleaved);
    rename_all(f, ".weight", ".default.weight");
}

static void as_peft(tensor_file *f)
{
    tensors_drop(f, "*.alpha");
    json_object_set_new(f->metadata, "alpha", json_string("0.75"));
    for (tensor *t = f->first; t; t = t->next) {
        const bool up = strstr(t->name, "lora_B");
        if (up && strstr(t->name, "fc1"))
            reorder(t, swapped);
        for (int64_t i = 0; i < 3 && strstr(t->name, "qkv_proj"); i++) {
            const char *name =
                scratch_replace(t->name, "qkv_proj", scratch_printf("to_%c", "qkv"[i]));
            tensor *part = tensors_put(f, name, DF_BF16,
                                       DF_SHAPE(t->shape.dims[0] / (up ? 3 : 1), t->shape.dims[1]));
            memcpy(part->data, (uint16_t *)t->data + up * i * part->count, 2 * (size_t)part->count);
        }
    }
    tensors_drop(f, "*qkv_proj*");
    static const char *const names[][2] = {
        {"diffusion_model.blocks", "transformer.transformer_blocks"},
        {"diffusion_model.token_refiner.", "token_refiner.refiner_"},
        {"out_proj", "to_out.0"},
        {"mlp.fc1", "ff.net.0.proj"},
        {"mlp.fc2", "ff.net.2"},
        {".weight", ".default.weight"}};
    for (size_t i = 0; i < DF_COUNT(names); i++)
        rename_all(f, names[i][0], names[i][1]);
}

static void as_saved_by_diffusers(tensor_file *f)
{
    as_peft(f);
    rename_all(f, ".default", "");
    json_object_clear(f->metadata);
    json_object_set_new(f->metadata, "lora_adapter_metadata",
                        json_string("{\"transformer.r\": 3, \"transformer.lora_alpha\": 0.75}"));
}

static void as_saved_for_references(tensor_file *f)
{
    as_saved_by_diffusers(f);
    rename_all(f, "transformer.", "transformer_ref.");
    json_object_set_new(f->metadata, "lora_adapter_metadata",
                        json_string("{\"transformer_ref.lora_alpha\": 0.75}"));
}

static void as_simpletuner(tensor_file *f)
{
    as_saved_by_diffusers(f);
    for (tensor *t = f->first; t; t = t->next)
        if (strstr(t->name, "ff.net.0.proj.lora_B"))
            reorder(t, swapped);
    json_object_set_new(f->metadata, "lora_adapter_metadata",
                        json_string("{\"transformer.lora_alpha\": 0.75, "
                                    "\"transformer.swiglu_gate_first\": true}"));
}

static void every_spelling_on_every_layout_equals_merged_weights(void **state)
{
    (void)state;
    static void (*const spellings[])(tensor_file *) = {as_bare,
                                                       as_kohya,
                                                       as_diffsynth,
                                                       as_peft,
                                                       as_saved_by_diffusers,
                                                       as_saved_for_references,
                                                       as_simpletuner};
    start_with(FULL, SCALE);
    assert_holds(require_merged(FULL, "--lora lora").err, "12 modules bound, at scale 0.25");
    for (size_t i = 0; i < DF_COUNT(spellings); i++) {
        tensor_file *lora = tensors_load("lora");
        spellings[i](lora);
        tensors_save(lora, "spelt");
        const char *options =
            spellings[i] == as_diffsynth ? "--lora spelt " INTERLEAVED : "--lora spelt";
        require_merged(FULL, scratch_printf("%s --fusion off --mlp-chunk 7", options));
        require_merged("fixtures/dit/official", options);
        require_merged("fixtures/dit/diffusers", scratch_printf("%s --fusion generated", options));
    }
}

static void diffsynth_s_order_of_rows_must_be_stated(void **state)
{
    (void)state;
    tensor_file *lora = start_with(PRUNED, SCALE);
    rename_all(lora, ".weight", ".default.weight");
    tensors_save(lora, "planar");
    run_refused("--lora-qkv-layout planar",
                DENOISE PRUNED " -o out --lora planar --lora-allow-unused");
    require_merged(PRUNED, "--lora-qkv-layout planar --lora planar");
    require_merged(PRUNED, INTERLEAVED " --lora planar --lora-qkv-layout planar");

    lora = tensors_load("lora");
    as_diffsynth(lora);
    json_object_set_new(lora->metadata, "qkv_layout", json_string("grouped"));
    tensors_save(lora, "stated");
    require_merged(PRUNED, "--lora stated");
    rename_all(lora, ".default", "");
    tensors_save(lora, "stated");
    require_merged(PRUNED, "--lora stated");
    rewrite("lora", "unknown", EDITS(METADATA("qkv_layout", "runtime")));
    run_refused("qkv_layout runtime; pass --lora-qkv-layout",
                DENOISE PRUNED " -o out --lora unknown");
    require_merged(PRUNED, "--lora unknown --lora-qkv-layout planar");
}

/* Writes the folder `peft`. */
static void write_peft_folder(const char *settings)
{
    tensor_file *lora = tensors_load("lora");
    as_saved_by_diffusers(lora);
    json_object_clear(lora->metadata);
    for (tensor *t = lora->first; t; t = t->next)
        t->name =
            scratch_printf("base_model.model.%s", scratch_replace(t->name, "transformer.", ""));
    if (!df_path_is_folder("peft"))
        make_folder("peft");
    tensors_save(lora, "peft/adapter_model.safetensors");
    write_text("peft/adapter_config.json", scratch_printf("{%s}", settings));
}

static void peft_s_configuration_gives_the_scales(void **state)
{
    (void)state;
    static const char *const settings[] = {
        "\"lora_alpha\": 0.75, \"r\": 3, \"peft_type\": \"LORA\", \"some_later_method\": null",
        "\"lora_alpha\": 0.4330127, \"r\": 3.0, \"use_rslora\": true",
        "\"lora_alpha\": 0.75, \"r\": 16, \"rank_pattern\": {\"to_q\": 3}",
        ("\"lora_alpha\": 9, \"alpha_pattern\": {\"o_q\": 9, \"attn.to_.\": 0.75, \"0\": 0.75, "
         "\"^proj\": 9, \"net\\\\.0\\\\.proj$\": 0.75, \"ff.net.2\": 0.75, \"2\": 9}")};
    start_with(FULL, SCALE);
    for (size_t i = 0; i < DF_COUNT(settings); i++) {
        write_peft_folder(settings[i]);
        assert_lacks(require_merged(FULL, "--lora peft").err, "assumed");
        require_merged(FULL, "--lora peft/adapter_model.safetensors");
    }
    run_refused("would replace an input", DENOISE FULL " --lora peft -o peft/adapter_config.json");
}

static void a_setting_that_is_not_understood_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"fan_in_fan_out", "\"fan_in_fan_out\": true"},
        {"peft_type to LOHA", "\"peft_type\": \"LOHA\""},
        {"init_lora_weights to pissa", "\"init_lora_weights\": \"pissa\""},
        {"use_rslora", "\"use_rslora\": \"yes\""},
        {"use_dora", "\"use_dora\": true"},
        {"regular expression .*attn", "\"alpha_pattern\": {\".*attn\": 2}"},
        {"not a positive number", "\"lora_alpha\": \"8\""},
        {"may be another adapter's", "\"r\": 8"},
        {"some_later_method", "\"lora_alpha\": 0.75, \"some_later_method\": 1"},
    };
    start_with(FULL, SCALE);
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        write_peft_folder(cases[i][1]);
        run_refused(cases[i][0], DENOISE FULL " -o out --lora peft");
    }
    assert_holds(require_merged(FULL, "--lora peft --lora-allow-unused").err,
                 "ignoring its setting some_later_method");
}

static void several_add_up_with_their_own_strengths_and_types(void **state)
{
    (void)state;
    tensor_file *first = random_lora(PRUNED, RANK, 1), *second = random_lora(PRUNED, 8, 2);
    tensor_file *merged = tensors_load(PRUNED);
    tensors_drop(second, "*blocks.0*");
    for (tensor *t = second->first; t; t = t->next)
        tensor_convert(t, DF_F16);
    merge_adapter(merged, first, 1, 0.5f * SCALE);
    merge_adapter(merged, second, 1, -2 * 3.0f / 8);
    run_merged(merged, PRUNED);
    tensors_save(first, "a:b");
    tensors_save(second, "second");
    require_merged(PRUNED, "--lora a:b:0.5 --lora second:-2 --lora-alpha 3");
    const json_t *report = run_report(DENOISE PRUNED " -o got --lora a:b --lora second:2");
    assert_int_equal(report_integer(report, "loras/1/modules"), 4);
    assert_true(report_number(report, "loras/1/most_scale") == 0.5);
}

static void without_an_alpha_the_scale_is_the_strength(void **state)
{
    (void)state;
    tensor_file *lora = start_with(PRUNED, SCALE);
    tensors_drop(lora, "*.alpha");
    tensors_save(lora, "bare");
    assert_holds(require_merged(PRUNED, "--lora bare:0.25").err, "alpha = rank is assumed");
    assert_lacks(require_merged(PRUNED, "--lora-alpha 0.75 --lora bare").err, "assumed");
    rewrite("bare", "trained", EDITS(METADATA("lora_alpha", "0.75")));
    require_merged(PRUNED, "--lora trained");
    rewrite("bare", "baked", EDITS(METADATA("baked_scale", "0.5")));
    require_merged(PRUNED, "--lora baked:0.25 --recipe turbo-4");
    rewrite("bare", "converted", EDITS(METADATA("ss_network_alpha", "0.75")));
    run_refused("a converter may have applied", DENOISE PRUNED " -o out --lora converted");
    lora = tensors_load("converted");
    as_kohya(lora);
    tensors_save(lora, "kohya");
    require_merged(PRUNED, "--lora kohya");
    rewrite("kohya", "resized", EDITS(METADATA("ss_network_alpha", "Dynamic")));
    require_merged(PRUNED, "--lora resized:0.25");
    rewrite("trained", "normalised", EDITS(METADATA("alpha_normalized", "True")));
    require_merged(PRUNED, "--lora normalised:0.25 --recipe turbo-4");
}

static void an_alpha_from_before_a_change_of_ranks_is_not_applied_again(void **state)
{
    (void)state;
    tensor_file *lora = random_lora(PRUNED, RANK, 1);
    tensors_drop(lora, "*.alpha");
    tensors_save(lora, "even");
    rewrite("even", "uneven",
            EDITS(PUT(FC2 ".lora_A.weight", DF_F32, 1, 128),
                  PUT(FC2 ".lora_B.weight", DF_F32, 32, 1), METADATA("lora_alpha", "64")));
    copy_file("even", "resized_to_rank_3");
    copy_file(PRUNED, "merged_with_turbo");
    static const char *const cases[] = {PRUNED " --lora uneven", PRUNED " --lora resized_to_rank_3",
                                        "merged_with_turbo --lora even"};
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const json_t *report = run_report(DENOISE "%s -o out --recipe turbo-4", cases[i]);
        assert_true(report_number(report, "loras/0/most_scale") == 1);
    }
}

static void a_given_alpha_is_for_each_of_three_stacked_adapters(void **state)
{
    (void)state;
    tensor_file *lora = random_lora(PRUNED, RANK, 1), *merged = tensors_load(PRUNED);
    tensors_drop(lora, "*.[mo][lu][pt]*");
    for (tensor *t = lora->first; t; t = t->next)
        for (int64_t i = 0; i < t->count && strstr(t->name, "lora_B"); i++)
            if (i % RANK != i * 3 / t->count)
                tensor_set(t, i, 0);
    merge_adapter(merged, lora, 1, 2);
    run_merged(merged, PRUNED);
    tensors_save(lora, "stacked");
    require_merged(PRUNED, "--lora stacked --lora-alpha 2");
    rewrite("stacked", "bare", EDITS(DROP("*.alpha")));
    require_merged(PRUNED, "--lora bare:0.25 --recipe turbo-4");
    rewrite("bare", "trained", EDITS(METADATA("lora_alpha", "2")));
    require_merged(PRUNED, "--lora trained");
}

static void put_module(tensor_file *lora, const char *layer, int64_t rows, int64_t cols)
{
    tensor_randomise(
        tensors_put(lora, scratch_printf("%s.lora_A.weight", layer), DF_F32, DF_SHAPE(2, cols)), 1);
    tensor_randomise(
        tensors_put(lora, scratch_printf("%s.lora_B.weight", layer), DF_F32, DF_SHAPE(rows, 2)), 2);
}

static void adaln_and_outer_layers_are_adapted_where_they_fit(void **state)
{
    (void)state;
    tensor_file *lora = tensors_new(), *merged = tensors_load(FULL);
    for (const tensor *t = merged->first; t; t = t->next)
        if (t->shape.rank == 2 && (!strstr(t->name, "blocks.") || strstr(t->name, "adaln")))
            put_module(lora, scratch_replace(t->name, ".weight", ""), t->shape.dims[0],
                       t->shape.dims[1]);
    merge_adapter(merged, lora, 1, 0.0625f);
    run_merged(merged, FULL);
    tensors_save(lora, "outer");
    assert_holds(require_merged(FULL, "--lora outer:0.0625").err, "10 modules bound");

    lora = start_with(PRUNED, SCALE);
    put_module(lora, "blocks.0.adaln_proj.linear", 576, 16);
    tensors_save(lora, "wide");
    run_refused("has full-width AdaLN modules", DENOISE PRUNED " -o out --lora wide");
    assert_holds(require_merged(PRUNED, "--lora wide --lora-allow-unused").err,
                 "leaving out 2 tensors");
}

static void quantised_weights_keep_an_update_far_below_their_step(void **state)
{
    (void)state;
    tensor_file *lora = random_lora(INT8, RANK, 1);
    tensors_drop(lora, "*refiner*");
    tensors_save(lora, "lora");
    write_decoded(INT8, "decoded", "*");
    tensor_file *merged = tensors_load("decoded");
    merge_adapter(merged, lora, 1, SCALE);
    run_merged(merged, INT8);
    require_merged(INT8, "--lora lora");
    run_ok(DENOISE INT8 " -o got --lora lora --precision native");
    require_close_latents("got", "want", 0.015, "native");

    run_ok(DENOISE INT8 " -o faint --lora lora:0.001");
    const double share = file_error("faint", "base", "video") / file_error("want", "base", "video");
    require(share > 0.0005 && share < 0.002, "a thousandth of it has %g of its effect", share);
}

static void what_cannot_be_applied_is_refused(void **state)
{
    (void)state;
    const struct {
        const char *cause;
        edit edits[MAX_EDITS];
    } cases[] = {
        {"fc2.lora_B.weight is missing", {DROP(FC2 ".lora_B.weight")}},
        {"fc2.lora_B.weight lacks its A", {DROP(FC2 ".lora_A.weight")}},
        {"magnitude_vector is F32 [3]", {PUT(FC2 ".lora_magnitude_vector", DF_F32, 3)}},
        {"mixes LoKr with LoRA", {PUT(FC2 ".lokr_w1", DF_F32, 2, 2)}},
        {"lokr_w2 or its two factors", {PUT("condition_proj.lokr_w1", DF_F32, 2, 2)}},
        {"not F32, F16 or BF16 [r, K]", {PUT(FC2 ".lora_A.weight", DF_F32, 4, 128)}},
        {"not F32, F16 or BF16 [r, K]", {PUT(FC2 ".lora_A.weight", DF_I8, 3, 128)}},
        {"[32, 64], but this model's is [32, 128]", {PUT(FC2 ".lora_A.weight", DF_F32, 3, 64)}},
        {"blocks.2.mlp.fc2.lora_A.weight names no linear",
         {PUT("blocks.2.mlp.fc2.lora_A.weight", DF_F32, 3, 128)}},
        {"blocks.0.norm1.lora_A.weight names no linear",
         {PUT("blocks.0.norm1.lora_A.weight", DF_F32, 3, 32)}},
        {"a second module",
         {PUT("blocks.1.mlp.fc2.lora_A.weight", DF_F32, 1, 128),
          PUT("blocks.1.mlp.fc2.lora_B.weight", DF_F32, 32, 1)}},
        {"the alpha of " FC2, {SET(FC2 ".alpha", NAN)}},
        {"the alpha in its metadata", {METADATA("alpha", "eight"), DROP("*.alpha")}},
        {"none of it fits", {DROP("*lora_A*")}},
    };
    tensors_save(random_lora(PRUNED, RANK, 1), "lora");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("lora", "bad", cases[i].edits);
        run_refused(cases[i].cause, DENOISE PRUNED " -o out --lora bad");
    }
    run_refused("none of it fits", DENOISE PRUNED " -o out --lora bad --lora-allow-unused");
    run_refused("--lora needs a LoRA", DENOISE PRUNED " -o out --lora " PRUNED);
    run_refused("the strength", DENOISE PRUNED " -o out --lora lora:nan");
    run_refused("without --lora", DENOISE PRUNED " -o out --lora-alpha 8");
    run_refused("is never replaced", DENOISE PRUNED " -o lora --lora lora");
}

static void a_trace_belongs_to_its_lora(void **state)
{
    (void)state;
    tensors_save(random_lora(PRUNED, RANK, 1), "lora");
    run_ok(DENOISE PRUNED " -o got --lora lora --save-trace trace");
#define REPLAY "profile block --trace trace --diffusion-model " PRUNED
    const json_t *report = run_report(REPLAY " --lora lora");
    assert_true(json_is_true(report_at(report, "trace/matched")));
    assert_true(report_number(report, "timings/lora/p50_s") > 0);
    run_refused("has other weights", REPLAY " --lora lora:0.5");
    run_refused("has other weights", REPLAY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_on_every_layout_equals_merged_weights),
        cmocka_unit_test(diffsynth_s_order_of_rows_must_be_stated),
        cmocka_unit_test(peft_s_configuration_gives_the_scales),
        cmocka_unit_test(a_setting_that_is_not_understood_is_refused),
        cmocka_unit_test(several_add_up_with_their_own_strengths_and_types),
        cmocka_unit_test(without_an_alpha_the_scale_is_the_strength),
        cmocka_unit_test(an_alpha_from_before_a_change_of_ranks_is_not_applied_again),
        cmocka_unit_test(a_given_alpha_is_for_each_of_three_stacked_adapters),
        cmocka_unit_test(adaln_and_outer_layers_are_adapted_where_they_fit),
        cmocka_unit_test(quantised_weights_keep_an_update_far_below_their_step),
        cmocka_unit_test(what_cannot_be_applied_is_refused),
        cmocka_unit_test(a_trace_belongs_to_its_lora),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
