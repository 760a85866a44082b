/* Bringing decoded pictures and sound to the sizes that the model takes. `name` says in notes and
 * errors whose they are. What these give lives in the arena. */
#ifndef DF_MEDIA_FIT_H
#define DF_MEDIA_FIT_H

#include "media/resize.h"

#define DF_MAX_PIXELS 180000000 /* about where Pillow stops too */
#define DF_MIN_FILM_FRAMES 5
#define DF_MIN_SAMPLE_RATE 1000
#define DF_MAX_SAMPLE_RATE 768000

typedef struct df_fitter {
    const char *name;
    df_arena *arena;
    const df_observer *observer;
    df_error *err;
    int64_t budget; /* of host memory, for probing, which comes before any plan; 0 for none */
} df_fitter;

/* Says how a still that is shown at `width` by `height` was brought to its size. */
void df_note_scaling(df_fitter fitter, int64_t width, int64_t height, df_scaling to);
/* How a picture that is a reference is scaled. Only the first two enlarge it. */
typedef enum df_reference_size {
    DF_REFERENCE_SIZE_AUTO,
    DF_REFERENCE_SIZE_FULL, /* to a short side of 2048, as H3's makers do */
    DF_REFERENCE_SIZE_MAX,  /* to at most that */
    DF_REFERENCE_SIZE_MATCH /* to at most `clip_area` */
} df_reference_size;

/* One picture, without its pixels. */
df_pictures df_scale_reference(int64_t width, int64_t height, df_reference_size size,
                               int64_t clip_area);
/* That at its full size. Refuses an aspect ratio that the model does not take. */
df_status df_image_reference_size(df_fitter fitter, int64_t width, int64_t height,
                                  df_pictures *out);

/* Sets the sides of `out` to the default canvas of that aspect ratio. */
df_status df_film_reference_size(df_fitter fitter, int64_t width, int64_t height, df_pictures *out);
/* Refuses too few frames, and says how many of `available` are used. */
df_status df_check_film_reference(df_fitter fitter, df_pictures film, int64_t available);

/* How many samples at `rate` a reference of `max_frames` frames may have. */
int64_t df_sound_reference_limit(int64_t max_frames, int64_t rate);
/* Checks and resamples pairs of left and right. */
df_status df_fit_sound(df_fitter fitter, const float *pairs, int64_t samples, int64_t rate,
                       df_sound *out);
/* Keeps at most `most` samples from sample `first` on. Any values must be from df_fit_sound. */
void df_sound_cut(df_sound *sound, int64_t first, int64_t most);

#endif
