#include "support/default_set.h"

#include <stdio.h>
#include <string.h>

#include "base/host.h"
#include "models/audio/config.h"
#include "models/text/encoder.h"
#include "models/tokenizer/tokenizer.h"
#include "models/video/config.h"
#include "support/layouts.h"
#include "support/published.h"

#define DIT COMFYUI_MODELS "/diffusion_models/minimax_h3_fl2va_pruned_int8_convrot.safetensors"
#define ENCODER COMFYUI_MODELS "/text_encoders/qwen3vl_32b_minimax_h3_nvfp4_awq.safetensors"
#define VIDEO COMFYUI_MODELS "/vae/minimax_h3_video_vae_fp16.safetensors"
#define AUDIO COMFYUI_MODELS "/vae/minimax_h3_audio_vae_fp32.safetensors"
#define IMAGE_DIT                                                                                  \
    COMFYUI_MODELS "/diffusion_models/minimax_h3_image_pruned_int8_convrot.safetensors"
#define IMAGE_VAE COMFYUI_MODELS "/vae/minimax_h3_image_vae_fp16.safetensors"
#define REAL_TOKENIZER "cases/pipeline/tiny-h3/FL2VA/tokenizer"
/* The sizes of the published files include metadata that is not known in full. */
#define METADATA_BYTES 4000

typedef struct published_file {
    const char *path;
    int64_t tensors, bytes; /* 0 where that is not known */
    const char *descriptor;
    const char *metadata_key; /* for the statistics of `channels` latents, unless NULL */
    int channels;
} published_file;

static void add_statistics(df_writer *writer, const char *key, int channels)
{
    const char *ones = "1.0";
    for (int i = 1; i < channels; i++)
        ones = scratch_printf("%s, 1.0", ones);
    df_writer_metadata(
        writer, key, scratch_printf("{\"latents_mean\": [%s], \"latents_std\": [%s]}", ones, ones));
}

/* The safetensors library puts the widest types first, which decides how long the offsets are. */
static void order_by_type(json_t *header)
{
    static const char *const types[] = {"F32", "BF16", "F16", "F8_E4M3", "I8", "U8"};
    json_int_t end = 0;
    for (size_t i = 0; i < DF_COUNT(types); i++) {
        const char *name;
        json_t *tensor;
        json_object_foreach(header, name, tensor)
        {
            if (strcmp(json_string_value(json_object_get(tensor, "dtype")), types[i]) != 0)
                continue;
            json_t *offsets = json_object_get(tensor, "data_offsets");
            json_t *first = json_array_get(offsets, 0), *last = json_array_get(offsets, 1);
            const json_int_t bytes = json_integer_value(last) - json_integer_value(first);
            json_integer_set(first, end);
            json_integer_set(last, end += bytes);
        }
    }
}

/* Frees the writer. */
static void save_sparse(df_writer *writer, published_file file)
{
    json_object_del(writer->header, "__metadata__");
    order_by_type(writer->header);
    if (file.metadata_key)
        add_statistics(writer, file.metadata_key, file.channels);
    const int64_t length = (int64_t)json_dumpb(writer->header, NULL, 0, JSON_COMPACT);
    const file_bytes start = {scratch_new(char, 8 + length + 1), 8 + length};
    *(int64_t *)(void *)start.data = length;
    json_dumpb(writer->header, start.data + 8, (size_t)length, JSON_COMPACT);
    const int64_t bytes = start.size + writer->data_bytes;
    print_message("%s: %d tensors, %+ld bytes\n", file.path, writer->count, bytes - file.bytes);
    if (file.tensors)
        assert_int_equal(writer->count, file.tensors);
    if (file.bytes)
        assert_in_range(bytes, file.bytes - METADATA_BYTES, file.bytes + METADATA_BYTES);
    write_sparse(file.path, start, bytes, file.descriptor);
    df_writer_free(writer);
}

