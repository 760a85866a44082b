/* Changing the rate of sound, with torchaudio's default filter, as the reference does. */
#ifndef DF_MEDIA_RESAMPLE_H
#define DF_MEDIA_RESAMPLE_H

#include "models/media.h"

static inline int64_t df_resampled_count(int64_t samples, int64_t rate)
{
    return df_div_up(samples * DF_SAMPLE_RATE, rate);
}

/* From `samples` pairs of left and right at `rate` to [2, df_resampled_count] at DF_SAMPLE_RATE. */
void df_resample(const float *pairs, int64_t samples, int64_t rate, float *to);

#endif
