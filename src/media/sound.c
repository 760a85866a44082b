/* Sound references: cut at their own rate, made stereo, and resampled. */
#include <inttypes.h>

#include "media/file.h"

#define PAIR_BYTES ((int64_t)(2 * sizeof(float)))

/* ffmpeg's own way from mono to stereo is 3 dB quieter, and its way from 5.1 can clip. */
static const char *stereo_filter(int64_t channels)
{
    if (channels <= 2)
        return channels == 1 ? "-af aformat=flt,pan=stereo|c0=c0|c1=c0" : "";
    return "-af aresample=rematrix_maxval=1,aformat=flt:channel_layouts=stereo";
}

static df_status decode(const df_media_file *media, int64_t most, const df_observer *observer,
                        float *pairs, int64_t *samples, df_error *err)
{
    const df_text options = df_format("-map 0:%d %s -ac 2 -ar %" PRId64 " -t %" PRId64 " -f f32le",
                                      media->sound_stream, stereo_filter(media->channels),
                                      media->sample_rate, most / media->sample_rate + 2);
    df_child decoder = {0};
    df_status status = df_media_decode(media, "", options.text, &decoder, err);
    if (status == DF_OK) {
        *samples = df_child_read(&decoder, pairs, most * PAIR_BYTES) / PAIR_BYTES;
        status = df_media_finish(media, &decoder, *samples > 0, observer, err);
    }
    df_child_close(&decoder);
    return status;
}

static df_status read_sound(const df_media_file *media, int64_t most, float *pairs, df_arena *arena,
                            const df_observer *observer, df_sound *out, df_error *err)
{
    int64_t samples = 0;
    DF_TRY(decode(media, most, observer, pairs, &samples, err));
    DF_TRY(df_fit_sound((df_fitter){media->path, arena, observer, err}, pairs, samples,
                        media->sample_rate, out));
    const int64_t count = out->samples;
    if (media->channels > 2)
        df_note(observer, DF_NOTE_INFO, "%s: mixed %" PRId64 " channels down to stereo",
                media->path, media->channels);
    if (media->info.samples > count + DF_SAMPLE_RATE / 4)
        df_note(observer, samples < most ? DF_NOTE_WARNING : DF_NOTE_INFO,
                "%s: %s the first %.2f s of its %.2f s of sound", media->path,
                samples < most ? "could decode only" : "using", (double)count / DF_SAMPLE_RATE,
                (double)media->info.samples / DF_SAMPLE_RATE);
    return DF_OK;
}

df_status df_read_sound(df_fitter f, const df_media_info *info, int64_t max_frames, df_sound *out)
{
    const int64_t most = df_sound_reference_limit(max_frames, info->sample_rate);
    df_media_file media;
    df_arena scratch = {0};
    float *pairs = df_arena_new(&scratch, float, 2 * most);
    df_status status = df_media_open(f.name, &media, f.err);
    if (status == DF_OK)
        status = pairs ? read_sound(&media, most, pairs, f.arena, f.observer, out, f.err)
                       : df_out_of_memory(f.err);
    df_arena_free(&scratch);
    df_media_close(&media);
    return status;
}
