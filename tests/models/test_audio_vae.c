/* What opening an audio VAE accepts and refuses. */
#include <unistd.h>

#include "support/audio.h"
#include "support/program.h"

#define MODEL "fixtures/" AUDIO_MODEL
#define CONFIG(text) METADATA("minimax_h3_audio_vae", text)

static void refuse(const char *path, const char *fragment)
{
    audio_rig *rig = NULL;
    assert_refused(audio_open(path, NULL, &rig), fragment);
    assert_true(df_starts_with(test_error.message, path));
    audio_close(rig);
}

static void damaged_decoders_are_refused(void **state)
{
    (void)state;
    const struct {
        edit edits[MAX_EDITS];
        const char *fragment;
    } cases[] = {
        {{DROP("decoder.ups.6.*")}, "decoder.ups.6.0.weight is missing"},
        {{DROP("decoder.resblocks.20.convs2.2.bias")}, "convs2.2.bias is missing"},
        {{DROP("decoder.activation_post.upsample.*")}, "upsample.filter is missing"},
        {{RENAME("decoder.conv_pre.weight", "decoder.conv_pre.weight_v")}, "weight_g is missing"},
        {{PUT("dec_in_proj.weight", DF_F32, 192, 8, 1)}, "must be F32, F16 or BF16 [192, 32, 1]"},
        {{PUT("dec_in_proj.weight", DF_F32, 0, 32, 1)}, "no layer's shape"},
        {{PUT("decoder.conv_pre.weight", DF_F32, 24, 192)}, "no layer's shape"},
        {{PUT("decoder.conv_pre.weight", DF_I8, 24, 192, 7)}, "is I8"},
        {{PUT("decoder.conv_post.weight", DF_F32, 1, 2, 6)}, "[1, 2, 7]"},
        {{PUT("decoder.conv_post.weight", DF_F32, 1, 2, 65)}, "[1, 2, 7]"},
        {{PUT("decoder.ups.0.0.weight", DF_F32, 24, 20, 8)}, "[24, 20, 9]"},
        {{PUT("decoder.conv_post.bias", DF_F32, 1)}, "the tensor decoder.conv_post.bias"},
        {{PUT("decoder.resblocks.21.convs1.0.bias", DF_F32, 1)}, "the tensor decoder.resblocks.21"},
        {{CONFIG("{")}, "its metadata"},
        {{CONFIG("{\"sample_rate\": 48000}")}, "sample_rate is 48000, but"},
        {{CONFIG("{\"kwargs\": {\"decoder_rates\": [2, 2, 2, 2, 2, 5, 5]}}")}, "decoder_rates"},
        {{CONFIG("{\"encoder_rates\": [2, 4]}")}, "encoder_rates"},
        {{CONFIG("{\"num_attention_heads\": 2}")}, "num_attention_heads"},
        {{CONFIG("{\"resblock_dilation_sizes\": [[1, 3, 5], [1, 3, 5], [1, 3, 9]]}")}, "dilation"},
        {{CONFIG("{\"latents_mean\": [0]}")}, "latents_mean must be 32 finite numbers"},
        {{CONFIG(NULL), SET("latents_std", 0)}, "latents_std must be 32 positive numbers"},
        {{CONFIG(NULL), DROP("latents_std")}, "it has latents_mean but no latents_std"},
        {{CONFIG("{\"kwargs\": {\"decoder_type\": \"dac\"}}")}, "decoder_type is \"dac\""},
        {{PUT("pre_block.attn.k_bias", DF_F32, 192)}, "the tensor pre_block.attn.k_bias"},
    };
    audio_write_comfy(MODEL, "comfy");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("comfy", "edited", cases[i].edits);
        refuse("edited", cases[i].fragment);
    }
    refuse("fixtures/dit/comfy.safetensors", "(DiT), but --audio-vae needs an audio VAE");
}

static void the_files_beside_the_weights_are_read(void **state)
{
    (void)state;
    copy_folder(MODEL, "vae");
    write_text("vae/metadata.json", "{\"metadata\": {\"kwargs\": {\"sample_rate\": 44100}}}");
    refuse("vae", "sample_rate");
    write_text("vae/config.json", "<html>");
    refuse("vae/model.safetensors", "config.json");
    assert_int_equal(unlink("vae/metadata.json") | unlink("vae/config.json"), 0);

    audio_rig *bare = NULL;
    assert_ok(audio_open("vae", NULL, &bare));
    assert_holds(bare->notes.text, "so H3's published ones are used");
    assert_true(bare->vae->mean[0] == -0.020211687f && bare->vae->deviation[31] == 1.5613768f);
    audio_close(bare);
}

static void statistics_come_from_the_metadata_first(void **state)
{
    (void)state;
    audio_write_comfy(MODEL, "comfy");
    for (int listed = 0; listed < 2; listed++) {
        audio_rig *rig = NULL;
        rewrite("comfy", "edited",
                EDITS(SET("latents_std", 77), listed ? (edit){0} : CONFIG(NULL)));
        assert_ok(audio_open("edited", NULL, &rig));
        assert_int_equal(rig->vae->deviation[DF_AUDIO_CHANNELS - 1] == 77, !listed);
        audio_close(rig);
    }
}

static void the_encoder_is_optional_until_it_is_needed(void **state)
{
    (void)state;
    const struct {
        edit edits[MAX_EDITS];
        const char *fragment;
    } cases[] = {
        {{DROP("encoder.*"), DROP("pre_block.*")}, "encoder.block.0.weight is missing"},
        {{PUT("encoder.block.1.block.4.weight", DF_F32, 4, 2, 5)}, "[4, 2, 4]"},
    };
    df_device *device = NULL;
    assert_ok(df_device_open("cpu", 1, &device, &test_error));
    audio_write_comfy(MODEL, "comfy");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        audio_rig *rig = NULL;
        rewrite("comfy", "edited", cases[i].edits);
        assert_ok(audio_open("edited", device, &rig));
        assert_true(audio_case_error(rig, "fixtures/pipeline/audio_decode_single.safetensors") <=
                    5e-5);
        rig->setting.plan_only = true;
        assert_refused(df_encode_audio(&rig->setting, rig->vae, (df_sound){1}, NULL),
                       cases[i].fragment);
        assert_holds(test_error.message, "edited: a reference with sound needs");
        audio_close(rig);
    }
    df_device_close(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_decoders_are_refused),
        cmocka_unit_test(the_files_beside_the_weights_are_read),
        cmocka_unit_test(statistics_come_from_the_metadata_first),
        cmocka_unit_test(the_encoder_is_optional_until_it_is_needed),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
