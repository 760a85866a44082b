#include "media/resample.h"

#include <math.h>

/* A sinc under a Hann window, cut after this many zeros on each side. */
#define ZERO_CROSSINGS 6
#define ROLL_OFF 0.99

static double weight_at(double t)
{
    const double window = cos(t * M_PI / (2 * ZERO_CROSSINGS));
    return window * window * (t == 0 ? 1 : sin(t * M_PI) / (t * M_PI));
}

void df_resample(const float *pairs, int64_t samples, int64_t rate, float *to)
{
    const int64_t count = df_resampled_count(samples, rate);
    if (rate == DF_SAMPLE_RATE) {
        for (int64_t i = 0; i < count; i++) {
            to[i] = pairs[2 * i];
            to[count + i] = pairs[2 * i + 1];
        }
        return;
    }
    const double cutoff = ROLL_OFF * (double)df_min(rate, DF_SAMPLE_RATE) / (double)rate;
    const double reach = ZERO_CROSSINGS / cutoff;
    for (int64_t i = 0; i < count; i++) {
        const double centre = (double)(i * rate) / DF_SAMPLE_RATE;
        const int64_t last = df_min((int64_t)(centre + reach), samples - 1);
        double left = 0, right = 0;
        for (int64_t k = df_max((int64_t)ceil(centre - reach), 0); k <= last; k++) {
            const double weight = cutoff * weight_at(((double)k - centre) * cutoff);
            left += weight * pairs[2 * k];
            right += weight * pairs[2 * k + 1];
        }
        to[i] = (float)left;
        to[count + i] = (float)right;
    }
}
