#include <inttypes.h>
#include <math.h>

#include "base/normal.h"
#include "support/tensors.h"

static void noise_matches_torch(void **state)
{
    (void)state;
    static const uint64_t seeds[] = {0, 42, (UINT64_C(1) << 32) + 7};
    const tensor_file *file = tensors_load("fixtures/noise.safetensors");
    for (size_t s = 0; s < DF_COUNT(seeds); s++) {
        df_torch_random random;
        df_torch_seed(&random, seeds[s]);
        for (int draw = 0; draw < 2; draw++) {
            const tensor *t = tensors_get(
                file, scratch_printf("seed_%" PRIu64 ".%s", seeds[s], draw ? "second" : "first"));
            const float *want = t->data;
            float *got = scratch_new(float, t->count);
            df_torch_randn(&random, got, t->count);
            for (int i = 0; i < t->count; i++)
                require(fabsf(got[i] - want[i]) <= 2e-6f, "%s[%d] is %.9g, not %.9g", t->name, i,
                        got[i], want[i]);
        }
    }
}

static void uniform_floats_have_the_mean_and_deviation_asked_for(void **state)
{
    (void)state;
    enum { COUNT = 100001 };
    float *values = scratch_new(float, COUNT);
    df_random_floats(&(df_random){1}, 3, 0.5f, values, COUNT);
    double sum = 0, squares = 0;
    for (int i = 0; i < COUNT; i++) {
        sum += values[i];
        squares += (values[i] - 3.0) * (values[i] - 3.0);
    }
    assert_true(fabs(sum / COUNT - 3) < 0.01);
    assert_true(fabs(sqrt(squares / COUNT) - 0.5) < 0.01);
}

/* Bins of 1/16 out to 4.5, where the outer two take the rest. */
static void normal_values_follow_the_normal_distribution(void **state)
{
    (void)state;
    enum { COUNT = 8000001, HALF = 72, BINS = 2 * HALF };
    float *values = scratch_new(float, COUNT);
    double seen[BINS] = {0}, chi_square = 0, products = 0;
    df_ziggurat ziggurat;
    df_ziggurat_make(&ziggurat);
    df_random_normals(&(df_random){1}, &ziggurat, values, COUNT);
    for (int i = 0; i < COUNT; i++) {
        seen[df_min(df_max((int64_t)floorf(16 * values[i]) + HALF, 0), BINS - 1)]++;
        products += i ? values[i] * values[i - 1] : 0;
    }
    for (int bin = 0; bin < BINS; bin++) {
        const double low = bin ? erf((bin - HALF) / 16.0 / M_SQRT2) : -1;
        const double high = bin + 1 < BINS ? erf((bin + 1 - HALF) / 16.0 / M_SQRT2) : 1;
        const double wanted = COUNT * (high - low) / 2;
        chi_square += (seen[bin] - wanted) * (seen[bin] - wanted) / wanted;
    }
    /* Four standard deviations each. */
    require(chi_square < BINS + 4 * sqrt(2 * BINS), "chi square is %g", chi_square);
    assert_true(fabs(products) < 4 * sqrt(COUNT));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(noise_matches_torch),
        cmocka_unit_test(uniform_floats_have_the_mean_and_deviation_asked_for),
        cmocka_unit_test(normal_values_follow_the_normal_distribution),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
