/* Published files' tensor lists, at their full size, and LoRAs and GGUF as upstream reads them. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "formats/gguf.h"
#include "models/adapters/lora.h"
#include "models/dit/synth.h"
#include "support/program.h"
#include "support/published.h"
#include "support/weights.h"

#define FP8 "{\"format\": \"float8_e4m3fn\""

static df_shape parse_shape(const char *text, bool reversed)
{
    const json_t *list = scratch_keep(json_loads(text, 0, NULL));
    df_shape shape = {(int)json_array_size(list)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[reversed ? shape.rank - 1 - i : i] =
            json_integer_value(json_array_get(list, (size_t)i));
    return shape;
}

static void add_listed(df_writer *w, json_t *nvfp4, char *line)
{
    const char *name = strsep(&line, "\t"), *type = strsep(&line, "\t"),
               *dims = strsep(&line, "\t");
    const bool reshaped = line && line[0] != '-';
    const df_shape shape = parse_shape(reshaped ? line : dims, line && !reshaped);
    df_dtype dtype = DF_U8;
    if (df_dtype_from_name(type, &dtype))
        df_writer_add(w, name, dtype, shape, NULL);
    for (df_format_id id = DF_FORMAT_Q8_0; id < DF_FORMAT_COUNT; id++)
        if (strcmp(type, df_gguf_type_of(DF_BLOCKS, id)->name) == 0)
            df_writer_add_blocks(w, name, id, shape, NULL, "", 1);
    if (df_ends_with(name, ".weight_scale_2"))
        json_object_set_new(nvfp4, scratch_replace(name, ".weight_scale_2", ""),
                            json_string("nvfp4"));
}

/* Fills in what binding reads: descriptors, input scales and alphas. */
static void fill_small_tensors(const char *path)
{
    df_checkpoint c;
    assert_ok(df_checkpoint_open(path, NULL, &c, &test_error));
    const int fd = open(path, O_WRONLY | O_CLOEXEC);
    for (const df_stored *t = c.tensors; t < c.tensors + c.count; t++) {
        const float number = strstr(t->name, "qkv") ? 24 : 8;
        const int64_t bytes = df_stored_bytes(t);
        const void *data = NULL;
        if (df_ends_with(t->name, ".comfy_quant"))
            data = bytes > 30 ? FP8 ", \"full_precision_matrix_mult\": true}" : FP8 "}";
        else if (df_ends_with(t->name, ".input_scale") || df_ends_with(t->name, ".alpha"))
            data = (const char *)&number + 4 - bytes; /* BF16 is the top of F32 */
        const int64_t at = (const uint8_t *)t->array.data - c.files[0].mapping.data;
        assert_true(!data || pwrite(fd, data, (size_t)bytes, at) == bytes);
    }
    close(fd);
    df_checkpoint_close(&c);
}

static void write_listed(const char *name)
{
    df_writer w = {0};
    df_output file = {0};
    json_t *nvfp4 = scratch_keep(json_object());
    char *rest = strchr(read_file(scratch_printf("cases/linear/real/%s.tsv", name)).data, '\n');
    for (char *line; (line = strtok_r(rest, "\n", &rest));)
        add_listed(&w, nvfp4, line);
    char *metadata = json_dumps(scratch_keep(json_pack("{s:O}", "layers", nvfp4)), 0);
    df_writer_metadata(&w, "_quantization_metadata", metadata);
    free(metadata);
    assert_ok(df_output_open("listed", &file, &test_error));
    assert_ok(df_writer_write_header(&w, &file, &test_error));
    assert_ok(df_output_commit(&file, &test_error));
    assert_int_equal(truncate("listed", read_file("listed").size + w.data_bytes), 0);
    df_output_close(&file);
    df_writer_free(&w);
    fill_small_tensors("listed");
}

static void every_tensor_list_is_recognised(void **state)
{
    (void)state;
    static const char *const lists[][2] = {
        {"pruned_bf16", "{'bf16': 209, 'f16': 51, 'f32': 4}"},
        {"pruned_fp8_scaled", "{'bf16': 9, 'f16': 51, 'f32': 4, 'fp8': 200}"},
        {"ref2va_nvfp4_full", "{'bf16': 8, 'nvfp4': 258}"},
        {"gguf_pruned_q8_0", "{'bf16': 1, 'f16': 51, 'f32': 2, 'q8_0': 210}"},
        {"gguf_q3_k_m", "{'f16': 16, 'q3_k': 250}"},
    };
    run_ok("synth --request --preset h3 --still -W 64 -H 64 -o request");
    for (size_t i = 0; i < DF_COUNT(lists); i++) {
        write_listed(lists[i][0]);
        assert_string_equal(report_dump(run_report("inspect listed"), "model/formats"),
                            lists[i][1]);
        assert_string_equal(run_ok("inspect listed").err, "");
        assert_true(least_budget("denoise --overwrite --diffusion-model listed --request request "
                                 "-o out --allow-zeros") < DF_GIB);
    }
}

