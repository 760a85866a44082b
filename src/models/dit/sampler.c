#include "models/dit/sampler.h"

#include <math.h>

const char *df_stream_name(df_stream stream)
{
    return stream == DF_STREAM_VIDEO ? "video" : "audio";
}

double df_shift_sigma(double base, double by)
{
    return by * base / (1 + (by - 1) * base);
}

const double *df_simple_sigmas(int steps, double video_shift, double *out)
{
    for (int i = 0; i < steps; i++)
        out[i] = df_shift_sigma(1 - floor(i * (1000.0 / steps)) / 1000, video_shift);
    out[steps] = 0;
    return out;
}

bool df_sigmas_make(int steps, double video_shift, double audio_shift, const double *video,
                    df_sigmas *out)
{
    bool falling = true;
    out->steps = steps;
    out->shifts[DF_STREAM_VIDEO] = video_shift;
    out->shifts[DF_STREAM_AUDIO] = audio_shift;
    for (int i = 0; i <= steps; i++) {
        const double base =
            video ? df_shift_sigma(video[i], 1 / video_shift) : 1 - (double)i / steps;
        for (int s = 0; s < DF_STREAM_COUNT; s++) {
            out->values[s][i] =
                (float)(video && s == DF_STREAM_VIDEO ? video[i]
                                                      : df_shift_sigma(base, out->shifts[s]));
            falling &= i == 0 || out->values[s][i] < out->values[s][i - 1];
        }
    }
    return falling;
}

/* Both streams step along the video's sigmas, s. A stream with other sigmas is carried as
 * x * s / sigma, a factor that tends to the ratio of the shifts as both reach 0. */
static void res_multistep(const df_sigmas *sigmas, int step, df_stream stream, float *x,
                          const float *velocity, float *previous, int64_t count)
{
    const float *s = sigmas->values[DF_STREAM_VIDEO] + step, *sigma = sigmas->values[stream] + step;
    const bool last = step == sigmas->steps - 1, corrects = step > 0 && !last;
    const double ratio = sigmas->shifts[DF_STREAM_VIDEO] / sigmas->shifts[stream];
    const double carry = (double)s[0] / sigma[0],
                 next_carry = last ? ratio : (double)s[1] / sigma[1];
    const double r = (double)s[1] / s[0];
    const double correction = corrects ? (r - 1 - log(r)) / log((double)s[-1] / s[0]) : 0;
    for (int64_t i = 0; i < count; i++) {
        const double denoised = ratio * (x[i] + (double)sigma[0] * velocity[i]);
        double y = r * carry * x[i] + (1 - r) * denoised;
        if (corrects)
            y += correction * (denoised - previous[i]);
        previous[i] = (float)denoised;
        x[i] = (float)(y / next_carry);
    }
}

void df_sampler_step(df_sampler sampler, const df_sigmas *sigmas, int step, df_stream stream,
                     float *x, const float *velocity, float *previous, int64_t count)
{
    if (sampler == DF_SAMPLER_RES_MULTISTEP) {
        res_multistep(sigmas, step, stream, x, velocity, previous, count);
        return;
    }
    if (sampler == DF_SAMPLER_RENOISE) {
        const float sigma = sigmas->values[stream][step], next = sigmas->values[stream][step + 1];
        for (int64_t i = 0; i < count; i++)
            x[i] = (1 - next) * (x[i] + sigma * velocity[i]) + next * previous[i];
        return;
    }
    const float distance = sigmas->values[stream][step] - sigmas->values[stream][step + 1];
    for (int64_t i = 0; i < count; i++)
        x[i] += distance * velocity[i];
}
