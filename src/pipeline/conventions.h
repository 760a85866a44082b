/* The choices that H3's programs make differently, and by which one seed gives each another clip.
 * --like picks a row; docs/comfyui.md says what each column does to a clip. */
#ifndef DF_PIPELINE_CONVENTIONS_H
#define DF_PIPELINE_CONVENTIONS_H

#include "models/dit/request.h"
#include "models/text/sequence.h"
#include "options/options.h"

typedef struct df_conventions {
    df_noise_order noise_order;

    /* Defaults, which options and recipes replace. */
    df_sampler sampler;
    df_sigma_grid schedule;
    int64_t area; /* of the canvas; 0 for the model's own */
    df_reference_size reference_size;
    bool crops_lone_last_frame;

    bool cuts_before_scaling;  /* a crop is made in whole pixels of the source */
    bool takes_posterior_mean; /* of pictures' latents, and no sample */
    df_vision_rule vision_rule;

    /* Of references. */
    bool sorts_by_kind;
    bool keeps_small_films; /* at their own size */
    bool trims_films;       /* to 17k + 5 frames for the text encoder too */
    bool keeps_whole_sounds;
    bool centres_sounds; /* guides' too: cut at both ends to whole latents, and not padded */

    double most_deviation; /* of a clip's samples, to which louder sound is lowered; 0 for any */
} df_conventions;

const df_conventions *df_conventions_of(df_likeness like);

/* The canvas where no side is given, for `ratio` = width / height. */
void df_conventions_canvas(const df_conventions *conventions, double ratio, int64_t *width,
                           int64_t *height);

/* Before the scene is loaded: puts the references in order. */
void df_conventions_order_references(df_options *options, const df_observer *observer);
/* After the recipe is followed: sets the defaults that neither the user nor the model has, and
 * says what is in force. */
void df_conventions_follow(df_options *options, bool has_recipe, const df_observer *observer);

/* Takes --like from the `settings` of saved latents, which may be NULL. */
df_status df_conventions_recall(df_options *options, const char *settings, df_error *err);

#endif
