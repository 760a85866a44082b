/* Most of the decoder's reach lies in its first stage, which has few values for each latent. So
 * that runs on long windows, each of which feeds a few short ones of the other stages. */
#include <inttypes.h>
#include <math.h>

#include "base/mapping.h"
#include "models/audio/graphs.h"
#include "stages/audio/parts.h"
#include "stages/audio/windows.h"

/* At H3's widths both windows hold about as many values, and a clip of 56 frames fills the second:
 * no longer one takes much more memory. */
#define COARSE_LATENTS 240
#define FINE_LATENTS 96
#define SILENCE 1e-4f /* -80 dB */

typedef struct decoder {
    const df_audio_vae *vae;
    float *waveform; /* with a sink, room for one piece of it */
    df_sample_sink *sink;
    void *user;

    df_stage stage;
    df_audio_stack coarse, fine;
    df_windows windows; /* of the fine part */
    int64_t coarse_reach;
    int64_t group;    /* fine windows for each coarse one */
    int64_t features; /* of a latent, between the two parts */
    float *rows;
    df_device_array latents, between, samples;

    int64_t clamped;
    float level;  /* of the channel's first sample */
    bool audible; /* a constant level is not */
} decoder;

static df_status plan(decoder *d, int64_t length)
{
    df_stage *stage = &d->stage;
    const df_windows *w = &d->windows;
    d->windows = df_windows_over(length, df_audio_reach(d->vae, DF_AUDIO_FINE), FINE_LATENTS);
    d->coarse = (df_audio_stack){d->vae, DF_AUDIO_COARSE, length};
    d->fine = (df_audio_stack){d->vae, DF_AUDIO_FINE, w->size};
    d->coarse_reach = df_audio_reach(d->vae, DF_AUDIO_COARSE);
    d->group = w->count;
    if (length > COARSE_LATENTS && w->count > 1) {
        const int64_t step = w->size - 2 * w->reach;
        const int64_t least = w->size + 2 * d->coarse_reach;
        d->group = 1 + df_max(COARSE_LATENTS - least, 0) / step;
        d->coarse.length = df_min(least + (d->group - 1) * step, length);
    }
    d->features = d->vae->size.decoder[1] * df_audio_decoder_rates[0];

    df_stage_reserve_host(stage, d->coarse.length * DF_AUDIO_CHANNELS, &d->rows);
    df_stage_reserve(stage, DF_F32, d->coarse.length * DF_AUDIO_CHANNELS, &d->latents);
    df_stage_reserve(stage, DF_F32, d->coarse.length * d->features, &d->between);
    df_stage_reserve(stage, DF_F32, w->size * DF_SAMPLES_PER_LATENT, &d->samples);
    if (d->sink)
        df_stage_reserve_host(stage, d->samples.count, &d->waveform);
    DF_TRY(df_audio_stack_add(stage, &d->coarse, DF_STEREO * df_div_up(w->count, d->group)));
    DF_TRY(df_audio_stack_add(stage, &d->fine, DF_STEREO * w->count));
    return df_stage_start(stage);
}

static df_status run_coarse(decoder *d, const float *latents)
{
    for (int64_t t = 0; t < d->coarse.length; t++)
        for (int c = 0; c < DF_AUDIO_CHANNELS; c++)
            d->rows[t * DF_AUDIO_CHANNELS + c] =
                latents[c * d->windows.length + t] * d->vae->deviation[c] + d->vae->mean[c];
    df_mapping_pass(latents, 4 * d->windows.length * DF_AUDIO_CHANNELS);
    DF_TRY(df_stage_upload(&d->stage, d->latents, d->rows));
    return df_stage_run(&d->stage, (df_block_call){&d->coarse.stack, &d->latents, &d->between}, 0);
}

/* Checks and clamps `count` values from value `first` of the waveform. A clamp alone would turn an
 * infinity into a sample like any other. */
static df_status finish_piece(decoder *d, int64_t first, float *values, int64_t count)
{
    const int64_t samples = d->windows.length * DF_SAMPLES_PER_LATENT;
    const int64_t bad = df_audio_non_finite(values, count);
    if (bad >= 0)
        return df_failed(d->stage.context.err,
                         "the decoded audio is not finite at %.2f s of the %s channel; if %s is "
                         "damaged, download it again",
                         (double)((first + bad) % samples) / DF_SAMPLE_RATE,
                         first < samples ? "left" : "right", d->vae->checkpoint->path);
    for (int64_t i = 0; i < count; i++) {
        d->clamped += fabsf(values[i]) > 1;
        values[i] = values[i] > 1 ? 1 : values[i] < -1 ? -1 : values[i];
        d->level = i == 0 && first % samples == 0 ? values[0] : d->level;
        d->audible |= fabsf(values[i] - d->level) > SILENCE;
    }
    return d->sink ? d->sink(d->user, first, values, count, d->stage.context.err) : DF_OK;
}

