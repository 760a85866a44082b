/* Pictures, films and sound from the user's files, as the model takes them. ffmpeg decodes.
 *
 * Only local regular files are opened. Errors name the file. What the loaders give lives in the
 * arena; their observer hears what was changed on the way, and may cancel. */
#ifndef DF_MEDIA_INPUT_H
#define DF_MEDIA_INPUT_H

#include "media/fit.h"

/* The most by which a film's probed count of frames is too low. */
#define DF_FRAME_COUNT_ERROR 2

typedef struct df_media_info {
    bool has_picture, has_sound; /* a song's cover is not a picture */
    int64_t width, height;       /* as shown, after any rotation */
    /* A reader may give slightly more or fewer. A still has 1 frame. */
    int64_t frames;  /* at 24 a second */
    int64_t samples; /* at DF_SAMPLE_RATE */
    int64_t sample_rate;
    int64_t decoder_bytes; /* the most that decoding it takes */
} df_media_info;

/* Refuses a file that cannot serve as that kind. */
df_status df_media_probe(const char *path, df_reference_kind kind, df_media_info *out,
                         df_error *err);

/* For these, the fitter's name is the path of the file that gave `info`. */

/* Fills `still`, which has its size, as df_fit_picture does. */
df_status df_read_still(df_fitter fitter, const df_media_info *info, bool cover,
                        df_pictures *still);
/* Fills `film`, which has its size, and lowers its count to the frames that there are. With
 * `whole`, a film that has more is refused. */
df_status df_read_film(df_fitter fitter, const df_media_info *info, bool whole, df_pictures *film);
/* Stereo at DF_SAMPLE_RATE, no longer than `max_frames` frames. */
df_status df_read_sound(df_fitter fitter, const df_media_info *info, int64_t max_frames,
                        df_sound *out);

#endif
