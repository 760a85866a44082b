/* The video VAE on a GPU, against upstream's results and the CPU's. */
#include <math.h>

#include "cuda/suite.h"
#include "models/video/decoder.h"
#include "stages/video/tile_decoder.h"
#include "support/image_model.h"
#include "support/video.h"

#define F32_LIMIT 5e-5
#define BF16_LIMIT 0.015
#define CASE(name) "fixtures/pipeline/" name ".safetensors"

static df_stage_context on_gpu(df_precision precision)
{
    df_stage_context setting = video_setting(gpu);
    setting.engine.compile.precision = precision;
    return setting;
}

static void require_within(double error, double limit, const char *what)
{
    print_message("%s: %g\n", what, error);
    require(error <= limit, "that is beyond the limit of %g", limit);
}

static void video_decodes(void **state)
{
    (void)state;
    vae_file *file = vae_open("fixtures/" VIDEO_VAE);
    require_within(decoding_error(on_gpu(DF_PRECISION_AUTO), file, CASE("video_decode_chunks")),
                   BF16_LIMIT, "chunks in BF16");
    require_within(pixel_error(on_gpu(DF_PRECISION_F32), file, CASE("video_decode_short")), 1,
                   "pixels in F32");
    require_within(decoding_error(on_gpu(DF_PRECISION_AUTO), file, CASE("video_decode_still")),
                   BF16_LIMIT, "two tiles of a still in BF16");
    vae_close(file);
}

/* Its blocks outweigh the last linear, so that streaming them saves memory. */
static const df_vae_size two_heads = {128, 1024, 4, {4, 4, 4, 4, 4, 8}, 1, 2};

static void video_decodes_int8_resident_and_streamed(void **state)
{
    (void)state;
    df_device *cpu = NULL;
    assert_ok(df_device_open("cpu", 1, &cpu, &test_error));
    vae_synthesise("int8", two_heads, &df_format_int8);
    vae_file *file = vae_open("int8");
    /* Two batches, so that the blocks are worth keeping. */
    const tensor *latents = random_latents((df_latent_size){27, 1, 1});
    df_stage_context setting = on_gpu(DF_PRECISION_AUTO);
    const tensor *got = decode_latents(setting, file, latents, true);
    require_within(tensor_error(got, decode_latents(video_setting(cpu), file, latents, true)),
                   2 * BF16_LIMIT, "INT8");

    setting.engine.device_budget = setting.cost->device_bytes - 1;
    *setting.cost = (df_cost){0};
    require_same_tensor(decode_latents(setting, file, latents, true), got);
    assert_in_range(setting.cost->device_bytes, 1, setting.engine.device_budget);
    vae_close(file);
    df_device_close(cpu);
}

/* Seven tiles are a whole batch and a short one. Each order of QKV has its own way to the heads. */
static void video_decodes_batches_as_the_cpu_does_tiles(void **state)
{
    (void)state;
    df_device *cpu = NULL;
    assert_ok(df_device_open("cpu", 1, &cpu, &test_error));
    vae_synthesise("interleaved", df_video_vae_preset(DF_PRESET_TINY), &df_format_bf16);
    vae_save_as_diffusers("interleaved", "separate");
    vae_file *a = vae_open("interleaved"), *b = vae_open("separate");
    const tensor *latents = random_latents((df_latent_size){37, 1, 1});
    const tensor *got = decode_latents(on_gpu(DF_PRECISION_AUTO), a, latents, true);
    require_within(tensor_error(got, decode_latents(video_setting(cpu), a, latents, true)),
                   BF16_LIMIT, "seven tiles in BF16");
    require_same_tensor(decode_latents(on_gpu(DF_PRECISION_AUTO), b, latents, true), got);
    /* Five tiles in a column, so that a seam lies between two batches. */
    latents = random_latents((df_latent_size){1, 54, 1});
    require_within(tensor_error(decode_latents(on_gpu(DF_PRECISION_AUTO), a, latents, true),
                                decode_latents(video_setting(cpu), a, latents, true)),
                   BF16_LIMIT, "a seam between batches in BF16");
    vae_close(a);
    vae_close(b);
    df_device_close(cpu);
}

/* Its decoder turns 16 pairs of each head, and batches tiles of one latent frame. */
static void video_of_the_image_model_matches_diffusers(void **state)
{
    (void)state;
    lay_out_image_model();
    assert_holds(check_picture_case("prompt", "--device cuda -d " IMAGE_COMFYUI, BF16_CLIP).err,
                 "device: cuda");
}

static df_status refuse_frame(void *frames, const uint8_t *rgb, df_error *err)
{
    (void)rgb;
    ++*(int *)frames;
    return df_failed(err, "the disk is full");
}

