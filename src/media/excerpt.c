#include "media/excerpt.h"

#include <math.h>
#include <string.h>

#define ARENA_SLACK DF_KIB
/* Where a film ends is known only roughly, so reading starts no later than so far from it. */
#define END_MARGIN (DF_FRAME_COUNT_ERROR + 1)

/* What is read for an excerpt: a later start of its source, and `lead` frames or samples too many
 * at the front. */
typedef struct reading {
    df_probed_source source;
    df_fitted fitted;
    int64_t lead;
} reading;

static reading film_reading(df_film_excerpt e)
{
    reading r = {*e.source,
                 {e.size, .cover = true, .is_excerpt = true, .keeps_alpha = e.keeps_alpha}};
    df_media_info *info = &r.source.info;
    info->has_sound = false;
    info->skipped_frames = df_min(e.first, df_max(info->frames - END_MARGIN, 0));
    info->frames -= info->skipped_frames;
    if (e.source->kind == DF_REFERENCE_VIDEO)
        r.lead = df_min(e.first - info->skipped_frames, END_MARGIN + DF_FRAME_COUNT_ERROR);
    r.fitted.max_frames = r.fitted.pictures.count += r.lead;
    return r;
}

df_source_memory df_film_excerpt_measure(df_film_excerpt excerpt)
{
    const reading r = film_reading(excerpt);
    return df_source_measure(&r.source, &r.fitted);
}

df_status df_film_excerpt_read(df_fitter f, df_film_excerpt e, df_pictures *out, int64_t *own)
{
    reading r = film_reading(e);
    DF_TRY(df_source_read(&r.source, f.arena, f.observer, &r.fitted, f.err));
    const int64_t bytes = e.size.height * e.size.width * 3, got = r.fitted.pictures.count;
    uint8_t *rgb = (uint8_t *)r.fitted.pictures.rgb; /* with room for all that was asked for */
    for (int64_t i = got; i < r.fitted.max_frames; i++)
        memcpy(rgb + i * bytes, rgb + (got - 1) * bytes, (size_t)bytes);
    *out = e.size;
    out->rgb = rgb + r.lead * bytes;
    *own = df_max(got - r.lead, 0);
    return DF_OK;
}

/* It starts at a whole second, where the resampler's phase is that of the source's start, and has
 * at least a frame at each end for the resampler's reach. */
static reading sound_reading(const df_probed_source *source, df_range samples)
{
    const int64_t margin = df_div_up(DF_SAMPLE_RATE, DF_FRAME_RATE);
    const int64_t seconds = df_max(samples.first - margin, 0) / DF_SAMPLE_RATE;
    reading r = {*source, {.is_excerpt = true}, samples.first - seconds * DF_SAMPLE_RATE};
    const int64_t wanted = r.lead + samples.count + margin;
    df_media_info *info = &r.source.info;
    r.source.kind = DF_REFERENCE_AUDIO;
    r.fitted.max_frames = df_div_up(wanted * DF_FRAME_RATE, DF_SAMPLE_RATE);
    info->skipped_frames = seconds * DF_FRAME_RATE;
    info->samples = df_min(info->samples - seconds * DF_SAMPLE_RATE, wanted);
    return r;
}

df_source_memory df_sound_excerpt_measure(const df_probed_source *source, df_range samples)
{
    const reading r = sound_reading(source, samples);
    const df_source_memory read = df_source_measure(&r.source, &r.fitted);
    return (df_source_memory){2 * samples.count * (int64_t)sizeof(float) + ARENA_SLACK,
                              read.kept + read.transient};
}

df_status df_sound_excerpt_read(df_fitter f, const df_probed_source *source, df_range samples,
                                df_sound *out)
{
    reading r = sound_reading(source, samples);
    float *values = df_arena_new(f.arena, float, 2 * samples.count);
    if (!values)
        return df_out_of_memory(f.err);
    *out = (df_sound){samples.count, values};
    if (r.source.info.samples <= r.lead)
        return DF_OK;
    df_arena scratch = {0};
    const df_status status = df_source_read(&r.source, &scratch, f.observer, &r.fitted, f.err);
    const df_sound *got = &r.fitted.sound;
    const int64_t count = df_min(got->samples - r.lead, samples.count);
    int64_t clamped = 0;
    for (int side = 0; side < 2 && status == DF_OK; side++)
        for (int64_t i = 0; i < count; i++) {
            const float value = got->values[side * got->samples + r.lead + i];
            clamped += fabsf(value) > 1;
            values[side * samples.count + i] = fminf(fmaxf(value, -1), 1);
        }
    if (100 * clamped > 2 * samples.count)
        df_note(f.observer, DF_NOTE_WARNING,
                "%s: %.0f%% of its samples are beyond full scale, and are clamped; scale it down",
                df_source_name(source), 50 * (double)clamped / (double)samples.count);
    df_arena_free(&scratch);
    return status;
}
