/* Most of the decoder's reach lies in its first stage, which has few values for each latent. So
 * that runs on long windows, each of which feeds a few short ones of the other stages. */
#include <inttypes.h>
#include <math.h>

#include "models/audio/graphs.h"
#include "stages/audio/windows.h"

/* At H3's widths both windows hold about as many values, and a clip of 56 frames fills the second:
 * no longer one takes much more memory. */
#define COARSE_LATENTS 240
#define FINE_LATENTS 96
#define SILENCE 1e-4f /* -80 dB */

typedef struct decoder {
    df_audio_runner runner;
    df_windows fine;
    int64_t coarse_size, coarse_reach;
    int64_t group;         /* fine windows for each coarse one */
    int64_t feature_bytes; /* of a latent, between the two parts */
    float *rows;
    char *latents, *features, *samples;
} decoder;

static df_status plan(decoder *d, int64_t length)
{
    df_audio_runner *r = &d->runner;
    d->fine = df_windows_over(length, df_audio_reach(r->vae, DF_AUDIO_FINE), FINE_LATENTS);
    d->coarse_reach = df_audio_reach(r->vae, DF_AUDIO_COARSE);
    d->coarse_size = length;
    d->group = d->fine.count;
    if (length > COARSE_LATENTS && d->fine.count > 1) {
        const int64_t step = d->fine.size - 2 * d->fine.reach;
        const int64_t least = d->fine.size + 2 * d->coarse_reach;
        d->group = 1 + df_max(COARSE_LATENTS - least, 0) / step;
        d->coarse_size = df_min(least + (d->group - 1) * step, length);
    }
    d->feature_bytes = 4 * r->vae->size.decoder[1] * df_audio_decoder_rates[0];

    const int64_t latent_bytes = 4 * d->coarse_size * DF_AUDIO_CHANNELS;
    df_engine_reserve(&r->engine, DF_ON_HOST, latent_bytes, &d->rows);
    df_engine_reserve(&r->engine, DF_ON_DEVICE, latent_bytes, &d->latents);
    df_engine_reserve(&r->engine, DF_ON_DEVICE, d->coarse_size * d->feature_bytes, &d->features);
    df_engine_reserve(&r->engine, DF_ON_DEVICE, 4 * d->fine.size * DF_SAMPLES_PER_LATENT,
                      &d->samples);
    DF_TRY(df_audio_runner_add(r, DF_AUDIO_COARSE, d->coarse_size,
                               DF_STEREO * df_div_up(d->fine.count, d->group)));
    DF_TRY(df_audio_runner_add(r, DF_AUDIO_FINE, d->fine.size, DF_STEREO * d->fine.count));
    return df_audio_runner_fit(r);
}

static df_status run_coarse(decoder *d, const float *latents)
{
    df_audio_runner *r = &d->runner;
    for (int64_t t = 0; t < d->coarse_size; t++)
        for (int c = 0; c < DF_AUDIO_CHANNELS; c++)
            d->rows[t * DF_AUDIO_CHANNELS + c] =
                latents[c * d->fine.length + t] * r->vae->deviation[c] + r->vae->mean[c];
    DF_TRY(df_engine_upload(&r->engine, d->latents, d->rows, 4 * d->coarse_size * DF_AUDIO_CHANNELS,
                            r->setting->err));
    return df_audio_runner_run(r, DF_AUDIO_COARSE, d->latents, d->features);
}

static df_status decode_channel(decoder *d, const float *latents, float *waveform)
{
    df_audio_runner *r = &d->runner;
    int64_t start = 0; /* of the coarse window */
    for (int64_t i = 0; i < d->fine.count; i++) {
        const df_excerpt e = df_windows_at(&d->fine, i);
        if (i % d->group == 0) {
            start = df_min(df_max(e.start - d->coarse_reach, 0), d->fine.length - d->coarse_size);
            DF_TRY(run_coarse(d, latents + start));
        }
        DF_TRY(df_audio_runner_run(r, DF_AUDIO_FINE,
                                   d->features + (e.start - start) * d->feature_bytes, d->samples));
        DF_TRY(df_engine_download(&r->engine, waveform + e.first * DF_SAMPLES_PER_LATENT,
                                  d->samples + 4 * (e.first - e.start) * DF_SAMPLES_PER_LATENT,
                                  4 * (e.end - e.first) * DF_SAMPLES_PER_LATENT, r->setting->err));
    }
    return DF_OK;
}

/* A clamp would turn an infinity into a sample like any other. */
static df_status finish(const df_stage_context *setting, const df_audio_vae *vae, float *waveform,
                        int64_t samples)
{
    const int64_t count = DF_STEREO * samples, bad = df_audio_non_finite(waveform, count);
    if (bad >= 0)
        return df_failed(setting->err,
                         "the decoded audio is not finite at %.2f s of the %s channel; if %s is "
                         "damaged, download it again",
                         (double)(bad % samples) / DF_SAMPLE_RATE, bad < samples ? "left" : "right",
                         vae->checkpoint->path);
    int64_t clamped = 0;
    bool audible = false; /* a constant level is not */
    for (int64_t i = 0; i < count; i++) {
        clamped += fabsf(waveform[i]) > 1;
        waveform[i] = waveform[i] > 1 ? 1 : waveform[i] < -1 ? -1 : waveform[i];
        audible |= fabsf(waveform[i] - waveform[i < samples ? 0 : samples]) > SILENCE;
    }
    if (clamped > 0)
        df_note(setting->observer, 100 * clamped > count ? DF_NOTE_WARNING : DF_NOTE_INFO,
                "%" PRId64 " of %" PRId64 " audio samples were beyond full scale, and were clamped",
                clamped, count);
    if (!audible)
        df_note(setting->observer, DF_NOTE_WARNING, "the decoded audio is silent");
    return DF_OK;
}

static df_status decode(decoder *d, int64_t length, const float *latents, float *waveform)
{
    const df_stage_context *setting = d->runner.setting;
    const int64_t values = DF_AUDIO_CHANNELS * length, samples = DF_SAMPLES_PER_LATENT * length;
    const int64_t bad = setting->plan_only ? -1 : df_audio_non_finite(latents, DF_STEREO * values);
    if (bad >= 0)
        return df_bad_input(setting->err,
                            "audio latent %" PRId64 " is not finite; denoise the clip again",
                            bad % length);
    DF_TRY(plan(d, length));
    if (setting->plan_only)
        return DF_OK;
    for (int64_t channel = 0; channel < DF_STEREO; channel++)
        DF_TRY(decode_channel(d, latents + channel * values, waveform + channel * samples));
    return finish(setting, d->runner.vae, waveform, samples);
}

df_status df_decode_audio(const df_stage_context *setting, const df_audio_vae *vae, int64_t length,
                          const float *latents, float *waveform)
{
    if (length < 1)
        return df_bad_input(setting->err, "there are no audio latents to decode");
    decoder d = {0};
    df_audio_runner_open(setting, vae, "decoding audio", &d.runner);
    const df_status status = decode(&d, length, latents, waveform);
    df_engine_close(&d.runner.engine);
    return status;
}