static bool stop_in_the_second_batch(void *user, const df_progress *progress)
{
    (void)user;
    return progress->fraction < 0.7;
}

/* Each stop leaves work or downloads queued, and the simulator faults if their memory is freed. */
static void video_decoding_stops_with_a_batch_in_flight(void **state)
{
    (void)state;
    const df_latent_size size = {27, 1, 1};
    const float *latents = random_latents(size)->data;
    df_stage_context setting = on_gpu(DF_PRECISION_AUTO);
    int frames = 0;
    const df_frame_sinks sinks = {refuse_frame, &frames};
    vae_synthesise("sound", df_video_vae_preset(DF_PRESET_TINY), &df_format_bf16);
    rewrite("sound", "spoiled", EDITS(SET("decoder.proj_out.bias", NAN)));
    vae_file *sound = vae_open("sound"), *spoiled = vae_open("spoiled");

    assert_int_equal(df_decode_video(&setting, spoiled->vae, size, latents, sinks), DF_FAILED);
    assert_holds(test_error.message, "non-finite values (NaN or infinity) in frames 1 to 17");
    assert_int_equal(frames, 0);
    assert_int_equal(df_decode_video(&setting, sound->vae, size, latents, sinks), DF_FAILED);
    assert_string_equal(test_error.message, "the disk is full");
    setting.observer = &(df_observer){NULL, stop_in_the_second_batch};
    assert_int_equal(df_decode_video(&setting, sound->vae, size, latents, sinks), DF_CANCELLED);
    assert_int_equal(frames, 1);
    vae_close(sound);
    vae_close(spoiled);
}

/* A block is two norms, two rotations, attention and four linears. Its vectors take no launch. */
static void video_blocks_stay_fused(void **state)
{
    (void)state;
    static const df_weight_format *const formats[] = {&df_format_f16, &df_format_f32,
                                                      &df_format_int8};
    for (size_t i = 0; i < DF_COUNT(formats); i++) {
        const df_stage_context setting = on_gpu(DF_PRECISION_AUTO);
        df_stage stage;
        df_tile_decoder decoder;
        vae_synthesise("m", two_heads, formats[i]);
        vae_file *file = vae_open("m");
        df_stage_open(&setting, "decoding", &stage);
        assert_ok(df_tile_decoder_add(&stage, (df_decoder_problem){file->vae, {7, 16, 16}, 4}, 8,
                                      &decoder));
        const df_program *block = decoder.blocks.programs[0];
        const bool int8 = formats[i] == &df_format_int8;
        /* INT8 quantises the inputs of two linears in passes of their own. cuBLASLt's bias leaves
         * the SwiGLU and the two gates to theirs. */
        const bool library = gpu_paths >> DF_PATH_CUBLASLT_BIAS & 1;
        assert_int_equal(df_program_kernel_count(block), 9 + (int8 ? 2 : 3 * library));
        for (df_value v = 0; v < block->graph.count; v++)
            assert_int_equal(block->slots[v].in_weights,
                             block->graph.nodes[v].op == DF_OP_PARAMETER);
        /* 448 Ki weights take a byte each, or two. */
        assert_in_range(block->weight_room.copy, 1, ((int8 ? 1 : 2) * 448 + 32) * DF_KIB);
        df_stage_close(&stage);
        vae_close(file);
    }
}

static void video_encodes(void **state)
{
    (void)state;
    df_device *cpu = NULL;
    assert_ok(df_device_open("cpu", 1, &cpu, &test_error));
    vae_file *file = vae_open("fixtures/" VIDEO_VAE);
    const df_pictures image = random_pictures(1, 32, 32), film = random_pictures(5, 32, 32);
    require_within(tensor_error(encode_moments(on_gpu(DF_PRECISION_F32), file, image),
                                encode_moments(video_setting(cpu), file, image)),
                   F32_LIMIT, "an image in F32");
    require_within(tensor_error(encode_moments(on_gpu(DF_PRECISION_INT8), file, film),
                                encode_moments(video_setting(cpu), file, film)),
                   2 * BF16_LIMIT, "a film in BF16");
    vae_close(file);
    df_device_close(cpu);
}

static const struct CMUnitTest tests[] = {
    with_gpu(video_decodes),
    with_gpu(video_decodes_int8_resident_and_streamed),
    with_gpu(video_decodes_batches_as_the_cpu_does_tiles),
    with_gpu(video_of_the_image_model_matches_diffusers),
    with_gpu(video_decoding_stops_with_a_batch_in_flight),
    with_gpu(video_blocks_stay_fused),
    with_gpu(video_encodes),
};
const test_list video_tests = {tests, DF_COUNT(tests)};
