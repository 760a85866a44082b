/* The convolutions run on windows. Attention sees all earlier latents, so it runs on the whole. */
#include <string.h>

#include "models/audio/graphs.h"
#include "stages/audio/parts.h"
#include "stages/audio/windows.h"

#define TRUNK_LATENTS 160

typedef struct encoder {
    const df_audio_vae *vae;
    df_stage stage;
    df_audio_stack trunk, head;
    df_windows windows;
    struct {
        float *samples, *features, *rows;
    } host;
    df_device_array samples, window, features, rows;
} encoder;

static df_status plan(encoder *e, int64_t length)
{
    df_stage *stage = &e->stage;
    const int64_t width = e->vae->size.trunk;
    e->windows = df_windows_over(length, df_audio_reach(e->vae, DF_AUDIO_TRUNK), TRUNK_LATENTS);
    e->trunk = (df_audio_stack){e->vae, DF_AUDIO_TRUNK, e->windows.size};
    e->head = (df_audio_stack){e->vae, DF_AUDIO_HEAD, length};
    df_stage_reserve(stage, DF_F32, e->windows.size * DF_SAMPLES_PER_LATENT, &e->samples);
    df_stage_reserve(stage, DF_F32, e->windows.size * width, &e->window);
    df_stage_reserve(stage, DF_F32, length * width, &e->features);
    df_stage_reserve(stage, DF_F32, length * DF_AUDIO_CHANNELS, &e->rows);
    df_stage_reserve_host(stage, e->samples.count, &e->host.samples);
    df_stage_reserve_host(stage, e->features.count, &e->host.features);
    df_stage_reserve_host(stage, e->rows.count, &e->host.rows);
    DF_TRY(df_audio_stack_add(stage, &e->trunk, DF_STEREO * e->windows.count));
    DF_TRY(df_audio_stack_add(stage, &e->head, DF_STEREO));
    return df_stage_start(stage);
}

static df_status run_trunk(encoder *e, df_excerpt x, const float *values, int64_t samples)
{
    const int64_t first = x.start * DF_SAMPLES_PER_LATENT, width = e->vae->size.trunk;
    const int64_t size = e->samples.count, given = df_min(size, samples - first);
    memcpy(e->host.samples, values + first, (size_t)given * sizeof *values);
    memset(e->host.samples + given, 0, (size_t)(size - given) * sizeof *values);
    DF_TRY(df_stage_upload(&e->stage, e->samples, e->host.samples));
    DF_TRY(df_stage_run(&e->stage, (df_block_call){&e->trunk.stack, &e->samples, &e->window}, 0));
    return df_stage_download(
        &e->stage, e->host.features + x.first * width,
        df_device_slice(e->window, (x.first - x.start) * width, (x.end - x.first) * width));
}

static df_status encode_channel(encoder *e, const float *values, int64_t samples, float *latents)
{
    df_stage *stage = &e->stage;
    const int64_t length = e->windows.length;
    for (int64_t i = 0; i < e->windows.count; i++)
        DF_TRY(run_trunk(e, df_windows_at(&e->windows, i), values, samples));
    DF_TRY(df_stage_upload(stage, e->features, e->host.features));
    DF_TRY(df_stage_run(stage, (df_block_call){&e->head.stack, &e->features, &e->rows}, 0));
    DF_TRY(df_stage_download(stage, e->host.rows, e->rows));
    for (int64_t t = 0; t < length; t++)
        for (int c = 0; c < DF_AUDIO_CHANNELS; c++)
            latents[c * length + t] =
                (e->host.rows[t * DF_AUDIO_CHANNELS + c] - e->vae->mean[c]) / e->vae->deviation[c];
    if (df_audio_non_finite(latents, e->rows.count) >= 0)
        return df_failed(stage->context.err,
                         "the encoded audio is not finite; if %s is damaged, download it again",
                         e->vae->checkpoint->path);
    return DF_OK;
}

static df_status encode(encoder *e, df_sound sound, float *latents)
{
    const df_stage_context *context = &e->stage.context;
    const int64_t length = df_div_up(sound.samples, DF_SAMPLES_PER_LATENT);
    const int64_t bad =
        context->plan_only ? -1 : df_audio_non_finite(sound.values, DF_STEREO * sound.samples);
    if (bad >= 0)
        return df_bad_input(context->err, "the sound is not finite at %.2f s; export it again",
                            (double)(bad % sound.samples) / DF_SAMPLE_RATE);
    DF_TRY(plan(e, length));
    if (context->plan_only)
        return DF_OK;
    DF_TRY(df_audio_stack_derive(&e->stage, &e->trunk));
    DF_TRY(df_audio_stack_derive(&e->stage, &e->head));
    for (int64_t channel = 0; channel < DF_STEREO; channel++)
        DF_TRY(encode_channel(e, sound.values + channel * sound.samples, sound.samples,
                              latents + channel * length * DF_AUDIO_CHANNELS));
    return DF_OK;
}

df_status df_encode_audio(const df_stage_context *context, const df_audio_vae *vae, df_sound sound,
                          float *latents)
{
    DF_TRY(df_audio_vae_check_encoder(vae, context->err));
    if (sound.samples < 1)
        return df_bad_input(context->err, "the sound has no samples");
    encoder e = {vae};
    df_audio_stage_open(context, "encoding audio", &e.stage);
    const df_status status = encode(&e, sound, latents);
    df_stage_close(&e.stage);
    return status;
}
