/* The text encoder's formats, depth, plan and refusals. */
#include "support/text.h"
#include "support/weights.h"

#include <math.h>
#include <string.h>

#include "support/media.h"

#define LAYER "model.layers.1."

static df_device *cpu;
static df_arena arena;

static tensor *encode(const char *path, const df_sequence *sequence)
{
    tensor *out = NULL;
    assert_ok(encode_with(path, text_setting(cpu), sequence, &out));
    return out;
}

static void quantised_models_give_the_results_of_their_decoded_weights(void **state)
{
    (void)state;
    for (int id = DF_FORMAT_INT8; id < DF_FORMAT_COUNT; id++) {
        const df_weight_format *format = df_weight_formats[id];
        const df_sequence sequence = synthesise_text_case("stored", format, false, &arena);
        const int decoded = write_decoded("stored", "decoded", "*");
        require(decoded == 4 * 7 + (id == DF_FORMAT_NVFP4) ||
                    (id == DF_FORMAT_MLX && decoded == 4 * 6),
                "%s: %d", format->name, decoded);
        df_stage_context native = text_setting(cpu);
        native.engine.compile.precision = DF_PRECISION_NATIVE;
        tensor *got = NULL;
        assert_ok(encode_with("stored", native, &sequence, &got));
        const double error = tensor_error(got, encode("decoded", &sequence));
        require(error <= 5e-6, "%s: %g", format->name, error);
        if (df_format_is_gguf(format)) /* a safetensors file cannot hold a mix with it */
            continue;
        assert_int_equal(write_decoded("stored", "mixed", "*.[12].*[kp]_proj.*"), 4);
        assert_true(tensor_error(encode("mixed", &sequence), got) <= 5e-6);
    }
}

static void the_h3_preset_has_the_tensors_of_the_published_files(void **state)
{
    (void)state;
    static const struct {
        const df_weight_format *format;
        int64_t tensors, file_bytes;
    } files[] = {{&df_format_bf16, 902, 51506295256},
                 {&df_format_int8, 1602, 27141342152},
                 {&df_format_nvfp4, 2054, 15687142551}};
    for (size_t i = 0; i < DF_COUNT(files); i++) {
        df_writer writer = {0};
        df_text_encoder_synthesise(&writer, DF_PRESET_H3, files[i].format, 0);
        assert_int_equal(writer.count, files[i].tensors);
        /* The rest is the header. */
        assert_in_range((files[i].file_bytes - writer.data_bytes) / writer.count, 100, 130);
        df_writer_free(&writer);
    }
}

/* Repeats the fixture's first layer; all copies but `live` add nothing to the stream. */
static void write_deep(const char *path, int layers, int live)
{
    tensor_file *file = tensors_load("comfy");
    json_object_del(file->metadata, DF_TEXT_LAYERS_KEY);
    for (const tensor *t = file->first; t; t = t->next)
        for (int i = 3; i < layers && df_starts_with(t->name, "model.layers.0."); i++) {
            tensor *copy = tensors_put(
                file, scratch_printf("model.layers.%d%s", i, t->name + strlen("model.layers.0")),
                t->dtype, t->shape);
            if (i == live)
                copy->data = t->data;
        }
    tensors_save(file, path);
}

static void exactly_fifty_layers_run(void **state)
{
    (void)state;
    const df_sequence sequence = text_case("fixtures", "text_only", &arena);
    write_comfy_text_encoder("fixtures/" TEXT_MODEL, "comfy");
    const tensor *shallow = encode("comfy", &sequence);
    assert_holds(notes, "warning: comfy: a test model that stops after 3 layers");
    write_deep("deep", 51, 50);
    assert_true(tensor_error(encode("deep", &sequence), shallow) == 0);
    assert_string_equal(notes, "");
    write_deep("deep", 50, 49);
    assert_true(tensor_error(encode("deep", &sequence), shallow) > 0.1);
    write_deep("deep", 49, 0);
    assert_refused(encode_with("deep", text_setting(cpu), &sequence, &(tensor *){NULL}),
                   "deep: it has 49 layers, but the result of layer 50 is wanted");
}

