/* A property of every part, in every layout and format: with one more tensor, it is refused by that
 * tensor's name, unless that is known to be harmless. */
#include <string.h>

#include "models/dit/dit.h"
#include "support/audio.h"
#include "support/gguf_files.h"
#include "support/program.h"
#include "support/text.h"
#include "support/video.h"

#define TRIALS (runs_whole() ? 60 : 10)

typedef struct part {
    tensor_file *file;
    const char *beside; /* the text encoder whose mmproj it is, if it is one */
} part;

/* A network that only pictures or sound need keeps its refusal until a clip has those. */
static df_status postponed(const df_error *problem)
{
    return problem->message[0] ? df_bad_input(&test_error, "%s", problem->message) : DF_OK;
}

static df_status bind_any(const df_checkpoint *c, df_arena *arena)
{
    df_text_encoder *text = NULL;
    df_video_vae *video = NULL;
    df_audio_vae *audio = NULL;
    switch (df_identify(c).part) {
    case DF_PART_TEXT_ENCODER:
        DF_TRY(df_text_encoder_open(c, NULL, arena, &text, &test_error));
        return postponed(&text->blindness);
    case DF_PART_VIDEO_VAE:
        DF_TRY(df_video_vae_open(c, NULL, arena, &video, &test_error));
        return postponed(&video->encoder_problem);
    case DF_PART_AUDIO_VAE:
        DF_TRY(df_audio_vae_open(c, NULL, arena, &audio, &test_error));
        return postponed(&audio->encoder_problem);
    default:
        return df_dit_bind(c, (df_dit_options){0}, NULL, arena, &(df_dit){0}, &test_error);
    }
}

static df_status try_part(part p)
{
    df_checkpoint c;
    df_arena arena = {0};
    (p.beside ? save_gguf : tensors_save)(p.file, "part");
    assert_ok(df_checkpoint_open(p.beside ? p.beside : "part", NULL, &c, &test_error));
    if (p.beside)
        assert_ok(df_checkpoint_add_file(&c, "part", &test_error));
    const df_status status = bind_any(&c, &arena);
    df_arena_free(&arena);
    df_checkpoint_close(&c);
    return status;
}

static int64_t below(df_random *random, int64_t limit)
{
    return (int64_t)(df_random_next(random) % (uint64_t)limit);
}

/* Mostly a layer's name and a dot, but also that of a block, a network, or nothing. */
static const char *random_stem(const tensor_file *file, df_random *random)
{
    int64_t count = 0;
    const tensor *t = file->first;
    require(t, "the file is empty");
    for (const tensor *each = t; each; each = each->next)
        if (!strstr(each->name, "logs_proj") && below(random, ++count) == 0)
            t = each;
    const char *weight = strstr(t->name, ".weight");
    int64_t length = weight ? weight + 1 - t->name : 0;
    if (!weight || below(random, 4) == 0)
        length = below(random, (int64_t)strlen(t->name));
    while (length > 0 && t->name[length - 1] != '.')
        length--;
    return scratch_printf("%.*s", (int)length, t->name);
}

static void require_property(part p, uint64_t seed)
{
    /* Every format's scales, which belong to no other, and names that nothing has. */
    static const char *const suffixes[] = {"weight_scale",
                                           "weight_scale_2",
                                           "weight_scale_inv",
                                           "weight._scale",
                                           "weight._shift",
                                           "scale_weight",
                                           "weight_s_rel",
                                           "weight_s_channel",
                                           "weight_codebook",
                                           "scales",
                                           "biases",
                                           "weight.absmax",
                                           "weight.quant_map",
                                           "weight.nested_absmax",
                                           "output_scale",
                                           "weight_zero_point",
                                           "g_idx",
                                           "extra.weight",
                                           "__mark__"};
    static const df_dtype types[] = {DF_F32, DF_BF16, DF_U8, DF_I32};
    df_random random = {seed};
    assert_ok(try_part(p));
    for (int trial = 0; trial < TRIALS;) {
        const char *stem = random_stem(p.file, &random);
        const char *suffix = suffixes[below(&random, DF_COUNT(suffixes))];
        const char *name = scratch_printf("%s%s", stem, suffix);
        if (tensors_find(p.file, name))
            continue;
        const df_dtype type = types[below(&random, p.beside ? 2 : DF_COUNT(types))];
        tensors_put(p.file, name, type, DF_SHAPE(below(&random, 3) + (p.beside != NULL)));
        const df_status status = try_part(p);
        /* A layer's own errors name it first, and the tensor by its suffix. */
        const char *message = test_error.message;
        const char *layer = scratch_printf("layer %.*s:", (int)strlen(stem) - 1, stem);
        require(status == DF_BAD_INPUT &&
                    (strstr(message, name) || (strstr(message, layer) && strstr(message, suffix))),
                "seed %d, %s: %s", (int)seed, name, status == DF_OK ? "accepted" : message);
        tensors_drop(p.file, name);
        trial++;
    }
}

