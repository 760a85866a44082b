/* How each of a scene's items is sized and read. */
#include "base/host.h"
#include "pipeline/guides.h"
#include "pipeline/pictures_to_edit.h"

static df_fitted reference_request(const df_scene *s, const df_probed_source *source)
{
    const df_conventions *c = df_conventions_of(s->like);
    const df_media_info *info = &source->info;
    df_fitted fitted;
    /* Loading has checked it. */
    (void)df_source_size_reference(source, df_scene_sampled_frames(s), &fitted, NULL);
    df_pictures *p = &fitted.pictures;
    if (source->kind == DF_REFERENCE_IMAGE)
        *p = df_scale_reference(info->width, info->height, s->reference_size, s->width * s->height);
    else if (c->keeps_small_films && info->width * info->height < p->width * p->height)
        *p = (df_pictures){p->count, df_round_side(info->height), df_round_side(info->width)};
    if (c->keeps_whole_sounds) {
        fitted.sound_frames = df_source_sound_frames(source);
        fitted.sound.samples = df_source_samples(source, fitted.sound_frames);
    }
    return fitted;
}

/* What to read for an item. A second keyframe is always cropped. */
static df_fitted request_for(const df_scene *s, int i)
{
    df_fitted fitted = {
        {1, s->height, s->width}, .cover = i > 0 || s->crops_first_keyframe, s->frames};
    if (df_scene_is_for_image_model(s))
        fitted = (df_fitted){s->shown[i].pictures};
    else if (s->kinds[i] == DF_CONDITION_GUIDE)
        fitted = df_guide_request(s, i);
    else if (df_is_reference(s->kinds[i]))
        fitted = reference_request(s, &s->sources[i]);
    fitted.cuts_first = df_conventions_of(s->like)->cuts_before_scaling;
    return fitted;
}

/* The ends that are dropped are those of the whole sound, of which less may have been read. */
static void centre_sound(const df_probed_source *source, df_fitted *fitted)
{
    const int64_t samples = fitted->sound.samples;
    const bool is_cut = samples >= fitted->sound_frames * DF_SAMPLE_RATE / DF_FRAME_RATE -
                                       DF_SAMPLE_RATE / DF_MIN_SAMPLE_RATE;
    const int64_t whole = is_cut ? df_max(source->info.samples, samples) : samples;
    const int64_t spare = whole % DF_SAMPLES_PER_LATENT;
    if (samples >= DF_SAMPLES_PER_LATENT)
        df_sound_cut(&fitted->sound, spare / 2, whole - spare);
}

/* Keeps what the model takes of that, whether it has been read or not. */
static void keep(df_scene *s, int i, df_fitted fitted)
{
    const df_conventions *c = df_conventions_of(s->like);
    if (c->centres_sounds)
        centre_sound(&s->sources[i], &fitted);
    if (s->kinds[i] == DF_CONDITION_GUIDE)
        df_guide_trim(s, i, &fitted);
    else if (c->trims_films)
        fitted.pictures.count = df_guide_length(fitted.pictures.count);
    s->shown[i].pictures = fitted.pictures;
    s->shown[i].rule = c->vision_rule;
    s->sounds[i] = fitted.sound;
}

void df_scene_size_item(df_scene *s, int index)
{
    if (df_scene_is_for_image_model(s))
        df_picture_to_edit_size(s, index);
    else
        keep(s, index, request_for(s, index));
}

df_status df_scene_read(df_scene *s, const df_observer *observer, df_error *err)
{
    for (int i = s->first_own; i < s->count; i++) {
        df_fitted fitted = request_for(s, i);
        const df_status status = df_source_read(&s->sources[i], s->arena, observer, &fitted, err);
        df_host_return_memory();
        DF_TRY(status);
        keep(s, i, fitted);
        if (df_scene_is_for_image_model(s))
            DF_TRY(df_picture_to_edit_read(s, i, observer, err));
        if (s->kinds[i] == DF_CONDITION_GUIDE)
            df_guide_announce(s, i, fitted.pictures.count, observer);
    }
    DF_TRY(df_edit_read(&s->edit, (df_fitter){"", s->arena, observer, err}));
    df_host_return_memory();
    s->is_unread = false;
    return DF_OK;
}

df_source_memory df_scene_item_memory(const df_scene *s, int index)
{
    const df_fitted fitted = request_for(s, index);
    const df_source_memory memory = df_source_measure(&s->sources[index], &fitted);
    return df_scene_is_for_image_model(s) ? df_picture_to_edit_add_memory(s, index, memory)
                                          : memory;
}

int64_t df_scene_bytes(const df_scene *s)
{
    int64_t bytes = df_max(df_sources_library_bytes(s->sources, s->first_own ? 0 : s->count),
                           df_sources_library_bytes(s->edit.mask, s->edit.mask != NULL));
    bytes += s->is_unread ? df_edit_memory(&s->edit).kept : 0;
    for (int i = s->first_own; s->is_unread && i < s->count; i++)
        bytes += df_scene_item_memory(s, i).kept;
    return bytes;
}
