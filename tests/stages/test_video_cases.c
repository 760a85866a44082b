/* The video VAE against diffusers, from every layout. */
#include <string.h>

#include "models/video/tiles.h"
#include "support/video.h"

#define STAGE_LIMIT 5e-5
#define LATENT_LIMIT 1e-3 /* a value can move by a step of F16 */

static const char *const layouts[] = {"official", "comfyui", "diffusers"};
static vae_file *files[DF_COUNT(layouts)];
static df_device *cpu;

static int open_all(void **state)
{
    scratch_enter(state);
    vae_save_as_comfy("cases/" VIDEO_VAE, "comfy.safetensors");
    vae_save_as_diffusers("cases/" VIDEO_VAE, "diffusers");
    files[0] = vae_open("cases/" VIDEO_VAE);
    files[1] = vae_open("comfy.safetensors");
    files[2] = vae_open("diffusers");
    assert_ok(df_device_open("cpu", 2, &cpu, &test_error));
    return 0;
}

static int close_all(void **state)
{
    for (size_t i = 0; i < DF_COUNT(layouts); i++)
        vae_close(files[i]);
    df_device_close(cpu);
    return scratch_leave(state);
}

static void require_within(double error, double limit, const char *path, size_t layout,
                           const char *result)
{
    print_message("%s, %s, %s: %g\n", path, layouts[layout], result, error);
    require(error <= limit, "that is beyond the limit of %g", limit);
}

static void each_layout_is_recognised(void **state)
{
    (void)state;
    for (size_t i = 0; i < DF_COUNT(layouts); i++)
        assert_string_equal(files[i]->vae->layout, layouts[i]);
}

/* The tiled cases are slow, and say nothing more about a layout. */
static size_t layouts_for(const char *path)
{
    return strstr(path, "_tiled") && !getenv("DITFUSE_TEST_CASES") ? 1 : DF_COUNT(layouts);
}

static void decoding_matches(void **state)
{
    (void)state;
    const char **paths = find_files("cases/pipeline/video_decode_*.safetensors");
    assert_true(paths[0] && paths[1] && paths[2]);
    for (; *paths; paths++) {
        for (size_t i = 0; i < layouts_for(*paths); i++)
            require_within(decoding_error(video_setting(cpu), files[i], *paths), STAGE_LIMIT,
                           *paths, i, "raw");
        require_within(pixel_error(video_setting(cpu), files[0], *paths), 1, *paths, 0, "frames");
    }
}

static void encoding_matches(void **state)
{
    (void)state;
    static const char *const names[] = {"keyframe_encode", "keyframe_encode_tiled", "video_encode"};
    for (size_t n = 0; n < DF_COUNT(names); n++) {
        const char *path = scratch_printf("cases/pipeline/%s.safetensors", names[n]);
        require_within(encoding_error(video_setting(cpu), files[0], path, "moments"), STAGE_LIMIT,
                       path, 0, "moments");
        for (size_t i = 0; i < layouts_for(path); i++)
            require_within(encoding_error(video_setting(cpu), files[i], path, "latents"),
                           LATENT_LIMIT, path, i, "latents");
    }
}

static int64_t latents_at(const json_t *side, const char *list, int64_t index)
{
    const json_int_t pixels =
        json_integer_value(json_array_get(json_object_get(side, list), (size_t)index));
    assert_int_equal(pixels % 16, 0);
    return pixels / 16;
}

static void tiles_match(void **state)
{
    (void)state;
    json_t *sides = NULL;
    assert_ok(df_json_load("cases/pipeline/tiles.json", &sides, &test_error));
    scratch_keep(sides);
    for (int64_t side = 2; side <= 128; side += 2) {
        const json_t *want = json_object_get(sides, df_format("%d", (int)side * 16).text);
        assert_int_equal(df_tile_count(side), json_array_size(json_object_get(want, "starts")));
        int64_t covered = 0;
        for (int64_t i = 0; i < df_tile_count(side); i++) {
            const df_tile_span span = df_tile_span_of(side, i);
            assert_int_equal(span.start, latents_at(want, "starts", i));
            assert_int_equal(span.overlap, i ? latents_at(want, "overlaps", i - 1) : 0);
            assert_int_equal(span.start, covered);
            covered += span.owned;
        }
        assert_int_equal(covered, side);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_layout_is_recognised),
        cmocka_unit_test(decoding_matches),
        cmocka_unit_test(encoding_matches),
        cmocka_unit_test(tiles_match),
    };
    return cmocka_run_group_tests(tests, open_all, close_all);
}
