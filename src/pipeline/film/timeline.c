#include "pipeline/film/timeline.h"

#include <inttypes.h>

#include "models/geometry.h"

#define USUAL_WINDOW 277
#define USUAL_OVERLAP 22
#define CHUNK 17

static int64_t overlap_of(const df_options *o, int64_t earlier)
{
    const int64_t asked = df_round_frames(o->overlap ? o->overlap : USUAL_OVERLAP);
    return earlier ? df_min(asked, earlier) : asked;
}

static int64_t usual_window(int64_t overlap)
{
    return df_max(USUAL_WINDOW, overlap + CHUNK);
}

/* Where the first window would start to add frames, if it had an overlap like the others. */
static int64_t base_of(df_timeline t)
{
    return t.earlier ? t.earlier : t.overlap;
}

static int64_t added_by(df_timeline t, int index)
{
    return t.window - t.overlap - (t.longer && index >= t.longer ? CHUNK : 0);
}

int df_timeline_count(df_timeline t, int64_t frames)
{
    if (!t.window)
        return 1;
    const int64_t later = frames - base_of(t) - t.longer * (t.window - t.overlap);
    return t.longer + (int)df_max(df_div_up(later, added_by(t, t.longer)), 1);
}

df_film_window df_timeline_at(df_timeline t, int64_t frames, int index)
{
    const int64_t longer = df_min(index, t.longer), added = added_by(t, index);
    const int64_t fresh = base_of(t) + longer * (t.window - t.overlap) + (index - longer) * added;
    return (df_film_window){fresh - t.overlap, index || t.earlier ? fresh : 0,
                            df_min(fresh + added, frames)};
}

int64_t df_timeline_frames(const df_options *o, int64_t earlier, int windows)
{
    const int64_t overlap = overlap_of(o, earlier);
    const df_timeline t = {o->window > 0 ? df_round_frames(o->window) : usual_window(overlap),
                           overlap, earlier};
    return base_of(t) + windows * df_max(t.window - overlap, 0);
}

uint64_t df_window_seed(uint64_t seed, df_film_window window)
{
    /* Odd, so that no two windows share the low 32 bits, which are all that the noise reads. */
    return seed + (uint64_t)window.fresh * UINT64_C(0x9E3779B97F4A7C15);
}

/* Shares the film among so many windows. If all but the last had one length, that could be left
 * with a few frames, or with none. */
static df_timeline share(df_timeline t, int64_t frames, int count)
{
    const int64_t chunks = (frames - base_of(t)) / CHUNK;
    count = (int)df_min(count, chunks);
    t.window = t.overlap + CHUNK * (count > 1 ? df_div_up(chunks, count) : chunks);
    t.longer = count > 1 ? (int)(chunks % count) : 0;
    return t;
}

static df_timeline choose_windows(const df_options *o, df_timeline t, int64_t frames, int prompts)
{
    const df_timeline shared = share(t, frames, prompts);
    if (o->window) {
        const int64_t whole = share(t, frames, 1).window;
        t.window = o->window == DF_WINDOW_OFF ? whole : df_min(df_round_frames(o->window), whole);
        return t;
    }
    if (shared.window <= DF_LONGEST_TRAINED_FRAMES)
        return shared;
    t.window = usual_window(t.overlap);
    return share(t, frames, df_timeline_count(t, frames));
}

static df_status check_count(int64_t frames, int64_t window, int count, int prompts, df_error *err)
{
    if (count > DF_MAX_WINDOWS)
        return df_bad_input(err, "that makes %d windows, and a film has at most %d", count,
                            DF_MAX_WINDOWS);
    if (!prompts || prompts == count)
        return DF_OK;
    return df_bad_input(err,
                        "--window-prompts has %d, but %" PRId64
                        " frames make %d window%s of up to %" PRId64
                        "; give a prompt for each, or leave out the length, which then follows "
                        "from the prompts",
                        prompts, frames, count, count == 1 ? "" : "s", window);
}

static void announce(const df_options *o, df_timeline t, int count, int prompts,
                     const df_observer *observer)
{
    const bool by_itself = !o->window && !prompts && count > 1;
    df_note(observer, DF_NOTE_INFO,
            "windows: %d of up to %" PRId64 " frames, %s %" PRId64 " from the film so far%s", count,
            t.window, t.earlier ? "each taking" : "each but the first taking", t.overlap,
            by_itself ? " (H3 is made for up to 362 frames; --window off makes it in one piece)"
                      : "");
}

df_status df_timeline_choose(const df_options *o, int64_t earlier, int64_t frames, int prompts,
                             const df_observer *observer, df_timeline *out, df_error *err)
{
    df_timeline t = {0, overlap_of(o, earlier), earlier};
    if (o->window > 0 && df_round_frames(o->window) <= t.overlap)
        return df_bad_input(err,
                            "a window of %" PRId64 " frames adds nothing to an overlap of %" PRId64
                            "; raise --window, or lower --overlap",
                            df_round_frames(o->window), t.overlap);
    if (o->window == DF_WINDOW_OFF && prompts > 1)
        return df_bad_input(err,
                            "--window-prompts has %d, but --window off makes one piece; leave "
                            "that out",
                            prompts);
    t = choose_windows(o, t, frames, prompts);
    if (o->window == DF_WINDOW_OFF && t.window > df_round_frames(DF_MAX_WINDOW_FRAMES))
        return df_bad_input(err,
                            "--window off would sample %" PRId64
                            " frames at once, and the limit is %d; leave it out",
                            t.window, DF_MAX_WINDOW_FRAMES);
    const bool is_film = earlier || t.window < frames;
    const int count = is_film ? df_timeline_count(t, frames) : 1;
    DF_TRY(check_count(frames, t.window, count, prompts, err));
    *out = is_film ? t : (df_timeline){0};
    if (is_film)
        announce(o, t, count, prompts, observer);
    else if (o->window <= 0 && !o->from) /* which brings a film's, also to a shorter clip */
        DF_TRY(df_options_refuse(o, "overlap", "to a clip that is made in one piece", err));
    if (t.window > DF_LONGEST_TRAINED_FRAMES)
        df_note(observer, DF_NOTE_WARNING, "H3 is made for clips of up to 15 seconds");
    return DF_OK;
}
