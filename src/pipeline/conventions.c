#include "pipeline/conventions.h"

#include <math.h>
#include <string.h>

#include "options/table.h"

static const df_conventions table[] = {
    [DF_LIKE_DITFUSE] = {DF_NOISE_DIFFUSERS, DF_SAMPLER_EULER, DF_SCHEDULE_EVEN},
    [DF_LIKE_COMFYUI] = {DF_NOISE_COMFYUI, DF_SAMPLER_RES_MULTISTEP, DF_SCHEDULE_SIMPLE,
                         .area = 1024 * 1024 * 2 / 5, .reference_size = DF_REFERENCE_SIZE_MATCH,
                         .crops_lone_last_frame = true, .cuts_before_scaling = true,
                         .takes_posterior_mean = true, .vision_rule = DF_VISION_AS_COMFYUI,
                         .sorts_by_kind = true, .keeps_small_films = true, .trims_films = true,
                         .keeps_whole_sounds = true, .centres_sounds = true, .most_deviation = 0.2},
};

const df_conventions *df_conventions_of(df_likeness like)
{
    return &table[like];
}

void df_conventions_canvas(const df_conventions *c, double ratio, int64_t *width, int64_t *height)
{
    if (!c->area) {
        df_default_canvas(ratio, width, height);
        return;
    }
    *width = 32 * llrint(sqrt((double)c->area * ratio) / 32);
    *height = 32 * llrint(sqrt((double)c->area / ratio) / 32);
}

void df_conventions_order_references(df_options *o, const df_observer *observer)
{
    bool moved = false;
    for (int i = 1; table[o->like].sorts_by_kind && i < o->reference_count; i++)
        for (df_reference *r = &o->references[i]; r > o->references && r[-1].kind > r->kind; r--) {
            const df_reference later = r[-1];
            r[-1] = *r;
            *r = later;
            moved = true;
        }
    if (moved)
        df_note(observer, DF_NOTE_INFO,
                "like %s: the references are taken as images, then videos, then sounds",
                df_options_word(o, "like").text);
}

void df_conventions_follow(df_options *o, bool has_recipe, const df_observer *observer)
{
    const df_conventions *c = &table[o->like];
    const bool has_pictures = df_options_have_picture_reference(o);
    if (o->like == DF_LIKE_DITFUSE)
        return;
    if (!has_recipe && !df_options_were_set(o, "sampler"))
        o->sampler = (int)c->sampler;
    if (!has_recipe && !o->sigma_count && !df_options_were_set(o, "schedule"))
        o->schedule = (int)c->schedule;
    if (has_pictures && o->reference_size == DF_REFERENCE_SIZE_AUTO)
        o->reference_size = (int)c->reference_size;
    df_note(observer, DF_NOTE_INFO,
            "like %s: its noise, crops, encodings and loudness; --sampler %s%s%s%s%s",
            df_options_word(o, "like").text, df_options_word(o, "sampler").text,
            o->sigma_count ? " on listed sigmas" : " --schedule ",
            o->sigma_count ? "" : df_options_word(o, "schedule").text,
            has_pictures ? " --ref-size " : "",
            has_pictures ? df_options_word(o, "ref-size").text : "");
}

df_status df_conventions_recall(df_options *o, const char *settings, df_error *err)
{
    const df_option *option = df_option_named("like");
    json_t *all = settings ? json_loads(settings, 0, NULL) : NULL;
    const char *like = json_string_value(json_object_get(all, "like"));
    const df_status status = like ? option->type->parse(option, like, o, &o->like, err) : DF_OK;
    if (status != DF_OK)
        df_error_prefix(err, "the latents were made with --like %.40s", like);
    json_decref(all);
    return status;
}
