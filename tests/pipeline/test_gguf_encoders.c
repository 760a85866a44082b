/* Text encoders as llama.cpp's and unsloth's converters write them, and finding their towers. */
#include <stdio.h>
#include <unistd.h>

#include "models/identify.h"
#include "support/clip_case.h"
#include "support/gguf_files.h"
#include "support/layouts.h"
#include "support/text.h"

#define FOLDER COMFYUI_MODELS "/text_encoders/"
#define OWN FOLDER "qwen3vl_32b_minimax_h3_bf16.safetensors"
#define MODEL FOLDER "Qwen3VL.gguf"
#define MMPROJ FOLDER "mmproj.gguf"
#define GENERATE "generate -d " COMFYUI_MODELS " "
#define WORDS GENERATE "-p a -W 32 -H 32 --frames 5 --steps 1 "
#define PICTURE WORDS "--first-frame fixtures/pipeline/text_wide.png "
#define LLM "--llm " MODEL " "

static df_device *cpu;
static df_arena arena;

static int write_both(void **state)
{
    (void)state;
    for (const char **old = find_files(FOLDER "*.gguf"); *old; old++)
        unlink(*old);
    const llama_cpp_files files = llama_cpp_encoder();
    save_gguf(files.model, MODEL);
    save_gguf(files.mmproj, MMPROJ);
    return 0;
}

/* A film's two frames differ, so it shows how the patch kernel is laid out. */
static void require_upstream_s_result(const tensor_file *file)
{
    const df_sequence sequence = text_case("fixtures", "text_references", &arena);
    tensor *got = NULL;
    save_gguf(file, "whole.gguf");
    assert_ok(encode_with("whole.gguf", text_setting(cpu), &sequence, &got));
    const tensor_file *want = tensors_load("fixtures/pipeline/text_references.safetensors");
    const double error = tensor_error(got, tensors_get(want, "prompt_embeds"));
    require(error <= 5e-5, "%g from upstream", error);
}

static void a_folded_patch_kernel_matches_upstream(void **state)
{
    (void)state;
    tensor_file *file = tensors_load(OWN);
    tensor *kernel = tensors_get(file, "visual.patch_embed.proj.weight");
    kernel->shape = DF_SHAPE(3 * kernel->shape.dims[0], 2, 16, 16);
    require_upstream_s_result(file);
}

static void llama_cpp_s_names_match_upstream(void **state)
{
    (void)state;
    const llama_cpp_files files = llama_cpp_encoder();
    for (const tensor *t = files.mmproj->first; t; t = t->next)
        tensors_put(files.model, t->name, t->dtype, t->shape)->data = t->data;
    require_upstream_s_result(files.model);
    const outcome result = check_clip_case("fixtures", "end_to_end/1",
                                           "-d " COMFYUI_MODELS " --precision f32 " LLM, F32_CLIP);
    assert_holds(result.err, "vision tower: " MMPROJ);
}

static const char *tower_of(const char *options)
{
    return report_text(run_report(PICTURE LLM "--dry-run %s", options), "files/mmproj");
}

static void the_one_tower_that_suits_is_found(void **state)
{
    (void)state;
    tensor_file *other = llama_cpp_encoder().mmproj;
    set_gguf_keys(other, "{'general.finetune': 'Thinking'}");
    save_gguf(other, FOLDER "mmproj-thinking.gguf");
    set_gguf_keys(other, "{'general.finetune': 'Instruct', 'clip.projector_type': 'gemma3'}");
    save_gguf(other, FOLDER "mmproj-gemma.gguf");
    assert_int_equal(symlink("mmproj.gguf", FOLDER "mmproj_link.gguf"), 0);
    assert_string_equal(tower_of(""), MMPROJ);
    assert_int_equal(unlink(FOLDER "mmproj_link.gguf"), 0);

    assert_int_equal(rename(MMPROJ, COMFYUI_MODELS "/vae/tower.gguf"), 0);
    assert_string_equal(tower_of(""), COMFYUI_MODELS "/vae/tower.gguf");
    assert_int_equal(unlink(COMFYUI_MODELS "/vae/tower.gguf"), 0);
    run_refused("name it with --mmproj", PICTURE LLM "--dry-run");
    run_ok(WORDS LLM "--dry-run");
    write_text(MMPROJ, "GGUF");
    run_refused("mmproj.gguf", PICTURE LLM "--dry-run");
}