static void set_in_file(const char *path, const char *within, const char *key, const char *value)
{
    json_t *json = scratch_keep(json_load_file(path, 0, NULL));
    json_object_set_new(within ? json_object_get(json, within) : json, key, json_string(value));
    assert_int_equal(json_dump_file(json, path, 0), 0);
}

static void only_unused_shards_may_be_missing(void **state)
{
    (void)state;
    static const char *const unused[] = {"model.language_model.layers.50.mlp.up_proj.weight",
                                         "model.language_model.norm.weight", "lm_head.weight"};
    const char *index = "part/model.safetensors.index.json";
    const df_sequence sequence = text_case("fixtures", "text_only", &arena);
    copy_folder("fixtures/" TEXT_MODEL, "part");
    for (size_t i = 0; i < DF_COUNT(unused); i++)
        set_in_file(index, "weight_map", unused[i], "absent.safetensors");
    assert_true(
        tensor_error(encode("part", &sequence), encode("fixtures/" TEXT_MODEL, &sequence)) == 0);
    set_in_file(index, "weight_map", "model.language_model.layers.49.mlp.up_proj.weight",
                "absent.safetensors");
    assert_refused(encode_with("part", text_setting(cpu), &sequence, &(tensor *){NULL}),
                   "absent.safetensors: this shard is missing");
}

static void configure(const char *text_config)
{
    copy_folder("fixtures/" TEXT_MODEL, "tuned");
    json_t *config = scratch_keep(json_load_file("tuned/config.json", 0, NULL));
    json_object_set_new(config, "text_config", json_loads(text_config, 0, NULL));
    assert_int_equal(json_dump_file(config, "tuned/config.json", 0), 0);
}

static void the_config_is_followed_or_refused(void **state)
{
    (void)state;
    const df_sequence sequence = text_case("fixtures", "text_only", &arena);
    const tensor *usual = encode("fixtures/" TEXT_MODEL, &sequence);
    configure("{\"rope_scaling\": null}");
    assert_true(tensor_error(encode("tuned", &sequence), usual) == 0);
    configure("{\"rope_theta\": 100}");
    const tensor *turned = encode("tuned", &sequence);
    assert_true(tensor_error(turned, usual) > 1e-3);
    configure("{\"rope_parameters\": {\"rope_theta\": 100.0}}");
    assert_true(tensor_error(encode("tuned", &sequence), turned) == 0);

    /* Every norm then gives next to nothing, which leaves the tokens' own embeddings. */
    configure("{\"rms_norm_eps\": 1e30}");
    const tensor *bare = encode("tuned", &sequence);
    const float *table = tensor_floats(
        tensors_get(tensors_load("tuned"), "model.language_model.embed_tokens.weight"));
    const int64_t width = bare->count / sequence.count;
    for (int64_t i = 0; i < sequence.count; i++)
        assert_true(relative_error(tensor_floats(bare) + i * width, table + sequence.ids[i] * width,
                                   width) <= 1e-6);

    static const char *const refused[][2] = {
        {"{\"rms_norm_eps\": 0}", "rms_norm_eps must be a positive number"},
        {"{\"rope_theta\": \"5e6\"}", "rope_theta must be a positive number"},
        {"{\"rope_scaling\": {\"rope_type\": \"yarn\"}}", "rope_type is \"yarn\""},
        {"{\"rope_scaling\": {\"mrope_section\": [16, 24, 24]}}", "mrope_section is [16,24,24]"}};
    for (size_t i = 0; i < DF_COUNT(refused); i++) {
        configure(refused[i][0]);
        assert_refused(encode_with("tuned", text_setting(cpu), &sequence, &(tensor *){NULL}),
                       refused[i][1]);
    }
}

