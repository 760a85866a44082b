/* Pictures, films and sound from the user's files, as the model takes them. libvips decodes
 * pictures, and ffmpeg the rest.
 *
 * The fitter's name is the file's path, which errors start with. Only local regular files are
 * opened. What the readers give lives in the arena; the observer may cancel. */
#ifndef DF_MEDIA_INPUT_H
#define DF_MEDIA_INPUT_H

#include "media/colour_code.h"
#include "media/fit.h"

/* The most by which a film's probed count of frames is too low. */
#define DF_FRAME_COUNT_ERROR 2

typedef struct df_picture_track {
    int64_t width, height; /* of the rows that its decoder gives */
    int orientation;       /* EXIF's, still to be applied to those */
    bool by_libvips;
    df_colour_code colours;
    /* The rest is for ffmpeg. */
    int index;
    double start;        /* in seconds */
    bool assumes_bt709;  /* it does not name its matrix */
    const char *decoder; /* where ffmpeg's own choice would be wrong; else NULL */
} df_picture_track;

typedef struct df_sound_track {
    int index;
    int64_t rate, channels;
    double start;
    bool is_open_ended; /* written to a pipe, so its last packet always looks cut */
    bool is_mp3;        /* a bare one, where tags and padding lie among the frames */
} df_sound_track;

typedef struct df_media_info {
    bool has_picture, has_sound; /* a song's cover is not a picture */
    bool is_still;
    bool is_animated;      /* it is taken as a still, but could serve as a film */
    bool decodes_zeros;    /* without complaint, though its format never ends in many */
    int64_t width, height; /* as shown, after any rotation */
    /* A reader may give slightly more or fewer. A still has 1 frame. */
    int64_t frames;        /* at 24 a second */
    int64_t samples;       /* at DF_SAMPLE_RATE, from the first frame if there is a picture */
    int64_t decoder_bytes; /* the most that decoding it takes */
    /* Set by a reader's user, who also lowers the counts above: so much of the start is left out.
     * For sound it is a whole number of seconds. */
    int64_t skipped_frames;
    df_picture_track picture;
    df_sound_track sound;
} df_media_info;

/* Decodes nothing. Refuses a file that cannot serve as that kind, and a film or sound that is cut
 * short. */
df_status df_media_probe(df_fitter fitter, df_reference_kind kind, df_media_info *out);

/* The same for a file of any kind, which it tells. An animated GIF is a film. */
df_status df_media_probe_any(df_fitter fitter, df_reference_kind *kind, df_media_info *out);

/* For these, `info` is what probing the file gave. */

/* Scales it into `rgb`, which is [height, width, 3]. */
df_status df_read_still(df_fitter fitter, const df_media_info *info, df_scaling scaling,
                        uint8_t *rgb);
/* Scales up to `*count` frames into `rgb`, and lowers that to the number there are. With `whole`,
 * a film that has more is refused. */
df_status df_read_film(df_fitter fitter, const df_media_info *info, df_scaling scaling, bool whole,
                       uint8_t *rgb, int64_t *count);
/* Stereo at DF_SAMPLE_RATE, no longer than `max_frames` frames. */
df_status df_read_sound(df_fitter fitter, const df_media_info *info, int64_t max_frames,
                        df_sound *out);

#endif
