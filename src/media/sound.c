/* Sound references: set in time, cut at their own rate, made stereo, and resampled. */
#include <inttypes.h>
#include <math.h>

#include "media/decoder.h"
#include "media/input.h"

#define PAIR_BYTES ((int64_t)(2 * sizeof(float)))

/* ffmpeg's own way from mono to stereo is 3 dB quieter, and its way from 5.1 can clip. */
static const char *stereo_filters(int64_t channels)
{
    if (channels <= 2)
        return channels == 1 ? ",aformat=flt,pan=stereo|c0=c0|c1=c0" : "";
    return ",aresample=rematrix_maxval=1,aformat=flt:channel_layouts=stereo";
}

/* A film's sound starts with its first frame: what comes before is dropped, and silence fills the
 * time until it starts, and any gap. It is cut first, which bounds that silence. */
static df_text timing_filters(const df_media_info *info, int64_t seconds)
{
    const df_text origin = info->has_picture
                               ? df_format("(%lld/1000000/TB)", llround(info->picture.start * 1e6))
                               : df_format("STARTPTS");
    const int64_t skipped = info->skipped_frames / DF_FRAME_RATE;
    const df_text skip = df_format(",atrim=start_sample=%" PRId64 ",asetpts=PTS-STARTPTS",
                                   skipped * info->sound.rate);
    return df_format("asetpts=PTS-%s,atrim=end=%" PRId64 ",aresample=async=1:first_pts=0%s",
                     origin.text, skipped + seconds, skipped ? skip.text : "");
}

static df_status decode(df_fitter f, const df_media_info *info, FILE *file, int64_t most,
                        float *pairs, int64_t *samples)
{
    const df_sound_track *track = &info->sound;
    const int64_t seconds = most / track->rate + 2;
    const df_text options = df_format(
        "-map 0:%d -af %s%s -ac 2 -ar %" PRId64 " -t %" PRId64 " -f f32le", track->index,
        timing_filters(info, seconds).text, stereo_filters(track->channels), track->rate, seconds);
    /* Songs often have faults in their tags and covers, so only the decoder's verdict counts. */
    const char *before = track->is_open_ended || track->is_mp3 ? DF_DECODER_FORMATS
                                                               : DF_DECODER_FORMATS
                             " -copyts -xerror -err_detect crccheck+explode";
    df_child decoder = {0};
    df_status status = df_decoder_start(file, before, options.text, &decoder, f.err);
    if (status == DF_OK) {
        *samples = df_child_read(&decoder, pairs, most * PAIR_BYTES) / PAIR_BYTES;
        status = df_decoder_finish(&decoder, *samples > 0, false, f.err);
    }
    df_child_close(&decoder);
    return status;
}

static df_status read_pairs(df_fitter f, const df_media_info *info, int64_t most, float *pairs,
                            int64_t *samples)
{
    const double delay = (info->has_picture ? info->sound.start - info->picture.start : 0) -
                         (double)info->skipped_frames / DF_FRAME_RATE;
    *samples = most;
    if (delay * (double)info->sound.rate >= (double)most || (delay < 0 && info->samples <= 0))
        return DF_OK; /* all that is used of it is silence */
    FILE *file = NULL;
    DF_TRY(df_input_open(f.name, &file, f.err));
    const df_status status = decode(f, info, file, most, pairs, samples);
    fclose(file);
    return status;
}

static df_status read_sound(df_fitter f, const df_media_info *info, int64_t most, float *pairs,
                            df_sound *out)
{
    int64_t samples = 0;
    DF_TRY_IN(read_pairs(f, info, most, pairs, &samples), f.err, "%s", f.name);
    DF_TRY(df_fit_sound(f, pairs, samples, info->sound.rate, out));
    if (info->sound.channels > 2)
        df_note(f.observer, DF_NOTE_INFO, "%s: mixed %" PRId64 " channels down to stereo", f.name,
                info->sound.channels);
    if (info->samples <= out->samples + DF_SAMPLE_RATE / 2)
        return DF_OK;
    const double used = (double)out->samples / DF_SAMPLE_RATE;
    const double all = (double)info->samples / DF_SAMPLE_RATE;
    if (samples < most)
        return df_bad_input(f.err,
                            "%s: only the first %.2f s of its %.2f s of sound can be decoded; save "
                            "a fresh copy",
                            f.name, used, all);
    df_note(f.observer, DF_NOTE_INFO, "%s: using the first %.2f s of its %.2f s of sound", f.name,
            used, all);
    return DF_OK;
}

df_status df_read_sound(df_fitter f, const df_media_info *info, int64_t max_frames, df_sound *out)
{
    const int64_t most = df_sound_reference_limit(max_frames, info->sound.rate);
    df_arena scratch = {0};
    float *pairs = df_arena_new(&scratch, float, 2 * most);
    const df_status status =
        pairs ? read_sound(f, info, most, pairs, out) : df_out_of_memory(f.err);
    df_arena_free(&scratch);
    return status;
}