static bool follow(void *user, const df_progress *progress)
{
    double *seen = user; /* the fractions of the two stages, and the one at which to cancel */
    const int stage = strcmp(progress->stage, "encoding text") == 0;
    assert_true(progress->fraction >= seen[stage]);
    seen[stage] = progress->fraction;
    return progress->fraction < seen[2];
}

static void threads_and_chunks_change_no_bit(void **state)
{
    (void)state;
    const df_sequence sequence = synthesise_text_case("m", &df_format_bf16, true, &arena);
    df_device *single = NULL;
    assert_ok(df_device_open("cpu", 1, &single, &test_error));
    df_stage_context setting = text_setting(single);
    for (int group = DF_CHUNK_ROWS; group < DF_CHUNK_GROUPS; group++)
        setting.engine.fixed_chunks[group] = 4 + group;
    tensor *got = NULL;
    assert_ok(encode_with("m", setting, &sequence, &got));
    assert_true(tensor_error(got, encode("m", &sequence)) == 0);
    df_device_close(single);
}

static void it_plans_reports_and_stops(void **state)
{
    (void)state;
    const df_sequence sequence = synthesise_text_case("m", &df_format_bf16, true, &arena);
    double seen[3] = {0, 0, 2};
    df_stage_context plan = text_setting(cpu), setting = text_setting(cpu);
    tensor *got = NULL;
    setting.observer = &(df_observer){seen, follow};
    assert_ok(encode_with("m", setting, &sequence, &got));
    assert_true(seen[0] > 0.999 && seen[1] > 0.999);

    df_shown sizes = sequence.shown[0];
    df_sequence planned = sequence;
    sizes.pictures.rgb = NULL;
    planned.shown = &sizes;
    plan.plan_only = true;
    assert_ok(encode_with("m", plan, &planned, &got));
    assert_true(plan.cost->operations > 0 && plan.cost->operations == setting.cost->operations);
    assert_int_equal(plan.cost->host_bytes, setting.cost->host_bytes);
    plan.engine.budget = DF_MIB;
    assert_refused(encode_with("m", plan, &planned, &got), "not enough memory");

    seen[0] = seen[1] = 0;
    seen[2] = 0.5;
    assert_int_equal(encode_with("m", setting, &sequence, &got), DF_CANCELLED);
    assert_true(seen[0] < 1 && seen[1] == 0);
}

static void text_needs_no_tower(void **state)
{
    (void)state;
    const df_sequence sequence = synthesise_text_case("m", &df_format_bf16, false, &arena);
    rewrite("m", "blind", EDITS(DROP("visual.*")));
    const tensor *want = encode("m", &sequence);
    assert_string_equal(notes, "");
    assert_true(tensor_error(encode("blind", &sequence), want) == 0);
    assert_holds(notes, "blind: it has no vision tower");
}