static void parts_that_are_tuned_for_other_work_run_only_by_name(void **state)
{
    (void)state;
    tensor_file *thinking = llama_cpp_encoder().model;
    set_gguf_keys(thinking, "{'general.finetune': 'Thinking'}");
    save_gguf(thinking, FOLDER "thinking.gguf");
    const char *vae = report_text(run_report(WORDS LLM "--dry-run"), "files/vae");
    rewrite(vae, COMFYUI_MODELS "/vae/stills.safetensors", EDITS(METADATA("h3_t1_direct", "true")));
    assert_string_equal(report_text(run_report(WORDS LLM "--dry-run"), "files/vae"), vae);
    const outcome named = run_ok(WORDS "--dry-run --llm thinking.gguf --vae stills.safetensors");
    assert_holds(named.err, "is the Thinking model");
    assert_holds(named.err, "is tuned for single pictures");
    df_checkpoint file;
    assert_ok(df_checkpoint_open(FOLDER "thinking.gguf", NULL, &file, &test_error));
    assert_false(df_part_is_h3(&file, DF_PART_TEXT_ENCODER));
    df_checkpoint_close(&file);
    assert_int_equal(unlink(FOLDER "thinking.gguf"), 0);
    assert_int_equal(unlink(COMFYUI_MODELS "/vae/stills.safetensors"), 0);
}

static void among_several_towers_the_user_chooses(void **state)
{
    (void)state;
    copy_file(MMPROJ, FOLDER "mmproj-F16.gguf");
    const outcome result = run_refused("--mmproj", PICTURE LLM "--dry-run");
    assert_holds(result.err, "mmproj-F16.gguf");
    assert_holds(result.err, "mmproj.gguf");
    assert_null(json_object_get(report_at(run_report(WORDS LLM "--dry-run"), "files"), "mmproj"));
    assert_string_equal(tower_of("--mmproj mmproj-F16.gguf"), FOLDER "mmproj-F16.gguf");

    run_refused("a vision tower of its own", WORDS "--dry-run --mmproj " MMPROJ);
    run_refused("it is a text encoder, but --mmproj needs", WORDS LLM "--dry-run --mmproj " OWN);
    run_refused("(mmproj), but --llm needs", WORDS "--dry-run --llm " MMPROJ);
}

static void the_tower_is_part_of_a_clip_s_identity(void **state)
{
    (void)state;
#define MAKE PICTURE LLM "--embed-settings -o clip.safetensors "
    assert_string_equal(report_dump(run_report(MAKE ANEW), "prompt_cached"), "false");
    assert_string_equal(report_dump(run_report(MAKE ANEW), "prompt_cached"), "true");
    tensor_file *other = llama_cpp_encoder().mmproj;
    tensor_set(tensors_get(other, "mm.2.bias"), 0, 9);
    save_gguf(other, FOLDER "other.gguf");
#define AGAIN                                                                                      \
    GENERATE "--from clip.safetensors --first-frame fixtures/pipeline/text_wide.png "              \
             "--embed-settings -o again.safetensors "
    run_ok(AGAIN);
    assert_true(same_bytes("again.safetensors", "clip.safetensors"));

    run_refused("--overwrite", MAKE "--mmproj other.gguf");
    assert_string_equal(report_dump(run_report(AGAIN ANEW "--mmproj other.gguf"), "prompt_cached"),
                        "false");
    assert_true(file_error("again.safetensors", "clip.safetensors", "waveform") > 0);
    save_gguf(other, MMPROJ);
    run_refused("made with: llm", AGAIN ANEW);
}

