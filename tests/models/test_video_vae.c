/* Opening the video VAE: where its statistics come from, what is refused, and synthetic files. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "models/video/config.h"
#include "support/media.h"
#include "support/video.h"

#define OFFICIAL "fixtures/" VIDEO_VAE
#define BLOCK "decoder.transformer_blocks."

static void refuse(const char *path, const char *fragment)
{
    vae_file file;
    assert_refused(vae_try_open(path, NULL, &file), fragment);
    assert_holds(test_error.message, path);
    vae_close(&file);
}

static float last_deviation(const char *path)
{
    vae_file *file = vae_open(path);
    const float deviation = file->vae->deviations[DF_VIDEO_CHANNELS - 1];
    vae_close(file);
    return deviation;
}

static void the_config_is_found_however_the_weights_are_named(void **state)
{
    (void)state;
    json_t *config = NULL;
    assert_ok(df_json_load(OFFICIAL "/../config.json", &config, &test_error));
    const float want = (float)report_number(scratch_keep(config), "latents_std/23");
    assert_true(last_deviation(OFFICIAL) == want);
    assert_true(last_deviation(OFFICIAL "/") == want);
    assert_true(last_deviation(OFFICIAL "/model.safetensors") == want);

    /* Hugging Face's cache holds links to files that lie elsewhere. */
    make_folder("snapshot");
    make_folder("snapshot/source");
    copy_file(OFFICIAL "/../config.json", "snapshot/config.json");
    copy_file(OFFICIAL "/model.safetensors", "blob");
    assert_int_equal(symlink("../../blob", "snapshot/source/model.safetensors"), 0);
    assert_int_equal(chdir("snapshot/source"), 0);
    const float found = last_deviation("model.safetensors");
    assert_int_equal(chdir("../.."), 0);
    assert_true(found == want);

    assert_int_equal(unlink("snapshot/config.json"), 0);
    vae_file bare;
    assert_ok(vae_try_open("snapshot/source", listen_for_notes(), &bare));
    assert_holds(notes, "so H3's published ones are used");
    assert_true(bare.vae->means[0] == 0.85809034f && bare.vae->deviations[23] == 2.6127844f);
    vae_close(&bare);
    write_text("snapshot/config.json", "{\"latents_std\": [1, 2]}");
    refuse("snapshot/source", "it has latents_std but no latents_mean");
    write_text("snapshot/config.json", "{\"latents_mean\": [1, 2]}");
    refuse("snapshot/source", "latents_mean must be 24 finite numbers");
    write_text("snapshot/config.json", "{\"latents_mean\": [");
    refuse("snapshot/source", "config.json");
}

static void a_file_with_its_own_statistics_ignores_configs(void **state)
{
    (void)state;
    vae_save_as_comfy(OFFICIAL, "comfy");
    make_folder("vae");
    write_text("vae/config.json", "{\"latents_mean\": [1, 2], \"vae_clip_length\": 9}");
    rewrite("comfy", "vae/m", EDITS(SET("latents_std", 3)));
    assert_true(last_deviation("vae/m") == last_deviation(OFFICIAL));

    vae_synthesise("random", df_video_vae_preset(DF_PRESET_TINY), &df_format_f16);
    rewrite("random", "vae/m", EDITS(SET("latents_std", 3), METADATA(DF_VAE_METADATA, NULL)));
    assert_true(last_deviation("vae/m") == 3);
    rewrite("vae/m", "m", EDITS(SET("latents_std", 0)));
    refuse("m", "latents_std must be 24 positive numbers");
    rewrite("vae/m", "m", EDITS(SET("latents_mean", NAN)));
    refuse("m", "latents_mean must be 24 finite numbers");
}

