/* Adapters of the full-width AdaLN on pruned models, and what a saved clip knows of an adapter. */
#include <math.h>
#include <string.h>

#include "support/adapters.h"
#include "support/resident.h"
#include "support/small_models.h"

#define TIMES 1025
#define OWN 8 /* columns of the pruned embedding; the full one repeats them */
#define WIDE 16
#define GRID "h3_silu_temb_grid.safetensors"
#define CLIP "generate " ANEW "-W 64 -H 32 --frames 5 --steps 1 -p fox -d models "

static void silu_layer(const tensor_file *model, const char *layer, const float *x, float *out)
{
    const tensor *w = tensors_get(model, scratch_printf("time_embedder.%s.weight", layer));
    const tensor *bias = tensors_get(model, scratch_printf("time_embedder.%s.bias", layer));
    for (int64_t n = 0; n < bias->count; n++) {
        double y = ((const float *)bias->data)[n];
        for (int64_t k = 0; k < w->shape.dims[1]; k++)
            y += (double)((const float *)w->data)[n * w->shape.dims[1] + k] * x[k];
        out[n] = (float)(y / (1 + exp(-y)));
    }
}

static tensor_file *grid_of(const tensor_file *model)
{
    tensor_file *file = tensors_new();
    float *grid = tensors_put(file, "silu_t_emb_grid", DF_F32, DF_SHAPE(TIMES, WIDE))->data;
    for (int64_t row = 0; row < TIMES; row++) {
        float features[256], hidden[256];
        for (int k = 0; k < 128; k++) {
            const double angle = (double)row / (TIMES - 1) * pow(10000, -k / 128.0);
            features[k] = (float)cos(angle);
            features[128 + k] = (float)sin(angle);
        }
        silu_layer(model, "proj_in", features, hidden);
        silu_layer(model, "proj_out", hidden, grid + row * WIDE);
    }
    return file;
}

/* Makes `name` [rows, OWN] from `t`'s first OWN columns, plus `share` of the others. */
static void narrow(tensor_file *model, const char *name, const tensor *t, float share)
{
    const float *wide = tensor_floats(t);
    tensor *own = tensors_put(model, name, DF_F32, DF_SHAPE(t->shape.dims[0], OWN));
    for (int64_t i = 0; i < own->count; i++)
        tensor_set(own, i,
                   wide[i / OWN * WIDE + i % OWN] + share * wide[i / OWN * WIDE + OWN + i % OWN]);
}

/* Writes `full`, whose embedding repeats itself, and so `pruned`, which has the same results; the
 * `grid`, `embedder` and `affine` that lead from one to the other; and the adapter `lora`. */
static int enter(void **state)
{
    const int failure = enter_with_models(state);
    tensor_file *model = tensors_load(FULL), *affine = tensors_new();
    for (tensor *t = model->first; t; t = t->next)
        if (df_starts_with(t->name, "time_embedder.proj_out"))
            memcpy((float *)t->data + t->count / 2, t->data, 2 * (size_t)t->count);
    tensors_save(model, "full");
    rewrite("full", "embedder", EDITS(DROP("[!t]*"), DROP("token*")));
    const tensor_file *grid = grid_of(model);
    tensors_save(grid, "grid");
    tensor_file *noise = tensors_load("grid");
    tensor_randomise(noise->first, 1);
    tensors_save(noise, "noise");
    tensors_save(random_adapter(model, KIND_PAIRS, "*[n1]*[r1].weight", 1), "lora");

    for (const tensor *t = tensors_load("full")->first; t; t = t->next)
        if (df_ends_with(t->name, "adaln_proj.linear.weight"))
            narrow(model, t->name, t, 1);
    narrow(model, "adaln_t_table", grid->first, 0);
    tensors_drop(model, "time_embedder*");
    tensors_save(model, "pruned");
    tensor *basis = tensors_put(affine, "adaln_basis", DF_F32, DF_SHAPE(OWN, WIDE));
    for (int64_t i = 0; i < basis->count; i++)
        tensor_set(basis, i, i / WIDE == i % OWN ? 1 : 0);
    tensors_put(affine, "adaln_mean", DF_F32, DF_SHAPE(WIDE));
    tensors_save(affine, "affine");
    return failure;
}

