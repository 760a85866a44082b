#include "media/fit.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "media/resample.h"
#include "models/geometry.h"

#define REFERENCE_SHORT_SIDE 2048
#define MAX_ASPECT 4
/* Only bounds a caller's "all of it". */
#define MAX_FRAMES (INT64_C(3600) * DF_FRAME_RATE)

void df_note_scaling(df_fitter f, int64_t width, int64_t height, df_scaling to)
{
    const double change = (double)(to.width * height) / (double)(to.height * width);
    const bool reshaped = fabs(log(change)) > 0.1;
    if (width != to.width || height != to.height)
        df_note(f.observer, reshaped && !to.cover ? DF_NOTE_WARNING : DF_NOTE_INFO,
                "%s: %s from %" PRId64 "x%" PRId64 " to %" PRId64 "x%" PRId64, f.name,
                !reshaped  ? "scaled"
                : to.cover ? "scaled and cropped"
                           : "stretched",
                width, height, to.width, to.height);
}

static df_status check_aspect(df_fitter f, int64_t width, int64_t height)
{
    if (df_max(width, height) > MAX_ASPECT * df_min(width, height))
        return df_bad_input(f.err,
                            "%s: is %" PRId64 "x%" PRId64
                            ", but a reference must be between 1:4 and 4:1; crop it",
                            f.name, width, height);
    return DF_OK;
}

df_pictures df_scale_reference(int64_t width, int64_t height, df_reference_size size,
                               int64_t clip_area)
{
    double factor = size == DF_REFERENCE_SIZE_MATCH
                        ? sqrt((double)clip_area / (double)(width * height))
                        : REFERENCE_SHORT_SIDE / (double)df_min(width, height);
    if (size >= DF_REFERENCE_SIZE_MAX)
        factor = fmin(factor, 1);
    return (df_pictures){1, 32 * df_max(llrint((double)height * factor / 32), 1),
                         32 * df_max(llrint((double)width * factor / 32), 1)};
}

df_status df_image_reference_size(df_fitter f, int64_t width, int64_t height, df_pictures *out)
{
    DF_TRY(check_aspect(f, width, height));
    *out = df_scale_reference(width, height, DF_REFERENCE_SIZE_FULL, 0);
    return DF_OK;
}

df_status df_film_reference_size(df_fitter f, int64_t width, int64_t height, df_pictures *out)
{
    DF_TRY(check_aspect(f, width, height));
    df_default_canvas((double)width / (double)height, &out->width, &out->height);
    return DF_OK;
}

df_status df_check_film_reference(df_fitter f, df_pictures film, int64_t available)
{
    if (film.count < DF_MIN_FILM_FRAMES)
        return df_bad_input(f.err,
                            "%s: gives %" PRId64 " frames at 24 a second, but a video reference "
                            "needs at least %d; use a longer film, or give a still as an image",
                            f.name, film.count, DF_MIN_FILM_FRAMES);
    df_note(f.observer, DF_NOTE_INFO,
            "%s: using %" PRId64 " frames of about %" PRId64 ", at %" PRId64 "x%" PRId64, f.name,
            film.count, available, film.width, film.height);
    return DF_OK;
}

/* In floating point, to cut where the reference does. */
int64_t df_sound_reference_limit(int64_t max_frames, int64_t rate)
{
    return (int64_t)((double)df_min(max_frames, MAX_FRAMES) / DF_FRAME_RATE * (double)rate);
}

df_status df_fit_sound(df_fitter f, const float *pairs, int64_t samples, int64_t rate,
                       df_sound *out)
{
    float peak = 0;
    for (int64_t i = 0; i < 2 * samples; i++) {
        if (!isfinite(pairs[i]))
            return df_bad_input(f.err, "%s: sample %" PRId64 " is not finite; save a fresh copy",
                                f.name, i / 2);
        peak = fmaxf(peak, fabsf(pairs[i]));
    }
    if (peak > 16)
        return df_bad_input(f.err, "%s: has samples of %g, where full scale is 1; scale it down",
                            f.name, peak);
    if (peak == 0)
        df_note(f.observer, DF_NOTE_WARNING, "%s: its sound is all silence", f.name);
    const int64_t count = df_resampled_count(samples, rate);
    float *values = df_arena_new(f.arena, float, 2 * count);
    if (!values)
        return df_out_of_memory(f.err);
    df_resample(pairs, samples, rate, values);
    *out = (df_sound){count, values};
    return DF_OK;
}

void df_sound_cut(df_sound *sound, int64_t first, int64_t most)
{
    const int64_t count = df_min(sound->samples - first, most);
    float *values = (float *)sound->values;
    for (int64_t channel = 0; values && channel < 2; channel++)
        memmove(values + channel * count, values + channel * sound->samples + first,
                (size_t)count * sizeof *values);
    sound->samples = count;
}
