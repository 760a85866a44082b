/* The convolutions run on windows. Attention sees all earlier latents, so it runs on the whole. */
#include <string.h>

#include "models/audio/graphs.h"
#include "stages/audio/windows.h"

#define TRUNK_LATENTS 160

typedef struct encoder {
    df_audio_runner runner;
    df_windows windows;
    int64_t feature_bytes; /* of a latent, between the two parts */
    struct {
        float *samples, *rows;
        char *features;
    } host;
    char *samples, *window, *features, *rows;
} encoder;

static df_status plan(encoder *e, int64_t length)
{
    df_audio_runner *r = &e->runner;
    e->windows = df_windows_over(length, df_audio_reach(r->vae, DF_AUDIO_TRUNK), TRUNK_LATENTS);
    e->feature_bytes = 4 * r->vae->size.trunk;
    const int64_t sample_bytes = 4 * e->windows.size * DF_SAMPLES_PER_LATENT;
    df_engine_reserve(&r->engine, DF_ON_HOST, sample_bytes, &e->host.samples);
    df_engine_reserve(&r->engine, DF_ON_HOST, length * e->feature_bytes, &e->host.features);
    df_engine_reserve(&r->engine, DF_ON_HOST, 4 * length * DF_AUDIO_CHANNELS, &e->host.rows);
    df_engine_reserve(&r->engine, DF_ON_DEVICE, sample_bytes, &e->samples);
    df_engine_reserve(&r->engine, DF_ON_DEVICE, e->windows.size * e->feature_bytes, &e->window);
    df_engine_reserve(&r->engine, DF_ON_DEVICE, length * e->feature_bytes, &e->features);
    df_engine_reserve(&r->engine, DF_ON_DEVICE, 4 * length * DF_AUDIO_CHANNELS, &e->rows);
    DF_TRY(df_audio_runner_add(r, DF_AUDIO_TRUNK, e->windows.size, DF_STEREO * e->windows.count));
    DF_TRY(df_audio_runner_add(r, DF_AUDIO_HEAD, length, DF_STEREO));
    return df_audio_runner_fit(r);
}

static df_status run_trunk(encoder *e, df_excerpt x, const float *values, int64_t samples)
{
    df_audio_runner *r = &e->runner;
    const int64_t first = x.start * DF_SAMPLES_PER_LATENT;
    const int64_t size = e->windows.size * DF_SAMPLES_PER_LATENT,
                  given = df_min(size, samples - first);
    memcpy(e->host.samples, values + first, (size_t)given * sizeof *values);
    memset(e->host.samples + given, 0, (size_t)(size - given) * sizeof *values);
    DF_TRY(df_engine_upload(&r->engine, e->samples, e->host.samples, 4 * size, r->setting->err));
    DF_TRY(df_audio_runner_run(r, DF_AUDIO_TRUNK, e->samples, e->window));
    return df_engine_download(&r->engine, e->host.features + x.first * e->feature_bytes,
                              e->window + (x.first - x.start) * e->feature_bytes,
                              (x.end - x.first) * e->feature_bytes, r->setting->err);
}

static df_status encode_channel(encoder *e, const float *values, int64_t samples, float *latents)
{
    df_audio_runner *r = &e->runner;
    df_error *err = r->setting->err;
    const int64_t length = e->windows.length, count = length * DF_AUDIO_CHANNELS;
    for (int64_t i = 0; i < e->windows.count; i++)
        DF_TRY(run_trunk(e, df_windows_at(&e->windows, i), values, samples));
    DF_TRY(df_engine_upload(&r->engine, e->features, e->host.features, length * e->feature_bytes,
                            err));
    DF_TRY(df_audio_runner_run(r, DF_AUDIO_HEAD, e->features, e->rows));
    DF_TRY(df_engine_download(&r->engine, e->host.rows, e->rows, 4 * count, err));
    for (int64_t t = 0; t < length; t++)
        for (int c = 0; c < DF_AUDIO_CHANNELS; c++)
            latents[c * length + t] =
                (e->host.rows[t * DF_AUDIO_CHANNELS + c] - r->vae->mean[c]) / r->vae->deviation[c];
    if (df_audio_non_finite(latents, count) >= 0)
        return df_failed(err,
                         "the encoded audio is not finite; if %s is damaged, download it again",
                         r->vae->checkpoint->path);
    return DF_OK;
}

static df_status encode(encoder *e, df_sound sound, float *latents)
{
    const df_stage_context *setting = e->runner.setting;
    const int64_t length = df_div_up(sound.samples, DF_SAMPLES_PER_LATENT);
    const int64_t bad =
        setting->plan_only ? -1 : df_audio_non_finite(sound.values, DF_STEREO * sound.samples);
    if (bad >= 0)
        return df_bad_input(setting->err, "the sound is not finite at %.2f s; export it again",
                            (double)(bad % sound.samples) / DF_SAMPLE_RATE);
    DF_TRY(plan(e, length));
    for (int64_t channel = 0; channel < DF_STEREO && !setting->plan_only; channel++)
        DF_TRY(encode_channel(e, sound.values + channel * sound.samples, sound.samples,
                              latents + channel * length * DF_AUDIO_CHANNELS));
    return DF_OK;
}

df_status df_encode_audio(const df_stage_context *setting, const df_audio_vae *vae, df_sound sound,
                          float *latents)
{
    DF_TRY(df_audio_vae_check_encoder(vae, setting->err));
    if (sound.samples < 1)
        return df_bad_input(setting->err, "the sound has no samples");
    encoder e = {0};
    df_audio_runner_open(setting, vae, "encoding audio", &e.runner);
    const df_status status = encode(&e, sound, latents);
    df_engine_close(&e.runner.engine);
    return status;
}
