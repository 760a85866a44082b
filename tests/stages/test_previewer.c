/* The projection and taeh3, on latents. cases/shortcuts has taeh3's own result. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/device.h"
#include "support/taeh3.h"
#include "support/video.h"

static df_device *cpu;

static int open_cpu(void **state)
{
    scratch_enter(state);
    taeh3_synthesise("taeh3");
    return (int)df_device_open("cpu", 2, &cpu, &test_error);
}

static int close_cpu(void **state)
{
    df_device_close(cpu);
    return scratch_leave(state);
}

static void the_projection_gives_each_cell_a_colour_for_its_frames(void **state)
{
    (void)state;
    tensor *latents = tensors_put(tensors_new(), "z", DF_F32, DF_SHAPE(24, 7, 1, 2));
    tensor_set(latents, (2 * 7 + 5) * 2 + 1, 1); /* channel 2 of latent frame 5, on the right */
    tensor_set(latents, (3 * 7 + 1) * INT64_C(2),
               -100); /* channel 3 of latent frame 1, on the left */
    const tensor *got = preview_latents(video_setting(cpu), NULL, latents, false);
    const uint8_t(*frames)[2][3] = got->data;
    const uint8_t grey[] = {137, 125, 119}, orange[] = {198, 173, 145}, white[] = {255, 255, 255};
    assert_string_equal(df_shape_text(&got->shape).text, "[22, 1, 2, 3]");
    for (int f = 0; f < 22; f++) {
        assert_memory_equal(frames[f][0], f >= 1 && f <= 4 ? white : grey, 3);
        assert_memory_equal(frames[f][1], f == 17 ? orange : grey, 3);
    }
}

/* Latents [24, frames, 1, width]: the first so many of one endless pattern. */
static tensor *corner(int64_t frames, int64_t width, int64_t first_frame)
{
    tensor *t = tensors_put(tensors_new(), "z", DF_F32, DF_SHAPE(24, frames, 1, width));
    for (int64_t i = 0; i < t->count; i++) {
        const int64_t x = i % width, f = i / width % frames + first_frame, c = i / width / frames;
        tensor_set(t, i, 2 * sinf((float)(c * c + 7 * f * c + 3 * x * (c + f))));
    }
    return t;
}

static void taeh3_remembers_the_past_and_ignores_the_future(void **state)
{
    (void)state;
    const df_stage_context setting = video_setting(cpu);
    const tensor *film = preview_latents(setting, "taeh3", corner(7, 1, 0), true);
    const tensor *still = preview_latents(setting, "taeh3", corner(1, 1, 0), true);
    const tensor *later = preview_latents(setting, "taeh3", corner(1, 1, 5), true);
    const size_t bytes = (size_t)still->count * sizeof(float);
    assert_string_equal(df_shape_text(&film->shape).text, "[22, 16, 16, 3]");
    assert_memory_equal(film->data, still->data, bytes);
    assert_memory_not_equal((const char *)film->data + 17 * bytes, later->data, bytes);
}

/* The columns that are compared lie too far from the right edge to know where it is. */
static void a_wide_preview_is_the_mean_of_its_pixels(void **state)
{
    (void)state;
    const tensor *whole = preview_latents(video_setting(cpu), "taeh3", corner(1, 32, 0), true);
    const tensor *half = preview_latents(video_setting(cpu), "taeh3", corner(1, 34, 0), false);
    const float(*pixels)[512][3] = whole->data;
    const uint8_t(*means)[272][3] = half->data;
    int least = 255, most = 0;
    assert_string_equal(df_shape_text(&half->shape).text, "[1, 8, 272, 3]");
    for (int64_t i = 0; i < INT64_C(8) * 64 * 3; i++) {
        const int64_t c = i % 3, x = i / 3 % 64, y = i / 3 / 64;
        const float sum = pixels[2 * y][2 * x][c] + pixels[2 * y][2 * x + 1][c] +
                          pixels[2 * y + 1][2 * x][c] + pixels[2 * y + 1][2 * x + 1][c];
        assert_true(fabsf(sum * 255 / 4 - (float)means[y][x][c]) <= 0.501f);
        least = (int)df_min(least, means[y][x][c]);
        most = (int)df_max(most, means[y][x][c]);
    }
    assert_true(most - least > 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_projection_gives_each_cell_a_colour_for_its_frames),
        cmocka_unit_test(taeh3_remembers_the_past_and_ignores_the_future),
        cmocka_unit_test(a_wide_preview_is_the_mean_of_its_pixels),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_cpu);
}
