/* Files as other tools write them, against what those tools' users get. It needs the folders `wild`
 * and `shortcuts` among the cases, and the forms that scripts/wild-forms makes from them. */
#include <unistd.h>

#include "base/file.h"
#include "support/clip_case.h"
#include "support/layouts.h"
#include "support/tensors.h"

#define DENOISE "denoise " ANEW "--device cpu --precision f32 -o out --request cases/dit/"
#define TINY DENOISE "tiny.request.safetensors "
#define T2VA DENOISE "t2va.request.safetensors "
#define FULL "--diffusion-model cases/dit/comfy.safetensors "
#define PRUNED "--diffusion-model cases/dit/comfy_pruned.safetensors "
#define SNAPSHOT "cases/pipeline/tiny-h3/FL2VA"
#define GENERATE                                                                                   \
    "generate " ANEW "--device cpu --precision f32 --seed 5 -W 64 --frames 22 --steps 2 "          \
    "--prompt-file prompt --save-latents out -o clip.safetensors "
#define DENOISE_LIMIT 5e-5
#define SHORTCUT_LIMIT 2e-5
#define GENERATE_LIMIT 1e-3

static const char *forms;

static int enter(void **state)
{
    return scratch_enter(state) || symlink(forms, "forms");
}

/* What the form's script said to pass. */
static const char *form(const char *name)
{
    const file_bytes path = read_file(scratch_printf("forms/%s.path", name));
    return scratch_printf("forms/%.*s", (int)path.size - 1, path.data);
}

static void require_result(const char *command, const char *expected, double limit)
{
    const char *path = scratch_printf("cases/%s.expected.safetensors", expected);
    run_ok("%s", command);
    print_message("%s: video %.1e, audio %.1e\n", expected, file_error("out", path, "video"),
                  file_error("out", path, "audio"));
    require_close_latents("out", path, limit, command);
}

static void dits_match(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"wan2gp-int8", "dit/quantised/t2va.int8_convrot"},
                                           {"interleaved-file", "dit/t2va"},
                                           {"diffusers-pruned", "dit/t2va.pruned"}};
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        require_result(scratch_printf(T2VA "--steps 4 --diffusion-model %s", form(cases[i][0])),
                       cases[i][1], DENOISE_LIMIT);
    require_result(TINY "--steps 4 --diffusion-model cases/wild/pruned_nf4.safetensors",
                   "wild/pruned_nf4", DENOISE_LIMIT);
}

static void adapters_match(void **state)
{
    (void)state;
    const char *const cases[][3] = {
        {"peft_folder", "/adapter_model.safetensors", FULL},
        {"peft_folder", "", FULL},
        {"rslora", ".safetensors", FULL},
        {"transformer_ref", ".safetensors", FULL},
        {"gate_first", ".safetensors", FULL},
        {"fasth3_dense", ".safetensors", FULL},
        {"dora", "/adapter_model.safetensors", FULL},
        {"lokr_full", ".safetensors", PRUNED},
        {"lokr_low_rank", ".safetensors", PRUNED},
        {"diffsynth_planar", ".safetensors", PRUNED "--lora-qkv-layout planar"},
        {"turbo_adaln", ".safetensors", scratch_printf("--diffusion-model %s", form("with-basis"))},
        {"turbo_adaln", ".safetensors",
         PRUNED "--time-embedding cases/wild/adaln_affine.safetensors"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        require_result(scratch_printf(TINY "--steps 4 --lora cases/wild/%s%s %s", cases[i][0],
                                      cases[i][1], cases[i][2]),
                       scratch_printf("wild/%s", cases[i][0]), DENOISE_LIMIT);
    run_refused("--lora-qkv-layout", TINY PRUNED "--lora cases/wild/diffsynth_planar.safetensors");
    require_result(scratch_printf(TINY FULL "--lora %s", form("pdd")), "wild/pdd", DENOISE_LIMIT);
}

/* With no option but the file. */
static void fasth3_s_adapters_match(void **state)
{
    (void)state;
    static const char *const kinds[] = {"dense", "vsa"};
    for (size_t i = 0; i < DF_COUNT(kinds); i++) {
        const char *name = scratch_printf("shortcuts/fasth3_%s", kinds[i]);
        const char *lora = scratch_printf("--lora cases/%s.adapter.safetensors", name);
        require_result(scratch_printf(T2VA FULL "%s", lora), name, SHORTCUT_LIMIT);
        run_refused("time_embedder", T2VA PRUNED "%s --lora-allow-unused", lora);
    }
}

static void rearranged_encoders_and_vaes_match(void **state)
{
    (void)state;
    const char *vaes = form("bare-vaes");
    const char *const cases[][2] = {
        {"end_to_end/1", scratch_printf("--llm %s", form("gguf-folded"))},
        {"end_to_end/0", scratch_printf("--llm %s", form("llama-cpp"))},
        {"end_to_end/1", scratch_printf("--llm %s", form("llama-cpp"))},
        {"end_to_end/0", scratch_printf("--vae %s/video_vae.safetensors", vaes)},
        {"end_to_end/0", scratch_printf("--audio-vae %s/audio_vae.safetensors", vaes)},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        check_clip_case(
            "cases", cases[i][0],
            scratch_printf("-d " SNAPSHOT " --precision f32 --encoding-cache off %s", cases[i][1]),
            F32_CLIP);
}

static void quantised_encoders_match(void **state)
{
    (void)state;
    write_text("prompt", "A paper boat spins in a gutter.");
    require_result(scratch_printf(GENERATE "-d " SNAPSHOT " -H 32 --llm %s", form("fp8-blocks")),
                   "wild/fp8_blocks", GENERATE_LIMIT);
    write_text("prompt", "<Picture 1> sways.");
    require_result(scratch_printf(GENERATE "-d " SNAPSHOT " -H 96 --llm %s --first-frame "
                                           "cases/pipeline/e2e_first_frame.first_frame.png",
                                  form("quanto")),
                   "wild/quanto", GENERATE_LIMIT);
}

static void a_prompt_s_embedding_matches(void **state)
{
    (void)state;
    const char *models = lay_out_comfyui("cases");
    copy_folder("cases/wild/embeddings", COMFYUI_MODELS "/embeddings");
    write_text("prompt", "embedding:paper_cut A paper boat spins in a gutter.");
    require_result(scratch_printf(GENERATE "-d %s -H 32", models), "wild/embedding",
                   GENERATE_LIMIT);
}

int main(void)
{
    forms = getenv("DITFUSE_TEST_FORMS");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dits_match),
        cmocka_unit_test(adapters_match),
        cmocka_unit_test(fasth3_s_adapters_match),
        cmocka_unit_test(rearranged_encoders_and_vaes_match),
        cmocka_unit_test(quantised_encoders_match),
        cmocka_unit_test(a_prompt_s_embedding_matches),
    };
    if (!forms || !df_path_is_folder(forms))
        return skip_program("the cases have no folder `wild`");
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
