#include "pipeline/idle_options.h"

#include <string.h>

#include "options/table.h"

df_status df_drop_idle_options(const df_scene *s, df_options *o, df_error *err)
{
    /* A window's overlap is a guide of both kinds. */
    bool has_pictures = s->film.timeline.window > 0, has_sound = has_pictures;
    for (int i = 0; i < s->count; i++) {
        has_pictures |= s->shown[i].pictures.count > 0;
        has_sound |= s->sounds[i].samples > 0;
    }
    const struct {
        const char *name;
        size_t bytes;
        bool is_idle;
        const char *when;
    } rows[] = {
        {"first-frame-fit", sizeof o->first_frame_fit, df_scene_seen(s) == o->reference_count,
         "without --first-frame or --last-frame"},
        {"cond-strength-video", sizeof o->cond_strength_video, !has_pictures,
         "without a keyframe, a reference, or a guide that has a picture"},
        {"cond-strength-audio", sizeof o->cond_strength_audio, !has_sound,
         "without a reference or a guide that has sound"},
        {"step-cache-audio", sizeof o->step_cache_audio, s->frames == 1, "to one picture"},
        {"schedule", sizeof o->schedule, o->sigma_count > 0, "with --sigmas"},
    };
    const df_options defaults = df_options_default(o->task);
    for (size_t i = 0; i < DF_COUNT(rows); i++) {
        const df_option *option = df_option_named(rows[i].name);
        const void *usual = df_option_field(option, &defaults);
        void *own = (char *)o + option->offset;
        if (!rows[i].is_idle || memcmp(own, usual, rows[i].bytes) == 0)
            continue;
        DF_TRY(df_options_refuse(o, rows[i].name, rows[i].when, err));
        memcpy(own, usual, rows[i].bytes);
    }
    return DF_OK;
}