static df_lora_result attach(const char *model, const char *lora, void (*check)(const df_dit *dit))
{
    df_checkpoint files[2];
    df_arena arena = {0};
    df_dit dit;
    df_lora_result result;
    assert_ok(df_checkpoint_open(model, NULL, &files[0], &test_error));
    assert_ok(df_checkpoint_open(lora, NULL, &files[1], &test_error));
    assert_ok(df_dit_bind(&files[0], (df_dit_options){0}, NULL, &arena, &dit, &test_error));
    const df_qkv_order order = strstr(lora, "diffsynth") ? DF_QKV_INTERLEAVED : DF_QKV_AUTO;
    const df_lora opened = {files[1], .choice = {lora, 1, .qkv_layout = (int)order}};
    assert_ok(df_lora_attach(&dit, &opened, 1, &arena, &result, &test_error));
    assert_int_equal(result.unused, 0);
    check(&dit);
    df_arena_free(&arena);
    df_checkpoint_close(&files[0]);
    df_checkpoint_close(&files[1]);
    return result;
}

enum { DOWN = 1, UP }; /* the places of a linear's pairs, after its own */

static void has_turbos_ranks(const df_dit *dit)
{
    assert_int_equal(dit->blocks[49].layers[DF_BLOCK_QKV + DOWN].rows, 384);
    assert_int_equal(dit->refiner[1].layers[DF_BLOCK_FC2 + UP].cols, 128);
}

static void the_turbo_lora_binds_to_both_published_models(void **state)
{
    (void)state;
    extend_header("turbo_8step_v1.0_comfyui", 1956193000, NULL);
    assert_int_equal(rename("published", "turbo"), 0);
    fill_small_tensors("turbo");
    for (int nvfp4 = 0; nvfp4 < 2; nvfp4++) {
        if (nvfp4)
            extend_header("pruned_nvfp4", 12528636800, "{\"format\": \"nvfp4\"}");
        else
            extend_header("pruned_int8_convrot", PUBLISHED_INT8_BYTES, PUBLISHED_INT8_DESCRIPTOR);
        const df_lora_result r = attach("published", "turbo", has_turbos_ranks);
        assert_int_equal(r.modules, 208);
        assert_true(r.least_scale == 0.0625 && r.most_scale == 0.0625);
    }
}

static void has_the_expected_updates(const df_dit *dit)
{
    const tensor_file *expected = tensors_load("cases/linear/lora/expected.safetensors");
    static const int layers[] = {DF_BLOCK_QKV, DF_BLOCK_OUT, DF_BLOCK_FC1, DF_BLOCK_FC2};
    for (size_t n = 0; n < DF_COUNT(layers); n++) {
        const df_weight *w = &dit->blocks[0].layers[layers[n]];
        const int64_t rank = w[DOWN].rows, count = w->rows * w->cols;
        float *a = scratch_new(float, rank * w->cols), *b = scratch_new(float, w->rows *rank);
        float *delta = scratch_new(float, count);
        decode_weight(w + DOWN, a);
        decode_weight(w + UP, b);
        for (int64_t i = 0; i < count; i++)
            for (int64_t r = 0; r < rank; r++)
                delta[i] += b[i / w->cols * rank + r] * a[r * w->cols + i % w->cols];
        const char *name =
            scratch_printf("blocks.0.%s.delta", df_block_layer(&dit->size, layers[n]).native);
        const double error = relative_error(delta, tensors_get(expected, name)->data, count);
        require(error <= 1e-6, "%s: %g", name, error);
    }
}

static void the_five_spellings_give_one_update(void **state)
{
    (void)state;
    static const char *const names[] = {"comfy", "kohya", "bare", "diffsynth", "peft"};
    df_writer w = {0};
    df_dit_synthesise(&w, &(df_dit_size){32, 2, 48, 8, 8, 0, 2, 1, 1}, &df_format_bf16, 0);
    assert_ok(df_writer_save_as(&w, "toy", NULL, &test_error));
    df_writer_free(&w);
    for (size_t i = 0; i < DF_COUNT(names); i++)
        attach("toy", scratch_printf("cases/linear/lora/%s.safetensors", names[i]),
               has_the_expected_updates);
}

static void gguf_and_lora_denoise_as_upstream_does(void **state)
{
    (void)state;
#define QUANTISED "cases/dit/quantised/"
#define DENOISE                                                                                    \
    "denoise --overwrite --precision f32 --request cases/dit/t2va.request.safetensors --steps 4 "  \
    "-o out "
    run_ok(DENOISE "--diffusion-model " QUANTISED "pruned_q8_0.gguf");
    require_close_latents("out", QUANTISED "t2va.q8_0.expected.safetensors", 2e-5, "Q8_0");
    for (int native = 0; native < 2; native++) {
        run_ok(DENOISE "--diffusion-model " QUANTISED
                       "pruned_int8_convrot.safetensors --lora " QUANTISED
                       "lora.safetensors --precision %s",
               native ? "native" : "f32");
        require_close_latents("out", QUANTISED "t2va.int8_convrot.lora.expected.safetensors",
                              native ? 0.015 : 2e-5, "LoRA");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tensor_list_is_recognised),
        cmocka_unit_test(the_turbo_lora_binds_to_both_published_models),
        cmocka_unit_test(the_five_spellings_give_one_update),
        cmocka_unit_test(gguf_and_lora_denoise_as_upstream_does),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
