#include "pipeline/pictures_to_edit.h"

#include <inttypes.h>

#include "models/image_model.h"

/* Before it is cropped. */
static df_pictures bounded(const df_scene *s, int index, int64_t most)
{
    const df_media_info *info = &s->sources[index].info;
    df_pictures size = {1, info->height, info->width};
    if (s->reference_size == DF_REFERENCE_SIZE_MATCH)
        size = df_scale_reference(size.width, size.height, s->reference_size, s->width * s->height);
    return df_image_bound(
        size, s->reference_size <= DF_REFERENCE_SIZE_FULL ? DF_IMAGE_REFERENCE_LEAST : 0, most);
}

void df_picture_to_edit_size(df_scene *s, int index)
{
    df_pictures *encoded = &s->image_model.encoded[index];
    s->shown[index].pictures = bounded(s, index, DF_IMAGE_TOWER_MOST);
    *encoded = bounded(s, index, DF_IMAGE_VAE_MOST);
    encoded->width -= encoded->width % DF_PIXELS_PER_LATENT;
    encoded->height -= encoded->height % DF_PIXELS_PER_LATENT;
}

static bool have_one_size(df_pictures a, df_pictures b)
{
    return a.width == b.width && a.height == b.height;
}

static bool needs_own_copy(const df_scene *s, int index)
{
    const df_pictures tower = s->shown[index].pictures;
    return !have_one_size(tower, s->image_model.encoded[index]) ||
           !have_one_size(tower, bounded(s, index, DF_IMAGE_VAE_MOST));
}

df_status df_picture_to_edit_read(df_scene *s, int index, const df_observer *observer,
                                  df_error *err)
{
    df_pictures *encoded = &s->image_model.encoded[index];
    df_fitted fitted = {bounded(s, index, DF_IMAGE_VAE_MOST)};
    const df_pictures *whole = &fitted.pictures;
    encoded->rgb = s->shown[index].pictures.rgb;
    if (!needs_own_copy(s, index))
        return DF_OK;
    DF_TRY(df_source_read(&s->sources[index], s->arena, observer, &fitted, err));
    encoded->rgb = whole->rgb;
    if (have_one_size(*whole, *encoded))
        return DF_OK;
    df_crop_planes(whole->rgb, 1, (int64_t[]){whole->height, 3 * whole->width},
                   (int64_t[]){encoded->height, 3 * encoded->width},
                   (uint8_t *)whole->rgb); /* which is the arena's */
    df_note(observer, DF_NOTE_INFO, "%s: the VAE takes its top left %" PRId64 "x%" PRId64,
            df_source_name(&s->sources[index]), encoded->width, encoded->height);
    return DF_OK;
}

df_source_memory df_picture_to_edit_add_memory(const df_scene *s, int index, df_source_memory tower)
{
    if (!needs_own_copy(s, index))
        return tower;
    const df_source_memory own =
        df_source_measure(&s->sources[index], &(df_fitted){bounded(s, index, DF_IMAGE_VAE_MOST)});
    return (df_source_memory){tower.kept + own.kept, df_max(tower.transient, own.transient)};
}
