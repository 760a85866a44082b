/* What a clip keeps of a given film or sound: --video with --mask or --strength, and --audio. */
#ifndef DF_PIPELINE_EDIT_H
#define DF_PIPELINE_EDIT_H

#include "media/digests.h"
#include "media/source.h"
#include "models/dit/request.h"
#include "options/options.h"

/* What a mask has shown, in any of the frames that were read. */
typedef struct df_mask_marks {
    bool by_holes, by_white; /* what it regenerates by; neither, if it marks nothing */
    bool is_painted;         /* not transparent all over */
} df_mask_marks;

/* Zeroed, nothing is kept. */
typedef struct df_edit {
    /* Each may be NULL. The sound is that of --audio, or else the film's. */
    const df_probed_source *film, *mask, *soundtrack;
    float strength;

    /* What one clip takes of them. Until df_edit_read these have only sizes, and the masks the
     * levels that are expected. A stream of which nothing is kept is empty. */
    int64_t first_frame;
    bool is_window; /* of a longer film */
    df_pictures pictures;
    df_sound sound;
    df_mask masks[DF_STREAM_COUNT];
    df_mask_marks marks;
} df_edit;

static inline bool df_edit_is_given(const df_edit *edit)
{
    return edit->film || edit->soundtrack;
}

/* Checks how the options combine, and probes their files into the fitter's arena. */
df_status df_edit_probe(const df_options *options, df_fitter fitter, df_edit *out);
/* The length of the film, or else of the sound, in whole frames; 0 without either. */
int64_t df_edit_frames(const df_edit *edit);
/* Replaces a default canvas by the film's own, unless that is larger than the model is made for. */
void df_edit_choose_canvas(const df_edit *edit, int64_t *width, int64_t *height);
/* Once the whole clip's size is known: refuses a mask of another shape, and says how the sources
 * are fitted to its length. */
df_status df_edit_announce(const df_edit *edit, df_pictures clip, const df_observer *observer,
                           df_error *err);

/* Sets the sizes for a clip that starts at `first_frame` of the sources, a multiple of 17. Its
 * sound is that between the audio latents of its two ends. */
void df_edit_place(df_edit *edit, int64_t first_frame, df_pictures clip);
/* What df_edit_read will take. */
df_source_memory df_edit_memory(const df_edit *edit);
/* Into the fitter's arena. The masks' levels may change. */
df_status df_edit_read(df_edit *edit, df_fitter fitter);
/* Refuses a mask that marks nothing, or is in doubt. df_edit_read leaves this to its caller for a
 * moving mask in a window, since other windows may have the marks. */
df_status df_edit_check_marks(const df_edit *edit, df_error *err);

df_digest df_edit_mask_digest(const df_edit *edit);
/* Adds what was read to a digest of inputs. Nothing is added if nothing is kept. */
df_digest df_edit_digest(df_digest digest, const df_edit *edit);

#endif
