/* How a film is cut into windows. All lengths are 17k + 5 frames, so each window starts at a
 * multiple of 17, where a latent frame starts too. */
#ifndef DF_PIPELINE_FILM_TIMELINE_H
#define DF_PIPELINE_FILM_TIMELINE_H

#include "options/options.h"

#define DF_LONGEST_TRAINED_FRAMES 362
#define DF_MAX_WINDOWS 10000

/* Zeroed, the clip is made in one piece. */
typedef struct df_timeline {
    int64_t window;  /* the frames of each but the last, which may have fewer */
    int64_t overlap; /* of those, the frames that the film has already */
    int64_t earlier; /* the frames that it starts with, from --extend */
    /* Unless it is 0, only so many have those frames, and all after them have 17 fewer. */
    int longer;
} df_timeline;

/* Frames of the whole film. A window samples [first, end), and adds [fresh, end). */
typedef struct df_film_window {
    int64_t first, fresh, end;
} df_film_window;

/* For a film of `frames` in all, and `prompts` of which each window has one, or 0. It follows
 * --window and --overlap, and says what it chose. */
df_status df_timeline_choose(const df_options *options, int64_t earlier, int64_t frames,
                             int prompts, const df_observer *observer, df_timeline *out,
                             df_error *err);
/* The frames in all of a film that has so many whole windows. */
int64_t df_timeline_frames(const df_options *options, int64_t earlier, int windows);

int df_timeline_count(df_timeline timeline, int64_t frames);
df_film_window df_timeline_at(df_timeline timeline, int64_t frames, int index);

/* The latent frames before frame `first` of a window. */
static inline int64_t df_latent_frames_before(int64_t first)
{
    return first / 17 * 5;
}

/* Of a window's noise. The first has the film's own, as a single clip would. */
uint64_t df_window_seed(uint64_t seed, df_film_window window);

#endif