static void keys_and_tensors_are_followed_or_refused(void **state)
{
    (void)state;
    static const struct {
        bool of_tower;
        const char *keys, *extra, *cause;
    } cases[] = {
        {false, "{'general.architecture': 'qwen3'}", NULL, "general.architecture is qwen3, not"},
        {false, "{'qwen3vl.rope.scaling.type': 'yarn'}", NULL, "rope.scaling.type is \"yarn\""},
        {false, "{'qwen3vl.rope.dimension_sections': [16, 24, 24, 0]}", NULL, "is [16,24,24,0]"},
        {false, "{'qwen3vl.rope.freq_base': -1}", NULL, "freq_base must be a positive number"},
        {false, "{'qwen3vl.expert_count': 8}", NULL, "the key qwen3vl.expert_count"},
        {false, "{'qwen3vl.n_deepstack_layers': 3}", NULL, "n_deepstack_layers is 3"},
        {false, "{}", "rope_freqs.weight", "the tensor rope_freqs.weight"},
        {true, "{'clip.projector_type': 'gemma3'}", NULL, "projector_type is \"gemma3\""},
        {true, "{'clip.vision.image_mean': [0.48, 0.46, 0.41]}", NULL, "image_mean is [0.48,"},
        {true, "{'clip.vision.n_wa_pattern': 8}", NULL, "the key clip.vision.n_wa_pattern"},
        {true, "{'clip.vision.is_deepstack_layers': [true, false, true]}", NULL, "does not mark"},
        {true, "{}", "v.pre_ln.weight", "the tensor v.pre_ln.weight"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const llama_cpp_files files = llama_cpp_encoder();
        tensor_file *changed = cases[i].of_tower ? files.mmproj : files.model;
        set_gguf_keys(changed, cases[i].keys);
        if (cases[i].extra)
            tensors_put(changed, cases[i].extra, DF_F32, DF_SHAPE(64));
        save_gguf(files.model, MODEL);
        save_gguf(files.mmproj, MMPROJ);
        run_refused(cases[i].cause, WORDS LLM "--dry-run --mmproj " MMPROJ);
    }

    const df_sequence sequence = text_case("fixtures", "text_only", &arena);
    tensor_file *model = llama_cpp_encoder().model;
    tensor *usual = NULL, *turned = NULL;
    set_gguf_keys(model, "{'qwen3vl.rope.freq_base': 100.0}");
    save_gguf(model, MODEL);
    assert_ok(encode_with(OWN, text_setting(cpu), &sequence, &usual));
    assert_ok(encode_with(MODEL, text_setting(cpu), &sequence, &turned));
    assert_true(tensor_error(turned, usual) > 1e-3);
}

static void the_first_part_of_a_split_file_stands_for_all(void **state)
{
    (void)state;
#define PART(n) FOLDER "split-0000" #n "-of-00002.gguf"
    tensor_file *first = llama_cpp_encoder().model, *second = tensors_new();
    for (const tensor *t = first->first; t; t = t->next)
        if (df_starts_with(t->name, "blk.2."))
            tensors_put(second, t->name, t->dtype, t->shape)->data = t->data;
    tensors_drop(first, "blk.2.*");
    set_gguf_keys(first, "{'split.no': 0, 'split.count': 2}");
    set_gguf_keys(second, "{'split.no': 1, 'split.count': 2}");
    save_gguf(first, PART(1));
    run_refused("split-00002-of-00002.gguf: this part of a split GGUF is missing",
                WORDS "--dry-run --llm " PART(1));
    save_gguf(second, PART(2));
    run_refused("name the first", "inspect " PART(2));

    const df_sequence sequence = text_case("fixtures", "text_only", &arena);
    tensor *whole = NULL, *split = NULL;
    assert_ok(encode_with(OWN, text_setting(cpu), &sequence, &whole));
    assert_ok(encode_with(PART(1), text_setting(cpu), &sequence, &split));
    assert_true(tensor_error(split, whole) == 0);
}

static void a_folder_s_search_and_inspect_know_them(void **state)
{
    (void)state;
    assert_string_equal(report_text(run_report(WORDS "--dry-run"), "files/llm"), OWN);
    assert_int_equal(rename(OWN, "aside"), 0);
    const json_t *files = report_at(run_report(PICTURE "--dry-run"), "files");
    assert_int_equal(rename("aside", OWN), 0);
    assert_string_equal(report_text(files, "llm"), MODEL);
    assert_string_equal(report_text(files, "mmproj"), MMPROJ);

    assert_string_equal(report_text(run_report("inspect " MMPROJ), "part"), "mmproj");
    assert_string_equal(report_dump(run_report("inspect " MODEL), "encoder"),
                        "{'formats': {'bf16': 21}, 'hidden_size': 64, 'layers': 3, 'layout': "
                        "'llama.cpp', 'mmproj': '" MMPROJ "', 'reads_pictures': true}");
    assert_int_equal(unlink(MMPROJ), 0);
    assert_holds(run_ok("inspect " MODEL).out, "pictures  no");
    rewrite(OWN, "odd", EDITS(PUT("model.extra", DF_F32, 1)));
    assert_holds(report_text(run_report("inspect odd"), "problem"), "the tensor model.extra");
}

static int enter(void **state)
{
    if (scratch_enter(state) || df_device_open("cpu", 2, &cpu, NULL) != DF_OK)
        return 1;
    lay_out_comfyui("fixtures");
    return 0;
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
        cmocka_unit_test(a_folded_patch_kernel_matches_upstream),
        cmocka_unit_test_setup(llama_cpp_s_names_match_upstream, write_both),
        cmocka_unit_test_setup(the_one_tower_that_suits_is_found, write_both),
        cmocka_unit_test_setup(parts_that_are_tuned_for_other_work_run_only_by_name, write_both),
        cmocka_unit_test_setup(among_several_towers_the_user_chooses, write_both),
        cmocka_unit_test_setup(the_tower_is_part_of_a_clip_s_identity, write_both),
        cmocka_unit_test_setup(keys_and_tensors_are_followed_or_refused, write_both),
        cmocka_unit_test_setup(the_first_part_of_a_split_file_stands_for_all, write_both),
        cmocka_unit_test_setup(a_folder_s_search_and_inspect_know_them, write_both),
    };
    return cmocka_run_group_tests(tests, enter, leave);
}
