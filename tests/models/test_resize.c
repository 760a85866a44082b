/* Scaling pictures against Pillow, and sound against the signal that was sampled. */
#include <math.h>
#include <string.h>

#include "media/resample.h"
#include "media/resize.h"
#include "support/tensors.h"

static void every_size_is_pillows_to_the_bit(void **state)
{
    (void)state;
    const tensor_file *file = tensors_load("fixtures/media/resized.safetensors");
    const tensor *source = tensors_get(file, "source");
    uint8_t *two = scratch_new(uint8_t, 2 * source->count); /* the first is black */
    memcpy(two + source->count, source->data, (size_t)source->count);
    const df_pictures from = {2, source->shape.dims[0], source->shape.dims[1], two};
    int compared = 0;
    for (const tensor *want = file->first; want; want = want->next) {
        uint8_t *got = scratch_new(uint8_t, 2 * want->count);
        const df_filter filter =
            df_starts_with(want->name, "bicubic") ? DF_FILTER_BICUBIC : DF_FILTER_LANCZOS;
        assert_ok((df_starts_with(want->name, "cover") ? df_resize_cover : df_resize)(
            from, filter, want->shape.dims[1], want->shape.dims[0], got, &test_error));
        require(memcmp(got + want->count, want->data, (size_t)want->count) == 0, "%s differs",
                want->name);
        assert_memory_equal(got, scratch_new(uint8_t, want->count), (size_t)want->count);
        compared++;
    }
    assert_int_equal(compared, 22);
}

static void a_tone_keeps_its_pitch_and_phase_and_what_is_too_high_goes(void **state)
{
    (void)state;
    static const int rates[] = {8000, 22050, 32000, 44100, 48000, 96000};
    for (size_t r = 0; r < DF_COUNT(rates); r++) {
        const int64_t rate = rates[r], samples = rate / 50 + 1;
        const int64_t count = df_resampled_count(samples, rate);
        float *pairs = scratch_new(float, 2 * samples), *got = scratch_new(float, 2 * count);
        for (int64_t i = 0; i < samples; i++) {
            pairs[2 * i] = (float)sin(2 * M_PI * 440 * (double)i / (double)rate);
            pairs[2 * i + 1] = rate > 44100 ? (float)(i % 2 * 2 - 1) : 0;
        }
        df_resample(pairs, samples, rate, got);
        assert_in_range(count, 641, 644);
        for (int64_t i = 32; i < count - 32; i++) {
            assert_true(fabs(got[i] - sin(2 * M_PI * 440 * (double)i / DF_SAMPLE_RATE)) <= 2e-3);
            assert_true(fabsf(got[count + i]) <= 5e-3);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_is_pillows_to_the_bit),
        cmocka_unit_test(a_tone_keeps_its_pitch_and_phase_and_what_is_too_high_goes),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