static void other_and_damaged_files_are_refused(void **state)
{
    (void)state;
    const struct {
        edit edits[MAX_EDITS];
        const char *fragment;
    } cases[] = {
        {{DROP(BLOCK "0.*")}, BLOCK "0.ff.w1.bias is missing"},
        {{DROP(BLOCK "1.scale2")}, BLOCK "1.scale2 is missing"},
        {{DROP("*.1.attn.to_qkv.bias")}, BLOCK "1.attn.to_qkv.bias is missing"},
        {{PUT("decoder.proj_out.weight", DF_F16, 1536, 256),
          PUT("decoder.proj_out.bias", DF_F16, 1536)},
         "decoder.proj_out is [1536, 256], but the model's other tensors call for [3072, 256]"},
        {{PUT("decoder.x_embedder.bias", DF_F16, 200)}, "200 outputs, but needs a multiple of 64"},
        {{PUT("post_quant_conv.weight", DF_F16, 24, 24, 3, 1, 1)}, "post_quant_conv is [24, 24, 3"},
        {{PUT(BLOCK "0.scale1", DF_I8, 256)}, BLOCK "0.scale1 is I8 [256]"},
        {{PUT(BLOCK "0.attn.norm_q.weight", DF_F16, 64)}, "norm_q.weight, which H3's video VAE"},
        {{PUT("latent_norm.weight", DF_F32, 24)}, "latent_norm.weight, which H3's video VAE"},
        {{METADATA(DF_VAE_METADATA, "{")}, "the metadata " DF_VAE_METADATA},
        {{METADATA(DF_VAE_METADATA, "{\"vae_tile_size\": 512}")}, "vae_tile_size is 512"},
        {{METADATA(DF_VAE_METADATA, "{\"causal_decoder\": true}")}, "causal_decoder is true"},
        {{METADATA(DF_VAE_METADATA, "{\"pixel_norm_type\": \"simple\"}")}, "is \"simple\""},
        {{METADATA(DF_VAE_METADATA, "{\"rope_dim_ratio\": 1.0}")}, "would run with 0.75"},
        {{METADATA(DF_VAE_METADATA, "{\"norm_num_groups\": 0}")}, "norm_num_groups"},
        {{METADATA(DF_VAE_METADATA, "{\"time_down\": [2, 2, 1, 1, 1, 1]}")},
         "time_down is [2,2,1,1,1,1], but this model would run with [1,2,2,1,1,1]"},
        {{METADATA(DF_VAE_METADATA, "{\"source_config\": {\"vit_decoder_kwargs\": "
                                    "{\"num_layers\": 3}}}")},
         "num_layers is 3, but this model would run with 2"},
    };
    vae_synthesise("random", df_video_vae_preset(DF_PRESET_TINY), &df_format_f16);
    tensor_file *decoder = tensors_load("random");
    tensors_drop(decoder, "encoder.*");
    tensors_save(decoder, "random");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("random", "m", cases[i].edits);
        refuse("m", cases[i].fragment);
    }
    refuse("fixtures/dit/comfy.safetensors",
           "it is an H3 diffusion transformer (DiT), but --vae needs a video VAE");
}

/* Only their headers, whose size depends on the metadata, separate these from the published files.
 */
static void the_full_preset_has_the_published_tensors(void **state)
{
    (void)state;
    static const struct {
        const df_weight_format *format;
        int tensors;
        int64_t bytes;
    } files[] = {{&df_format_f16, 562, 5207808496}, {&df_format_int8, 850, 2811065184}};
    for (size_t i = 0; i < DF_COUNT(files); i++) {
        df_writer writer = {0};
        df_video_vae_synthesise(&writer, DF_PRESET_H3, files[i].format, 1);
        const int64_t header = (int64_t)json_dumpb(writer.header, NULL, 0, JSON_COMPACT);
        assert_int_equal(writer.count, files[i].tensors);
        assert_in_range(writer.data_bytes + header, files[i].bytes - 3000, files[i].bytes);
        df_writer_free(&writer);
    }
}

static void an_int8_file_is_stored_as_the_published_one(void **state)
{
    (void)state;
    int quantised = 0;
    vae_synthesise("m", df_video_vae_preset(DF_PRESET_TINY), &df_format_int8);
    for (const tensor *t = tensors_load("m")->first; t; t = t->next) {
        const bool codes = df_starts_with(t->name, BLOCK) && df_ends_with(t->name, ".weight") &&
                           t->shape.rank == 2;
        quantised += codes;
        if (df_ends_with(t->name, ".comfy_quant"))
            assert_holds(scratch_printf("%.*s", (int)t->count, (const char *)t->data),
                         "\"convrot\": true, \"convrot_groupsize\": 256");
        else
            assert_int_equal(t->dtype, codes ? DF_I8 : t->shape.rank == 5 ? DF_F16 : DF_F32);
    }
    assert_int_equal(quantised, 2 * 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_config_is_found_however_the_weights_are_named),
        cmocka_unit_test(a_file_with_its_own_statistics_ignores_configs),
        cmocka_unit_test(other_and_damaged_files_are_refused),
        cmocka_unit_test(the_full_preset_has_the_published_tensors),
        cmocka_unit_test(an_int8_file_is_stored_as_the_published_one),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