static void wrong_and_damaged_models_are_refused(void **state)
{
    (void)state;
    const struct {
        edit edit;
        const char *cause;
    } cases[] = {
        {METADATA(DF_TEXT_LAYERS_KEY, NULL), "it has 4 layers, but the result of layer 50"},
        {METADATA(DF_TEXT_LAYERS_KEY, "0"), "layer 0 is wanted"},
        {DROP(LAYER "*"), "the tensor " LAYER "input_layernorm.weight is missing"},
        {PUT(LAYER "mlp.up_proj.weight", DF_BF16, 128, 32), "up_proj is [128, 32], but"},
        {PUT(LAYER "self_attn.q_norm.weight", DF_BF16, 64), "call for [128]"},
        {PUT(LAYER "mlp.up_proj.weight", DF_I8, 128, 64), "no quantisation descriptor"},
        {PUT("model.layers.0.self_attn.q_proj.weight", DF_BF16, 384, 64), "multiple of 256"},
        {PUT("model.embed_tokens.weight", DF_BF16, 300, 64),
         "has 300 tokens, but the tokenizer has 315"},
        {PUT("model.embed_tokens.weight", DF_BF16, 2000, 64), "from different models"},
        {PUT("model.embed_tokens.pre_quant_scale", DF_BF16, 64), "rotated or scaled columns"},
        {DROP("visual.*"), "it has no vision tower; keyframes and references need"},
        {DROP("visual.blocks.2.attn.qkv.bias"), "visual.blocks.2.attn.qkv.bias is missing"},
        {PUT("visual.pos_embed.weight", DF_BF16, 50, 72), "call for [49, 72]"},
        {METADATA("minimax_h3_te", NULL), "4 blocks, not 27"},
        {METADATA("minimax_h3_te", "{\"num_hidden_layers\": 24}"), "num_hidden_layers is 24"},
        {METADATA("minimax_h3_te", "{\"output\": \"normalized\"}"), "output is"},
        {METADATA("minimax_h3_te", "{"), "minimax_h3_te in its metadata"},
        {METADATA("minimax_h3_te", "{\"deepstack_visual_indexes\": [0, 1]}"), "each of its 3"},
        {METADATA("minimax_h3_te", "{\"deepstack_visual_indexes\": [0, 1, 4]}"), "each of its 3"},
    };
    const df_sequence sequence = synthesise_text_case("m", &df_format_bf16, true, &arena);
    const df_stage_context setting = text_setting(cpu);
    tensor *got = NULL;
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("m", "broken", EDITS(cases[i].edit));
        assert_refused(encode_with("broken", setting, &sequence, &got), cases[i].cause);
        assert_holds(test_error.message, "broken: ");
    }
    assert_refused(encode_with("fixtures/dit/official", setting, &sequence, &got),
                   "it is an H3 diffusion transformer (DiT), not a text encoder");
    assert_refused(encode_with("fixtures/" TEXT_MODEL "/model-00001-of-00002.safetensors", setting,
                               &sequence, &got),
                   "one shard of several");
    copy_folder("fixtures/" TEXT_MODEL, "other");
    set_in_file("other/config.json", NULL, "model_type", "qwen3");
    assert_refused(encode_with("other", setting, &sequence, &got), "describes a qwen3 model");
}

static void a_result_that_is_not_finite_is_an_error(void **state)
{
    (void)state;
    static const char *const damaged[] = {LAYER "self_attn.k_proj.weight",
                                          "visual.deepstack_merger_list.2.norm.bias"};
    const df_sequence sequence = synthesise_text_case("m", &df_format_bf16, true, &arena);
    for (size_t i = 0; i < DF_COUNT(damaged); i++) {
        rewrite("m", "broken", EDITS(SET(damaged[i], i ? INFINITY : NAN)));
        assert_int_equal(encode_with("broken", text_setting(cpu), &sequence, &(tensor *){NULL}),
                         DF_FAILED);
        assert_holds(test_error.message, "broken: the text encoder gave a non-finite value");
    }
}

static int enter(void **state)
{
    return scratch_enter(state) || df_device_open("cpu", 3, &cpu, NULL) != DF_OK;
}

static int leave(void **state)
{
    df_device_close(cpu);
    df_arena_free(&arena);
    return scratch_leave(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantised_models_give_the_results_of_their_decoded_weights),
        cmocka_unit_test(the_h3_preset_has_the_tensors_of_the_published_files),
        cmocka_unit_test(exactly_fifty_layers_run),
        cmocka_unit_test(the_config_is_followed_or_refused),
        cmocka_unit_test(only_unused_shards_may_be_missing),
        cmocka_unit_test(threads_and_chunks_change_no_bit),
        cmocka_unit_test(it_plans_reports_and_stops),
        cmocka_unit_test(text_needs_no_tower),
        cmocka_unit_test(wrong_and_damaged_models_are_refused),
        cmocka_unit_test(a_result_that_is_not_finite_is_an_error),
    };
    return cmocka_run_group_tests(tests, enter, leave);
}
