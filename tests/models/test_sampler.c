#include <math.h>

#include "models/dit/sampler.h"
#include "support/unit.h"

static const df_sampler samplers[] = {DF_SAMPLER_EULER, DF_SAMPLER_RES_MULTISTEP};

/* A straight path from sigma 1 to 0 is one that both samplers follow exactly, so each stream must
 * be at start + (1 - sigma) * velocity after every step, by its own sigmas. */
static void follow_constant_velocity(df_sampler sampler, const df_sigmas *sigmas, df_stream stream)
{
    static const float start[] = {0.5f, -2, 0}, velocity[] = {1, 3, -0.25f};
    float x[] = {start[0], start[1], start[2]}, previous[] = {NAN, NAN, NAN};
    for (int step = 0; step < sigmas->steps; step++) {
        df_sampler_step(sampler, sigmas, step, stream, x, velocity, previous, 3);
        const double travelled = 1.0 - sigmas->values[stream][step + 1];
        for (int i = 0; i < 3; i++)
            require(fabs(x[i] - (start[i] + travelled * velocity[i])) <= 2e-6,
                    "sampler %d, %s, step %d of %d: %.9g", sampler, df_stream_name(stream),
                    step + 1, sigmas->steps, x[i]);
    }
}

static void a_constant_velocity_carries_both_streams_from_one_to_zero(void **state)
{
    (void)state;
    static const int steps[] = {1, 4, 8, 20};
    static const double shifts[][2] = {{12, 3}, {1, 1}, {2, 5}};
    for (size_t n = 0; n < DF_COUNT(steps); n++)
        for (size_t k = 0; k < DF_COUNT(shifts); k++) {
            df_sigmas sigmas;
            assert_true(df_sigmas_make(steps[n], shifts[k][0], shifts[k][1], NULL, &sigmas));
            for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
                assert_true(sigmas.values[s][0] == 1 && sigmas.values[s][steps[n]] == 0);
                for (size_t i = 0; i < DF_COUNT(samplers); i++)
                    follow_constant_velocity(samplers[i], &sigmas, s);
            }
        }
}

static void given_video_sigmas_set_the_audio_sigmas_too(void **state)
{
    (void)state;
    static const double video[] = {1, 36.0 / 37, 0.8, 0}, audio[] = {1, 0.9, 0.5, 0};
    df_sigmas sigmas;
    assert_true(df_sigmas_make(3, 12, 3, video, &sigmas));
    for (int i = 0; i <= 3; i++) {
        assert_true(sigmas.values[DF_STREAM_VIDEO][i] == (float)video[i]);
        assert_true(sigmas.values[DF_STREAM_AUDIO][i] == (float)audio[i]);
    }
}

static void sigmas_must_differ_in_float32(void **state)
{
    (void)state;
    df_sigmas sigmas;
    assert_false(df_sigmas_make(2, 12, 3, (const double[]){1, 1 - 1e-12, 0}, &sigmas));
    assert_true(df_sigmas_make(DF_MAX_STEPS, 100, 0.01, NULL, &sigmas));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_constant_velocity_carries_both_streams_from_one_to_zero),
        cmocka_unit_test(given_video_sigmas_set_the_audio_sigmas_too),
        cmocka_unit_test(sigmas_must_differ_in_float32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
