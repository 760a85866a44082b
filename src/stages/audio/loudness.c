#include "stages/audio/loudness.h"

#include <math.h>

void df_loudness_add(df_loudness *l, const float *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        l->sum += values[i];
        l->squares += (double)values[i] * values[i];
    }
    l->count += count;
}

float df_loudness_divisor(const df_loudness *l, double limit, const df_observer *observer)
{
    const double n = (double)l->count;
    const double variance = n > 1 ? (l->squares - l->sum * l->sum / n) / (n - 1) : 0;
    if (limit == 0 || variance <= limit * limit)
        return 1;
    const double divisor = sqrt(variance) / limit;
    df_note(observer, DF_NOTE_INFO, "the sound is lowered by %.1f dB, to a deviation of %g",
            20 * log10(divisor), limit);
    return (float)divisor;
}

void df_loudness_limit(float *values, int64_t count, double limit, const df_observer *observer)
{
    df_loudness loudness = {0};
    df_loudness_add(&loudness, values, count);
    const float divisor = df_loudness_divisor(&loudness, limit, observer);
    for (int64_t i = 0; i < count; i++)
        values[i] /= divisor;
}
