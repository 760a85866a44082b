#include "pipeline/still.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/host.h"
#include "media/output_formats.h"
#include "models/image_model.h"
#include "pipeline/pictures_to_edit.h"

#define LARGEST_TRAINED_AREA 21000000 /* 20 megapixels, as its makers' sizes round */

static df_status writes_one_picture(const df_pipeline *p, bool *is_picture, bool *is_film)
{
    const df_output_format *format = NULL;
    bool kinds[2] = {false, false};
    if (p->call.output && df_output_format_of(p->call.output, &format, NULL) == DF_OK) {
        kinds[0] = format->writer == DF_WRITES_PNG;
        kinds[1] = !kinds[0] && format->writer != DF_WRITES_RAW;
    }
    /* Only the first rank knows the output. */
    DF_TRY(df_team_broadcast(p->team, kinds, sizeof kinds, p->call.err));
    *is_picture = kinds[0];
    *is_film = kinds[1];
    return DF_OK;
}

static df_status refuse_inputs_of_clips(const df_options *o, df_error *err)
{
    bool films = false, sounds = false;
    for (int i = 0; i < o->reference_count; i++) {
        films |= o->references[i].kind == DF_REFERENCE_VIDEO;
        sounds |= o->references[i].kind == DF_REFERENCE_AUDIO;
    }
    const struct {
        const char *name;
        bool is_given;
    } inputs[] = {
        {"first-frame", df_source_is_given(&o->first_frame)},
        {"last-frame", df_source_is_given(&o->last_frame)},
        {"guide", o->guide_count > 0},
        {"video", df_source_is_given(&o->video)},
        {"mask", df_source_is_given(&o->mask)},
        {"audio", df_source_is_given(&o->audio)},
        {"extend", df_source_is_given(&o->extend)},
        {"window-prompts", o->window_prompt_count > 0},
        {"ref-video", films},
        {"ref-audio", sounds},
    };
    for (size_t i = 0; i < DF_COUNT(inputs); i++)
        if (inputs[i].is_given)
            return df_bad_input(
                err,
                "--%s does not apply to one picture, whose only inputs are those of "
                "--ref-image; a clip has --frames 5 or more",
                inputs[i].name);
    return df_options_refuse(o, "seconds window overlap window-prompts strength video-sound",
                             "to one picture", err);
}

df_status df_still_decide(df_pipeline *p, bool *is_still)
{
    df_options *o = p->call.options;
    bool is_picture = false, is_film = false;
    DF_TRY(writes_one_picture(p, &is_picture, &is_film));
    const bool has_own_length = df_options_given(o, "frames") || df_options_given(o, "seconds");
    const bool has_no_length = !o->frames && o->seconds == 0;
    *is_still = o->frames == 1 || (is_picture && !has_own_length) ||
                (has_no_length && !is_film && !p->model_sets.makes_clips && p->models.dit);
    if (!*is_still)
        return df_options_refuse(o, "min-canvas", "to a clip", p->call.err);
    DF_TRY(refuse_inputs_of_clips(o, p->call.err));
    o->frames = 1;
    o->seconds = 0;
    return DF_OK;
}

static df_status add_picture(const df_pipeline *p, const df_source *source, df_probed_source *out,
                             df_scene *s)
{
    const int i = s->count++;
    const int64_t budget = p->call.options->max_memory;
    const df_text name = df_format("reference %d", i + 1);
    const df_fitter fitter = {name.text, NULL, &p->observer, p->call.err,
                              budget ? budget : df_host_available_memory()};
    DF_TRY(df_source_probe(fitter, source, DF_REFERENCE_IMAGE, out));
    if (df_min(out->info.width, out->info.height) < 32)
        return df_bad_input(p->call.err,
                            "%s: is %" PRId64 "x%" PRId64
                            ", but a picture to edit needs at least 32 pixels on each side",
                            df_source_name(out), out->info.width, out->info.height);
    s->kinds[i] = DF_CONDITION_IMAGE;
    s->shown[i] = (df_shown){DF_SHOWN_IMAGE, .has_bare_label = true};
    return DF_OK;
}