void write_default_set(void)
{
    df_writer writer = {0};
    make_comfyui_folders();
    const df_dit_size size = df_dit_preset(DF_PRESET_H3, true);
    df_dit_synthesise(&writer, &size, &df_format_int8, 0);
    save_sparse(&writer,
                (published_file){DIT, 932, PUBLISHED_INT8_BYTES, PUBLISHED_INT8_DESCRIPTOR});
    df_text_encoder_synthesise(&writer, DF_PRESET_H3, &df_format_nvfp4, 0);
    save_sparse(&writer,
                (published_file){ENCODER, 2054, 15687142551,
                                 "{\"format\": \"nvfp4\", \"full_precision_matrix_mult\": true}"});
    df_video_vae_synthesise(&writer, DF_PRESET_H3, &df_format_f16, 0);
    save_sparse(&writer,
                (published_file){VIDEO, 562, 5207808496, NULL, DF_VAE_METADATA, DF_VIDEO_CHANNELS});
    df_audio_vae_synthesise(&writer, DF_PRESET_H3, 0);
    save_sparse(&writer, (published_file){AUDIO, 917, 605254808, NULL, DF_AUDIO_METADATA,
                                          DF_AUDIO_CHANNELS});

    extend_header("pruned_int8_convrot", PUBLISHED_INT8_BYTES, PUBLISHED_INT8_DESCRIPTOR);
    assert_int_equal(rename("published", DIT), 0);
    if (has_larger_cases()) {
        write_comfyui_tokenizer(REAL_TOKENIZER);
    } else {
        make_folder(COMFYUI_MODELS "/tokenizer");
        assert_ok(df_tokenizer_synthesise(COMFYUI_MODELS "/tokenizer", DF_PRESET_H3, &test_error));
    }
}

static const json_t *plan(const char *job, const char *options)
{
    const double start = df_host_seconds();
    const json_t *report = run_report(
        "generate -d " COMFYUI_MODELS " --allow-zeros -p fox --dry-run %s %s", job, options);
    for (size_t i = 0; i < json_array_size(report_at(report, "plan/stages")); i++)
        print_message("%s\n", report_dump(report, scratch_printf("plan/stages/%zu", i)));
    print_message("planned in %.1f s\n", df_host_seconds() - start);
    return report;
}

const json_t *plan_large_picture(const char *options)
{
    df_writer writer = {0};
    df_dit_size dit = df_dit_preset(DF_PRESET_H3, true);
    dit.silent = true;
    dit.head_rows = INT64_C(6) * DF_PATCH_VALUES;
    df_dit_synthesise(&writer, &dit, &df_format_int8, 0);
    save_sparse(&writer, (published_file){IMAGE_DIT, .descriptor = PUBLISHED_INT8_DESCRIPTOR});
    const df_vae_size vae = df_image_vae_preset(DF_PRESET_H3);
    df_video_vae_synthesise_sized(&writer, &vae, &df_format_f16, 0);
    save_sparse(&writer, (published_file){IMAGE_VAE, 0, 1168505312, NULL, DF_VAE_METADATA,
                                          DF_VIDEO_CHANNELS});

    const json_t *report =
        plan("-W 4096 -H 4096 --frames 1 --ref-image fixtures/pipeline/text_wide.png", options);
    assert_string_equal(report_text(report, "files/diffusion_model"), IMAGE_DIT);
    assert_string_equal(report_text(report, "files/vae"), IMAGE_VAE);
    assert_int_equal(json_array_size(report_at(report, "plan/stages")), 4);
    return report;
}

const json_t *plan_default_clip(const char *options)
{
    const json_t *report =
        plan("-W 1344 -H 768 --frames 124 --first-frame fixtures/pipeline/text_wide.png", options);
    assert_string_equal(report_text(report, "files/diffusion_model"), DIT);
    assert_string_equal(report_text(report, "files/llm"), ENCODER);
    assert_string_equal(report_text(report, "files/vae"), VIDEO);
    assert_string_equal(report_text(report, "files/audio_vae"), AUDIO);
    assert_int_equal(json_array_size(report_at(report, "plan/stages")), 5);
    return report;
}
