/* LoRAs in every spelling, against weights that were merged by hand in F32. */
#include <math.h>
#include <string.h>

#include "support/program.h"
#include "support/weights.h"

#define FULL "fixtures/dit/comfy.safetensors"
#define PRUNED "fixtures/dit/comfy_pruned.safetensors"
#define INT8 "fixtures/dit/quantised/pruned_int8_convrot.safetensors"
#define DENOISE                                                                                    \
    "denoise --overwrite --steps 2 --precision f32 --request "                                     \
    "fixtures/dit/tiny.request.safetensors "                                                       \
    "--diffusion-model "
#define FC2 "diffusion_model.blocks.1.mlp.fc2"
#define RANK 3
#define SCALE 0.25f /* of random_lora */
#define HEAD 128

static tensor *sibling(const tensor_file *lora, const tensor *a, const char *ending)
{
    return tensors_get(lora, scratch_replace(a->name, ".lora_A.weight", ending));
}

static void merge(tensor_file *model, const tensor_file *lora, float scale)
{
    for (const tensor *a = lora->first; a; a = a->next) {
        if (!df_ends_with(a->name, ".lora_A.weight"))
            continue;
        const char *name = scratch_replace(a->name, "diffusion_model.", "");
        tensor *w = tensors_get(model, scratch_replace(name, ".lora_A", ""));
        const float *down = tensor_floats(a),
                    *up = tensor_floats(sibling(lora, a, ".lora_B.weight"));
        const int64_t rank = a->shape.dims[0], cols = a->shape.dims[1];
        tensor_convert(w, DF_F32);
        for (int64_t i = 0; i < w->count; i++)
            for (int64_t r = 0; r < rank; r++)
                ((float *)w->data)[i] +=
                    scale * up[i / cols * rank + r] * down[r * cols + i % cols];
    }
}

/* Leaves the latents in `want`, which must be far from those without the LoRA. */
static void run_merged(const tensor_file *merged, const char *base)
{
    tensors_save(merged, "merged");
    run_ok(DENOISE "merged -o want");
    run_ok(DENOISE "%s -o base", base);
    assert_true(file_error("base", "want", "video") > 1e-3);
}

static outcome require_merged(const char *model, const char *options)
{
    const outcome result = run_ok(DENOISE "%s -o got %s", model, options);
    require_close_latents("got", "want", 2e-5, result.arguments);
    return result;
}

static tensor_file *start_with(const char *model, float scale)
{
    tensor_file *lora = random_lora(model, RANK, 1), *merged = tensors_load(model);
    merge(merged, lora, scale);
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

static void every_spelling_on_every_layout_equals_merged_weights(void **state)
{
    (void)state;
    static void (*const spellings[])(tensor_file *) = {as_bare, as_kohya, as_diffsynth, as_peft,
                                                       as_saved_by_diffusers};
    start_with(FULL, SCALE);
    assert_holds(require_merged(FULL, "--lora lora").err, "12 modules bound, at scale 0.25");
    for (size_t i = 0; i < DF_COUNT(spellings); i++) {
        tensor_file *lora = tensors_load("lora");
        spellings[i](lora);
        tensors_save(lora, "spelt");
        require_merged(FULL, "--lora spelt --fusion off --mlp-chunk 7");
        require_merged("fixtures/dit/official", "--lora spelt");
        require_merged("fixtures/dit/diffusers", "--lora spelt --fusion generated");
    }
}

static void several_add_up_with_their_own_strengths_and_types(void **state)
{
    (void)state;
    tensor_file *first = random_lora(PRUNED, RANK, 1), *second = random_lora(PRUNED, 8, 2);
    tensor_file *merged = tensors_load(PRUNED);
    tensors_drop(second, "*blocks.0*");
    for (tensor *t = second->first; t; t = t->next)
        tensor_convert(t, DF_F16);
    merge(merged, first, 0.5f * SCALE);
    merge(merged, second, -2 * 3.0f / 8);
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
    require_merged(PRUNED, "--lora bare:0.25");
    require_merged(PRUNED, "--lora-alpha 0.75 --lora bare");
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
    merge(merged, lora, 2);
    run_merged(merged, PRUNED);
    tensors_save(lora, "stacked");
    require_merged(PRUNED, "--lora stacked --lora-alpha 2");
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
    merge(merged, lora, 0.0625f);
    run_merged(merged, FULL);
    tensors_save(lora, "outer");
    assert_holds(require_merged(FULL, "--lora outer:0.0625").err, "10 modules bound");

    lora = start_with(PRUNED, SCALE);
    put_module(lora, "blocks.0.adaln_proj.linear", 576, 16);
    tensors_save(lora, "wide");
    run_refused("blocks.0.adaln_proj.linear is a full-width AdaLN adapter",
                DENOISE PRUNED " -o out --lora wide");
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
    merge(merged, lora, SCALE);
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
        {"fc2.alpha is no A, B or alpha", {DROP(FC2 ".lora_A.weight")}},
        {"dora_scale is no A", {PUT(FC2 ".dora_scale", DF_F32, 32)}},
        {"norm1.diff is no A", {PUT("diffusion_model.blocks.0.norm1.diff", DF_F32, 32)}},
        {"not F32, F16 or BF16 [r, K]", {PUT(FC2 ".lora_A.weight", DF_F32, 4, 128)}},
        {"not F32, F16 or BF16 [r, K]", {PUT(FC2 ".lora_A.weight", DF_I8, 3, 128)}},
        {"[32, 64], but this model's is [32, 128]", {PUT(FC2 ".lora_A.weight", DF_F32, 3, 64)}},
        {"blocks.2.mlp.fc2 names no linear",
         {PUT("blocks.2.mlp.fc2.lora_A.weight", DF_F32, 3, 128)}},
        {"blocks.0.norm1 names no linear", {PUT("blocks.0.norm1.lora_A.weight", DF_F32, 3, 32)}},
        {"a second module",
         {PUT("blocks.1.mlp.fc2.lora_A.weight", DF_F32, 1, 128),
          PUT("blocks.1.mlp.fc2.lora_B.weight", DF_F32, 32, 1)}},
        {"the alpha of " FC2, {SET(FC2 ".alpha", NAN)}},
        {"the alpha in its metadata", {METADATA("alpha", "eight")}},
        {"use_rslora", {METADATA("lora_adapter_metadata", "{\"use_rslora\": true}")}},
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
        cmocka_unit_test(several_add_up_with_their_own_strengths_and_types),
        cmocka_unit_test(without_an_alpha_the_scale_is_the_strength),
        cmocka_unit_test(a_given_alpha_is_for_each_of_three_stacked_adapters),
        cmocka_unit_test(adaln_and_outer_layers_are_adapted_where_they_fit),
        cmocka_unit_test(quantised_weights_keep_an_update_far_below_their_step),
        cmocka_unit_test(what_cannot_be_applied_is_refused),
        cmocka_unit_test(a_trace_belongs_to_its_lora),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