/* With one side given, the other follows the first picture to edit, or is the same. */
static df_status choose_size(const df_pipeline *p, df_scene *s)
{
    const df_options *o = p->call.options;
    const df_media_info *first = &s->sources[0].info;
    const double ratio = s->count ? (double)first->width / (double)first->height : 1;
    int64_t width = o->width, height = o->height;
    if (!width && !height)
        width = height = DF_IMAGE_DEFAULT_SIDE;
    width = width ? width : df_max(llround((double)height * ratio), 1);
    height = height ? height : df_max(llround((double)width / ratio), 1);
    const df_pictures canvas = df_image_canvas(width, height, o->min_canvas * o->min_canvas);
    if (df_max(canvas.width, canvas.height) > DF_LONGEST_SIDE)
        return df_bad_input(p->call.err,
                            "a picture of %" PRId64 "x%" PRId64 " would be made at %" PRId64
                            "x%" PRId64 ", and a side is at most %d",
                            width, height, canvas.width, canvas.height, DF_LONGEST_SIDE);
    s->width = canvas.width;
    s->height = canvas.height;
    s->image_model.width = width;
    s->image_model.height = height;
    return DF_OK;
}

static void announce_size(const df_pipeline *p, const df_scene *s)
{
    const int64_t side = p->call.options->min_canvas;
    const df_pictures final = df_scene_final_size(s);
    df_text scaling = {""};
    if (final.width != s->width || final.height != s->height)
        scaling = df_format(", scaled from %" PRId64 "x%" PRId64 " (it works on multiples of 32, "
                            "and on at least the area of %" PRId64 "x%" PRId64 ": --min-canvas)",
                            s->width, s->height, side, side);
    df_note(&p->observer, DF_NOTE_INFO,
            "size: %" PRId64 "x%" PRId64 ", a picture by MiniMax-H3-Image%s", final.width,
            final.height, scaling.text);
    if (s->width * s->height > LARGEST_TRAINED_AREA)
        df_note(&p->observer, DF_NOTE_WARNING,
                "MiniMax-H3-Image is made for pictures of up to 20 megapixels");
}

static df_status load_for_image_model(const df_pipeline *p, const char *prompt, df_arena *arena,
                                      df_scene *out)
{
    const df_options *o = p->call.options;
    if (o->like != DF_LIKE_DITFUSE)
        return df_bad_input(p->call.err, "--like %s does not apply to MiniMax-H3-Image",
                            df_options_word(o, "like").text);
    df_probed_source *sources = df_arena_new(arena, df_probed_source, o->reference_count + 1);
    if (!sources)
        return df_out_of_memory(p->call.err);
    *out = (df_scene){prompt, .frames = 1, .strengths = {(float)o->cond_strength_video},
                      .sources = sources, .arena = arena};
    for (int i = 0; i < o->reference_count; i++)
        DF_TRY(add_picture(p, &o->references[i].source, &sources[i], out));
    DF_TRY(choose_size(p, out));
    announce_size(p, out);
    df_scene_size_references(out, DF_REFERENCE_SIZE_FULL);
    out->is_unread = out->count > 0;
    return DF_OK;
}

df_status df_still_load_scene(const df_pipeline *p, const df_dit *dit, const char *prompt,
                              df_arena *arena, df_scene *out)
{
    const df_call *call = &p->call;
    if (dit->size.silent)
        return load_for_image_model(p, prompt, arena, out);
    DF_TRY(df_options_refuse(call->options, "min-canvas", "to the video model", call->err));
    return df_scene_load(call->options, prompt, NULL, &p->observer, arena, out, call->err);
}

df_status df_still_recall_scene(const df_latents *latents, df_scene *out, df_error *err)
{
    const char *text = latents->origin.settings;
    json_t *settings = text ? json_loads(text, 0, NULL) : NULL;
    const bool by_image_model = json_object_get(settings, DF_SETTINGS_IMAGE_CANVAS);
    const int64_t width = json_integer_value(json_object_get(settings, "width"));
    const int64_t height = json_integer_value(json_object_get(settings, "height"));
    json_decref(settings);
    if (!by_image_model)
        return DF_OK;
    if (latents->media.size.frames != 1 || latents->media.audio_length ||
        df_min(width, height) < 1 || df_max(width, height) > 2 * (int64_t)DF_LONGEST_SIDE)
        return df_bad_input(err, "the latents do not match their own settings");
    out->image_model.width = width;
    out->image_model.height = height;
    return DF_OK;
}