static void each_source_gives_the_full_model_s_result(void **state)
{
    (void)state;
    static const char *const sources[] = {"grid", "embedder", "affine", "full"};
    static const adapter_kind kinds[] = {KIND_LOW_LOKR, KIND_DIFFS};
    tensor_file *merged = tensors_load("full"), *with_basis = tensors_load("pruned");
    merge_adapter(merged, tensors_load("lora"), 1, 0.5f);
    for (size_t i = 0; i < DF_COUNT(kinds); i++) {
        const tensor_file *more = random_adapter(merged, kinds[i], "*adaln*", i);
        tensors_save(more, scratch_printf("more%zu", i));
        merge_adapter(merged, more, 1, 0.5f);
    }
    run_merged(merged, "pruned");
#define ALL "--lora lora --lora more0 --lora more1"
    for (size_t i = 0; i < DF_COUNT(sources); i++)
        require_merged("pruned", scratch_printf(ALL " --time-embedding %s", sources[i]));
    tensor **end = &with_basis->first;
    while (*end)
        end = &(*end)->next;
    *end = tensors_load("affine")->first;
    tensors_save(with_basis, "with_basis");
    assert_holds(require_merged("with_basis", ALL).err, "time embedding: with_basis");
    assert_holds(require_merged("full", ALL " --time-embedding grid").err, "is not needed");
}

static void a_transformer_s_later_adapters_get_it_too(void **state)
{
    (void)state;
    const dit_case *c = load_dit_case("fixtures/dit/tiny.request.safetensors");
    const df_adapter adapter = load_adapter("lora", 1);
    static const char *const first[] = {"", " --lora lora"};
    for (size_t i = 0; i < DF_COUNT(first); i++) {
        df_transformer *t = open_transformer(
            "pruned", scratch_printf("--precision f32 --time-embedding grid%s", first[i]));
        assert_ok(df_dit_set_adapters(t, &adapter, 1, NULL, &test_error));
        require_denoise_velocity(
            prepare_case(t, c), c,
            scratch_printf("--precision f32 --diffusion-model full --lora lora%s", first[i]), 0.5);
        df_dit_close(t);
    }
}

static void one_that_is_missing_or_of_other_weights_is_refused(void **state)
{
    (void)state;
    rewrite("grid", "narrow", EDITS(PUT("silu_t_emb_grid", DF_F32, TIMES, 12)));
    copy_file("pruned", "ref2va_pruned");
    copy_file("grid", "fl2va_grid");
    tensors_save(random_adapter(tensors_load("full"), KIND_DORA, "*adaln*", 1), "dora");
    const char *const cases[][2] = {
        {"download " GRID, "pruned --lora lora"},
        {"the unpruned Ref2VA model", "ref2va_pruned --lora lora"},
        {"it is of other weights", "pruned --lora lora --time-embedding noise"},
        {"is 12 wide", "pruned --lora lora --time-embedding narrow"},
        {"it has no silu_t_emb_grid", "pruned --lora lora --time-embedding lora"},
        {"of the FL2VA weights", "ref2va_pruned --lora lora --time-embedding fl2va_grid"},
        {"use an unpruned model", "pruned --lora dora --time-embedding grid"},
        {"without --lora", "pruned --time-embedding grid"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][0], DENOISE "%s -o out", cases[i][1]);
    run_refused("would replace an input",
                DENOISE "pruned --lora lora --time-embedding grid -o grid");
    assert_holds(run_ok(DENOISE "pruned --lora lora --lora-allow-unused -o got").err,
                 "leaving out 9 tensors");
}

/* A full embedding for the synthetic model's table, which any table fits. */
static void write_grid_for_small_dit(const char *path, float scale)
{
    const tensor *table = tensors_get(tensors_load(SMALL_DIT), "adaln_t_table");
    const float *own = tensor_floats(table);
    tensor_file *file = tensors_new();
    tensor *grid =
        tensors_put(file, "silu_t_emb_grid", DF_F32, DF_SHAPE(table->shape.dims[0], WIDE));
    for (int64_t i = 0; i < grid->count; i++)
        tensor_set(grid, i, scale * own[i / WIDE * OWN + i % OWN]);
    tensors_save(file, path);
}

