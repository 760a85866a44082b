/* What a clip is to show: its prompt and size, and the pictures and sounds that it is given. */
#ifndef DF_PIPELINE_SCENE_H
#define DF_PIPELINE_SCENE_H

#include "media/digests.h"
#include "media/source.h"
#include "models/dit/request.h"
#include "models/text/sequence.h"
#include "pipeline/conventions.h"
#include "pipeline/film/layout.h"

#define DF_LONGEST_SIDE 16384

typedef struct df_scene {
    const char *prompt;
    int64_t width, height, frames;
    df_likeness like;
    float strengths[DF_STREAM_COUNT];
    /* Its items: keyframes or references, and then `guide_count` guides. */
    int count, guide_count;
    df_reference_size reference_size;
    bool crops_first_keyframe;
    df_condition_kind kinds[DF_MAX_CONDITIONS];
    df_shown shown[DF_MAX_CONDITIONS];
    df_sound sounds[DF_MAX_CONDITIONS];
    int64_t guide_frames[DF_MAX_CONDITIONS]; /* where each starts; 0 for other items */
    df_edit edit;

    df_film_layout film;   /* its timeline is zeroed unless it is made in windows */
    df_film_window window; /* zeroed unless it is a part of such a film */
    int first_own;         /* the items before this are that film's, which reads and holds them */

    /* Zeroed unless MiniMax-H3-Image makes it. */
    struct {
        int64_t width, height;                  /* to which its canvas is scaled in the end */
        df_pictures encoded[DF_MAX_REFERENCES]; /* the VAE's copies of what is shown */
    } image_model;

    /* Until df_scene_read, the above have only the sizes that probing gave. */
    bool is_unread;
    const df_probed_source *sources; /* [count] */
    df_arena *arena;
    int64_t reading_peak; /* the host memory that is planned for df_scene_read, all told */
} df_scene;

static inline bool df_scene_is_for_image_model(const df_scene *scene)
{
    return scene->image_model.width > 0;
}

/* Of the frames that are given out, without their pixels. */
static inline df_pictures df_scene_final_size(const df_scene *s)
{
    return df_scene_is_for_image_model(s)
               ? (df_pictures){1, s->image_model.height, s->image_model.width}
               : (df_pictures){s->frames, s->height, s->width};
}

/* The items that the text encoder sees, which come first. */
static inline int df_scene_seen(const df_scene *scene)
{
    return scene->count - scene->guide_count;
}

/* The most frames that are sampled at once. */
static inline int64_t df_scene_sampled_frames(const df_scene *scene)
{
    return scene->film.timeline.window ? scene->film.timeline.window : scene->frames;
}

/* `given` may be NULL if the options name a file with the prompt. With prompts for each window it
 * is empty, and df_scene_load takes the first of those. */
df_status df_scene_load_prompt(const df_options *options, const char *given,
                               const df_observer *observer, df_arena *arena, const char **out,
                               df_error *err);
/* Follows the options, and probes their pictures and sounds. It keeps `arena`, and `earlier`,
 * which may be NULL. */
df_status df_scene_load(const df_options *options, const char *prompt, const df_earlier *earlier,
                        const df_observer *observer, df_arena *arena, df_scene *out, df_error *err);
/* Of the pictures among the references, which start at their full size. After df_scene_read it is
 * for planning alone. */
void df_scene_size_references(df_scene *scene, df_reference_size size);
/* Sets the sizes of item `index`, which has its kind and its source, for the scene's own. */
void df_scene_size_item(df_scene *scene, int index);
/* Decodes them and fits them to the model, in that arena. Counts of frames and samples may change
 * slightly. */
df_status df_scene_read(df_scene *scene, const df_observer *observer, df_error *err);
/* The host memory that the scene will keep, beyond what its arena has now. */
int64_t df_scene_bytes(const df_scene *scene);
/* What item `index` of an unread scene will take. */
df_source_memory df_scene_item_memory(const df_scene *scene, int index);
/* For planning alone: the sizes that the scene would have at another size. */
void df_scene_resize(df_scene *scene, int64_t width, int64_t height, int64_t frames);

/* Whether the VAEs have anything to encode, and whether the audio's has. */
bool df_scene_has_inputs(const df_scene *scene);
bool df_scene_has_sound(const df_scene *scene);
/* What the video VAE gets of item `index`; no frames for a sound. */
df_pictures df_scene_encoded_pictures(const df_scene *scene, int index);
/* The sizes and the tags, without any values. */
void df_scene_request(const df_scene *scene, const df_sequence *sequence, int64_t text_dim,
                      df_request *out);

#endif