static void one_more_tensor_is_refused_in_every_layout(void **state)
{
    (void)state;
    write_comfy_text_encoder("fixtures/" TEXT_MODEL, "text");
    vae_save_as_diffusers("fixtures/" VIDEO_VAE, "video");
    audio_write_comfy("fixtures/" AUDIO_MODEL, "audio");
    static const char *const paths[] = {"fixtures/dit/comfy_pruned.safetensors",
                                        "fixtures/dit/diffusers",
                                        "text",
                                        "video",
                                        "fixtures/" VIDEO_VAE,
                                        "audio",
                                        "fixtures/" AUDIO_MODEL};
    for (size_t i = 0; i < DF_COUNT(paths); i++)
        require_property((part){tensors_load(paths[i])}, i);
    const llama_cpp_files files = llama_cpp_encoder();
    save_gguf(files.model, "model.gguf");
    require_property((part){files.mmproj, "model.gguf"}, DF_COUNT(paths));
}

static void one_more_scale_is_refused_in_every_format(void **state)
{
    (void)state;
    for (int id = DF_FORMAT_BF16; id < DF_FORMAT_Q8_0; id++) {
        const char *name = id == DF_FORMAT_INT8 ? "int8-convrot" : df_weight_formats[id]->name;
        static const char *const parts[] = {"dit --blocks 1 --heads 1", "llm", "vae"};
        for (int i = 0; i < 3; i++) {
            if (!in_sample(id + i, 3))
                continue;
            run_ok("synth --part %s --format %s -o random", parts[i], name);
            require_property((part){tensors_load("random")},
                             (uint64_t)100 * (uint64_t)id + (uint64_t)i);
        }
    }
}

static void what_published_files_hold_besides_is_harmless(void **state)
{
    (void)state;
    static const struct {
        const char *path, *names[5];
    } cases[] = {
        {"fixtures/dit/quantised/pruned_int8_convrot.safetensors",
         {"rope.inv_freq", "blocks.0.mlp.fc1.input_scale"}},
        {"text",
         {"lm_head.weight", "model.norm.weight", "model.layers.63.mlp.up_proj.weight_scale_inv",
          "visual.rotary_pos_emb.inv_freq"}},
        {"fixtures/" VIDEO_VAE, {"decoder.mask_token", "loss.logvar"}},
        {"fixtures/" AUDIO_MODEL, {"logs_proj.weight", "pre_block.attn.zero_k_bias"}},
    };
    write_comfy_text_encoder("fixtures/" TEXT_MODEL, "text");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        tensor_file *file = tensors_load(cases[i].path);
        for (const char *const *name = cases[i].names; *name; name++)
            tensor_set(tensors_put(file, *name, DF_F32, DF_SHAPE(1)), 0, 1);
        assert_ok(try_part((part){file}));
    }
}

/* The fixture's video VAE needs its config. */
static int enter(void **state)
{
    if (scratch_enter(state))
        return 1;
    write_text("config.json", "{\"norm_num_groups\": 4}");
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_more_tensor_is_refused_in_every_layout),
        cmocka_unit_test(one_more_scale_is_refused_in_every_format),
        cmocka_unit_test(what_published_files_hold_besides_is_harmless),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