static int write_wide_lora(void **state)
{
    (void)state;
    tensor_file *model = tensors_load(SMALL_DIT);
    const char *name = "blocks.0.adaln_proj.linear.weight";
    const int64_t rows = tensors_get(model, name)->shape.dims[0];
    tensor_randomise(tensors_put(model, name, DF_F32, DF_SHAPE(rows, WIDE)), 1);
    tensors_save(random_adapter(model, KIND_PAIRS, name, 1), "wide");
    return 0;
}

static void it_is_found_under_the_folder_of_models(void **state)
{
    (void)state;
    static const char *const places[] = {"models/loras/" GRID, "models/vae/any.safetensors",
                                         "custom_nodes/ComfyUI-MiniMax-H3-Turbo/" GRID};
    make_folder("models/loras");
    make_folder("custom_nodes");
    make_folder("custom_nodes/ComfyUI-MiniMax-H3-Turbo");
    for (size_t i = 0; i < DF_COUNT(places); i++) {
        write_grid_for_small_dit(places[i], 1);
        const json_t *report = run_report(CLIP "--lora wide --dry-run -o clip.safetensors");
        assert_holds(report_text(report, "time_embedding"), places[i]);
        assert_int_equal(remove(places[i]), 0);
    }
    copy_file("noise", places[0]);
    run_refused("Passed over models/loras/" GRID, CLIP "--lora wide -o clip.safetensors");
    assert_int_equal(remove(places[0]), 0);

    copy_file("affine", "models/adaln_affine.safetensors");
    assert_holds(run_ok(CLIP "--lora wide --dry-run -o clip.safetensors").err,
                 "time embedding: models/adaln_affine");
    copy_file("pruned", "models/other.safetensors");
    run_refused("nothing shows that it belongs",
                CLIP "--diffusion-model " SMALL_DIT " --lora wide -o clip.safetensors");
    assert_int_equal(remove("models/other.safetensors") | remove("models/adaln_affine.safetensors"),
                     0);
}

#define AGAIN "generate " ANEW "-d models --from first.json -o again.safetensors"

static void from_carries_how_adapters_were_read(void **state)
{
    (void)state;
    tensor_file *peft = random_adapter(tensors_load(SMALL_DIT), KIND_PAIRS, "*qkv*", 1);
    tensors_drop(peft, "*.alpha");
    for (tensor *t = peft->first; t; t = t->next)
        t->name = scratch_replace(t->name, ".weight", ".default.weight");
    make_folder("models/style");
    tensors_save(peft, "models/style/adapter_model.safetensors");
    write_text("models/style/adapter_config.json", "{\"r\": 2, \"lora_alpha\": 4}");
    write_grid_for_small_dit("named", 1);
    run_ok(CLIP "--lora wide --lora models/style --lora-qkv-layout planar --time-embedding named "
                "-o first.safetensors --json first.json");
    run_ok(AGAIN);
    assert_true(file_error("again.safetensors", "first.safetensors", "waveform") == 0);
    run_ok(AGAIN " --lora-qkv-layout interleaved");
    assert_true(file_error("again.safetensors", "first.safetensors", "waveform") > 0);

    write_grid_for_small_dit("named", 2);
    run_refused("lora", AGAIN);
    write_grid_for_small_dit("named", 1);
    write_text("models/style/adapter_config.json", "{\"r\": 2, \"lora_alpha\": 3}");
    run_refused("lora", AGAIN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_source_gives_the_full_model_s_result),
        cmocka_unit_test(a_transformer_s_later_adapters_get_it_too),
        cmocka_unit_test(one_that_is_missing_or_of_other_weights_is_refused),
        cmocka_unit_test_setup(it_is_found_under_the_folder_of_models, write_wide_lora),
        cmocka_unit_test_setup(from_carries_how_adapters_were_read, write_wide_lora),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
