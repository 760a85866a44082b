#include "pipeline/guides.h"

#include <inttypes.h>

int64_t df_guide_length(int64_t frames)
{
    return frames < DF_MIN_FILM_FRAMES ? df_min(frames, 1) : frames - (frames - 5) % 17;
}

static int64_t frames_of(const df_probed_source *source)
{
    return source->kind == DF_REFERENCE_AUDIO ? 0 : source->info.frames;
}

/* A guide that counts from the end gains nothing from a longer clip. */
static df_text advice(const df_scene *s, int64_t given_frame, int64_t length)
{
    const int64_t earlier = s->film.timeline.earlier, latest = s->frames - length;
    df_text ways = {"cut it"};
    if (latest >= earlier)
        ways = df_format("start it by frame %" PRId64 ", %scut it",
                         given_frame < 0 ? -length : latest, given_frame < 0 ? "or " : "");
    return given_frame < 0 ? ways
                           : df_format("%.100s, or give --frames %" PRId64, ways.text,
                                       df_round_frames(given_frame + length) - earlier);
}

df_status df_guide_add(df_scene *s, df_fitter f, const df_guide *guide, df_probed_source *source)
{
    const int64_t frame = guide->frame < 0 ? s->frames + guide->frame : guide->frame;
    DF_TRY(df_source_probe_any(f, &guide->source, source));
    const int64_t length = df_guide_length(frames_of(source));
    if (frame < 0 || frame >= s->frames)
        return df_bad_input(f.err,
                            "%s: is a guide at frame %" PRId64
                            ", but the clip's frames are 0 to %" PRId64 ", at 24 a second",
                            df_source_name(source), guide->frame, s->frames - 1);
    if (frame + length > s->frames)
        return df_bad_input(f.err,
                            "%s: is a guide of %" PRId64 " frames from frame %" PRId64
                            ", which would end after the clip's %" PRId64 "; %s",
                            df_source_name(source), length, frame, s->frames,
                            advice(s, guide->frame, length).text);
    s->kinds[s->count] = DF_CONDITION_GUIDE;
    s->guide_frames[s->count++] = frame;
    s->guide_count++;
    return DF_OK;
}

df_fitted df_guide_request(const df_scene *s, int index)
{
    const df_probed_source *source = &s->sources[index];
    const int64_t left = df_max(1, s->frames - s->guide_frames[index]);
    const int64_t count = df_min(frames_of(source), left);
    /* The clip's audio may outlast its frames by part of a latent. */
    const int64_t sound_frames = df_min(left + 1, df_source_sound_frames(source));
    df_fitted fitted = {
        .cover = true, .max_frames = left, .sound_frames = sound_frames, .is_excerpt = true};
    if (count)
        fitted.pictures = (df_pictures){count, s->height, s->width};
    fitted.sound.samples = df_source_samples(source, fitted.sound_frames);
    return fitted;
}

static int64_t sound_room(const df_scene *s, int index)
{
    const df_media target = {.audio_length = df_audio_latents(s->frames)};
    return df_guide_audio_room(&target, s->guide_frames[index]) * DF_SAMPLES_PER_LATENT;
}

void df_guide_trim(const df_scene *s, int index, df_fitted *fitted)
{
    fitted->pictures.count = df_guide_length(fitted->pictures.count);
    df_sound_cut(&fitted->sound, 0, sound_room(s, index));
}

static df_text pictures_text(int64_t count, int64_t available)
{
    if (count == available)
        return count == 1 ? (df_text){"a picture"} : df_format("%" PRId64 " frames", count);
    return df_format("the first%s of its %" PRId64 " frames (a guide has 17k + 5, or one)",
                     count > 1 ? df_format(" %" PRId64, count).text : "", available);
}

static df_text sound_text(int64_t samples, int64_t available)
{
    const double seconds = (double)samples / DF_SAMPLE_RATE;
    if (available < samples + 2 * (int64_t)DF_SAMPLES_PER_LATENT)
        return df_format("%.2f s of sound", seconds);
    return df_format("the first %.2f s of its %.2f s of sound (the clip ends there)", seconds,
                     (double)available / DF_SAMPLE_RATE);
}

void df_guide_announce(const df_scene *s, int index, int64_t read, const df_observer *observer)
{
    const df_probed_source *source = &s->sources[index];
    const int64_t first = s->guide_frames[index], count = s->shown[index].pictures.count;
    const int64_t samples = s->sounds[index].samples;
    const int64_t frames = read < s->frames - first ? read : df_max(read, source->info.frames);
    const bool is_cut = samples == sound_room(s, index);
    df_text used = count ? pictures_text(count, frames) : (df_text){""};
    if (samples)
        df_text_list_add(&used, sound_text(samples, is_cut ? source->info.samples : samples).text);
    df_note(observer, DF_NOTE_INFO, "guide at frame %" PRId64 " (%.2f s): %s, %s", first,
            (double)first / DF_FRAME_RATE, df_source_name(source), used.text);
}