static df_status decode_channel(decoder *d, const float *latents, int64_t channel)
{
    const df_windows *w = &d->windows;
    int64_t start = 0; /* of the coarse window */
    for (int64_t i = 0; i < w->count; i++) {
        const df_excerpt e = df_windows_at(w, i);
        if (i % d->group == 0) {
            start = df_min(df_max(e.start - d->coarse_reach, 0), w->length - d->coarse.length);
            DF_TRY(run_coarse(d, latents + start));
        }
        df_device_array window =
            df_device_slice(d->between, (e.start - start) * d->features, w->size * d->features);
        DF_TRY(df_stage_run(&d->stage, (df_block_call){&d->fine.stack, &window, &d->samples}, 0));
        const int64_t first = (channel * w->length + e.first) * DF_SAMPLES_PER_LATENT;
        const df_device_array piece =
            df_device_slice(d->samples, (e.first - e.start) * DF_SAMPLES_PER_LATENT,
                            (e.end - e.first) * DF_SAMPLES_PER_LATENT);
        float *values = d->waveform + (d->sink ? 0 : first);
        DF_TRY(df_stage_download(&d->stage, values, piece));
        DF_TRY(finish_piece(d, first, values, piece.count));
    }
    return DF_OK;
}

static void note_faults(const decoder *d)
{
    const df_observer *observer = d->stage.context.observer;
    const int64_t count = DF_STEREO * d->windows.length * DF_SAMPLES_PER_LATENT;
    if (d->clamped > 0)
        df_note(observer, 100 * d->clamped > count ? DF_NOTE_WARNING : DF_NOTE_INFO,
                "%" PRId64 " of %" PRId64 " audio samples were beyond full scale, and were clamped",
                d->clamped, count);
    if (!d->audible)
        df_note(observer, DF_NOTE_WARNING, "the decoded audio is silent");
}

static df_status check_latents(const float *latents, int64_t length, df_error *err)
{
    for (int line = 0; line < DF_STEREO * DF_AUDIO_CHANNELS; line++) {
        const int64_t bad = df_audio_non_finite(latents + line * length, length);
        df_mapping_pass(latents + line * length, 4 * length);
        if (bad >= 0)
            return df_bad_input(
                err, "audio latent %" PRId64 " is not finite; denoise the clip again", bad);
    }
    return DF_OK;
}

static df_status run(decoder *d, int64_t length, const float *latents)
{
    const df_stage_context *context = &d->stage.context;
    const int64_t values = DF_AUDIO_CHANNELS * length;
    if (!context->plan_only)
        DF_TRY(check_latents(latents, length, context->err));
    DF_TRY(plan(d, length));
    if (context->plan_only)
        return DF_OK;
    DF_TRY(df_audio_stack_derive(&d->stage, &d->coarse));
    DF_TRY(df_audio_stack_derive(&d->stage, &d->fine));
    for (int64_t channel = 0; channel < DF_STEREO; channel++)
        DF_TRY(decode_channel(d, latents + channel * values, channel));
    note_faults(d);
    return DF_OK;
}

static df_status decode(const df_stage_context *context, decoder *d, int64_t length,
                        const float *latents)
{
    if (length < 1)
        return df_bad_input(context->err, "there are no audio latents to decode");
    df_audio_stage_open(context, "decoding audio", &d->stage);
    const df_status status = run(d, length, latents);
    df_stage_close(&d->stage);
    return status;
}

df_status df_decode_audio(const df_stage_context *context, const df_audio_vae *vae, int64_t length,
                          const float *latents, float *waveform)
{
    return decode(context, &(decoder){vae, waveform}, length, latents);
}

df_status df_decode_long_audio(const df_stage_context *context, const df_audio_vae *vae,
                               int64_t length, const float *latents, df_sample_sink *sink,
                               void *user)
{
    return decode(context, &(decoder){vae, NULL, sink, user}, length, latents);
}
