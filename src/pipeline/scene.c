#include "pipeline/scene.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/host.h"
#include "media/prompt_file.h"
#include "pipeline/guides.h"

#define DEFAULT_FRAMES 124
#define WIDEST_RATIO 4
#define FIRST_FRAME "the first frame"
#define LAST_FRAME "the last frame"

_Static_assert(DF_MAX_REFERENCES + DF_MAX_GUIDES <= DF_MAX_CONDITIONS, "an item is a condition");

typedef struct loader {
    const df_options *options;
    const df_observer *observer;
    df_probed_source *sources;
    df_error *err;
} loader;

static df_fitter fitter_for(const loader *l, const char *name)
{
    const int64_t budget = l->options->max_memory;
    return (df_fitter){name, NULL, l->observer, l->err,
                       budget ? budget : df_host_available_memory()};
}

df_status df_scene_load_prompt(const df_options *options, const char *given,
                               const df_observer *observer, df_arena *arena, const char **out,
                               df_error *err)
{
    const char *file = options->prompt_file;
    if (df_options_have_window_prompts(options)) {
        *out = "";
        return given || file ? df_bad_input(err, "--window-prompts takes the place of -p and "
                                                 "--prompt-file; give only one")
                             : DF_OK;
    }
    if (!given == !file)
        return df_bad_input(err, "give the prompt with -p TEXT or with --prompt-file FILE%s",
                            given ? ", not both" : "");
    *out = given;
    if (file)
        DF_TRY(df_read_prompt_file(file, arena, out, err));
    else
        DF_TRY_IN(df_check_prompt_text(given, (int64_t)strlen(given), err), err, "the prompt");
    if (!(*out)[strspn(*out, " \t\r\n")])
        df_note(observer, DF_NOTE_WARNING, "the prompt is empty");
    return DF_OK;
}

static df_status check_combination(const loader *l)
{
    const df_options *o = l->options;
    bool seen = false;
    DF_TRY(df_options_check_references(o, l->err));
    for (int i = 0; i < o->reference_count; i++)
        seen |= o->references[i].kind != DF_REFERENCE_AUDIO;
    if (o->reference_count &&
        (df_source_is_given(&o->first_frame) || df_source_is_given(&o->last_frame)))
        return df_bad_input(l->err, "H3 cannot mix keyframes (--first-frame, --last-frame) with "
                                    "references (--ref-image, --ref-video, --ref-audio); give them "
                                    "as --guide 0:FILE and --guide -1:FILE");
    if (o->reference_count && !seen)
        return df_bad_input(l->err, "--ref-audio needs a --ref-image or --ref-video beside it");
    return o->frames ? df_options_refuse(o, "seconds", "with --frames", l->err) : DF_OK;
}

/* Sides that were not given follow the aspect ratio of the film to extend or to edit, or of the
 * first keyframe, or 16:9. */
static df_status choose_canvas(const loader *l, df_scene *scene)
{
    const df_options *o = l->options;
    double ratio = 16.0 / 9;
    const df_earlier *earlier = scene->film.earlier;
    if (earlier && !df_earlier_is_encoded(earlier)) {
        scene->width = earlier->width;
        scene->height = earlier->height;
        return df_earlier_check_canvas(earlier, o, l->err);
    }
    const df_probed_source *film = earlier ? &earlier->source : scene->edit.film;
    const df_probed_source *model = film ? film : scene->count ? &l->sources[0] : NULL;
    if (model && !(o->width && o->height)) {
        const df_media_info *keyframe = &model->info;
        ratio = (double)keyframe->width / (double)keyframe->height;
        if (ratio > WIDEST_RATIO || ratio * WIDEST_RATIO < 1)
            return df_bad_input(
                l->err,
                "%s is %" PRId64 "x%" PRId64
                ", and H3 takes aspect ratios from 1:4 to 4:1; crop it, or give both -W and -H",
                df_source_name(model), keyframe->width, keyframe->height);
    }
    if (!o->width && !o->height) {
        df_conventions_canvas(df_conventions_of(scene->like), ratio, &scene->width, &scene->height);
        df_edit_choose_canvas(&(df_edit){film}, &scene->width, &scene->height);
        return DF_OK;
    }
    scene->width = df_round_side(o->width ? o->width : llround((double)o->height * ratio));
    scene->height = df_round_side(o->height ? o->height : llround((double)o->width / ratio));
    if (df_max(scene->width, scene->height) > DF_LONGEST_SIDE)
        return df_bad_input(l->err,
                            "the canvas would be %" PRId64 "x%" PRId64 ", and a side is at most %d",
                            scene->width, scene->height, DF_LONGEST_SIDE);
    return DF_OK;
}

static df_status choose_length(const loader *l, df_scene *scene)
{
    const df_options *o = l->options;
    const int64_t given =
        o->seconds > 0 ? df_max(1, llround(o->seconds * DF_FRAME_RATE)) : o->frames;
    const int64_t edited = df_edit_frames(&scene->edit);
    int64_t asked = 0;
    DF_TRY(df_film_choose_length(o, &scene->film, given, edited, &asked, l->err));
    if (!asked)
        asked = given ? given : df_edit_is_given(&scene->edit) ? edited : DEFAULT_FRAMES;
    scene->frames = o->frames == 1 ? 1 : df_round_frames(asked);
    const bool rounded = scene->frames != asked || (o->width && o->width != scene->width) ||
                         (o->height && o->height != scene->height);
    df_note(l->observer, DF_NOTE_INFO, "size: %" PRId64 "x%" PRId64 ", %s%s", scene->width,
            scene->height,
            scene->frames == 1 ? "a still by the video model"
                               : df_format("%" PRId64 " frames", scene->frames).text,
            rounded ? " (sides are rounded to multiples of 32, and frames up to 17k + 5)" : "");
    return DF_OK;
}

static df_status add_keyframe(const loader *l, const df_source *source, df_condition_kind kind,
                              df_scene *s)
{
    if (!df_source_is_given(source))
        return DF_OK;
    const int i = s->count++;
    s->kinds[i] = kind;
    s->shown[i].kind = DF_SHOWN_IMAGE;
    return df_source_probe(
        fitter_for(l, kind == DF_CONDITION_FIRST_FRAME ? FIRST_FRAME : LAST_FRAME), source,
        DF_REFERENCE_IMAGE, &l->sources[i]);
}

static df_status add_reference(const loader *l, const df_reference *reference, df_scene *s)
{
    static const df_shown_kind kinds[] = {[DF_REFERENCE_IMAGE] = DF_SHOWN_IMAGE,
                                          [DF_REFERENCE_VIDEO] = DF_SHOWN_VIDEO,
                                          [DF_REFERENCE_AUDIO] = DF_SHOWN_SOUND};
    const int i = s->count++;
    df_fitted fitted;
    DF_TRY(df_source_probe(fitter_for(l, df_format("reference %d", i + 1).text), &reference->source,
                           reference->kind, &l->sources[i]));
    DF_TRY(df_source_size_reference(&l->sources[i], s->frames, &fitted, l->err));
    s->kinds[i] = reference->kind == DF_REFERENCE_IMAGE ? DF_CONDITION_IMAGE : DF_CONDITION_CLIP;
    s->shown[i] = (df_shown){kinds[reference->kind], .has_sound = fitted.sound.samples > 0};
    return DF_OK;
}

df_status df_scene_load(const df_options *o, const char *prompt, const df_earlier *earlier,
                        const df_observer *observer, df_arena *arena, df_scene *out, df_error *err)
{
    const loader l = {
        o, observer, df_arena_new(arena, df_probed_source, 2 + o->reference_count + o->guide_count),
        err};
    if (!l.sources)
        return df_out_of_memory(err);
    *out = (df_scene){prompt, .sources = l.sources, .arena = arena, .like = (df_likeness)o->like,
                      .strengths = {(float)o->cond_strength_video, (float)o->cond_strength_audio}};
    DF_TRY(check_combination(&l));
    DF_TRY(add_keyframe(&l, &o->first_frame, DF_CONDITION_FIRST_FRAME, out));
    DF_TRY(add_keyframe(&l, &o->last_frame, DF_CONDITION_LAST_FRAME, out));
    out->crops_first_keyframe = o->first_frame_fit
                                    ? o->first_frame_fit == DF_FIT_CROP
                                    : out->kinds[0] == DF_CONDITION_LAST_FRAME &&
                                          df_conventions_of(out->like)->crops_lone_last_frame;
    df_fitter fitter = fitter_for(&l, "");
    fitter.arena = arena;
    DF_TRY(df_edit_probe(o, fitter, &out->edit));
    out->film.earlier = earlier && earlier->frames ? earlier : NULL;
    DF_TRY(df_film_load_prompts(o, fitter, &out->film));
    if (out->film.prompt_count)
        out->prompt = out->film.prompts[0];
    DF_TRY(choose_canvas(&l, out));
    DF_TRY(choose_length(&l, out));
    const df_pictures clip = {out->frames, out->height, out->width};
    DF_TRY(df_edit_announce(&out->edit, clip, observer, err));
    out->is_unread = df_edit_is_given(&out->edit);
    if (out->frames > 1)
        DF_TRY(df_film_lay_out(o, fitter, out->frames, &out->edit, &out->film));
    df_edit_place(&out->edit, 0, clip);
    for (int i = 0; i < o->reference_count; i++)
        DF_TRY(add_reference(&l, &o->references[i], out));
    for (int i = 0; i < o->guide_count; i++)
        DF_TRY(df_guide_add(out, fitter_for(&l, df_format("guide %d", i + 1).text), &o->guides[i],
                            &l.sources[out->count]));
    for (int i = 0; i < out->count; i++)
        df_scene_size_item(out, i);
    out->is_unread |= out->count > 0;
    return DF_OK;
}

void df_scene_size_references(df_scene *s, df_reference_size size)
{
    s->reference_size = size;
    for (int i = 0; i < s->count; i++)
        if (s->kinds[i] == DF_CONDITION_IMAGE)
            df_scene_size_item(s, i);
}

void df_scene_resize(df_scene *scene, int64_t width, int64_t height, int64_t frames)
{
    scene->width = width;
    scene->height = height;
    scene->frames = frames;
    const df_mask read = scene->edit.masks[DF_STREAM_VIDEO];
    df_edit_place(&scene->edit, scene->edit.first_frame, (df_pictures){frames, height, width});
    scene->edit.masks[DF_STREAM_VIDEO] = read; /* whose levels stay */
    for (int i = 0; i < scene->count; i++)
        df_scene_size_item(scene, i);
}

bool df_scene_has_inputs(const df_scene *s)
{
    return s->count || s->edit.pictures.count || s->film.edit.film || df_scene_has_sound(s);
}

bool df_scene_has_sound(const df_scene *s)
{
    bool has_sound = s->edit.sound.samples > 0 || s->film.edit.soundtrack ||
                     (s->film.earlier && df_earlier_needs_sound(s->film.earlier));
    for (int i = 0; i < s->count; i++)
        has_sound |= s->sounds[i].samples > 0;
    return has_sound;
}

df_pictures df_scene_encoded_pictures(const df_scene *scene, int index)
{
    df_pictures pictures = scene->shown[index].pictures;
    if (df_scene_is_for_image_model(scene))
        return scene->image_model.encoded[index];
    if (scene->shown[index].kind == DF_SHOWN_VIDEO)
        pictures.count -= (pictures.count - 5) % 17;
    return pictures;
}

/* Only whole patches of 2x2 latent pixels count. */
static df_latent_size latent_size(int64_t width, int64_t height, int64_t frames)
{
    return (df_latent_size){frames > 1 ? df_latent_frames(frames) : frames, height / 32 * 2,
                            width / 32 * 2};
}

void df_scene_request(const df_scene *scene, const df_sequence *sequence, int64_t text_dim,
                      df_request *out)
{
    *out = (df_request){
        .text_tokens = sequence->count,
        .text_dim = text_dim,
        .text_tags = {sequence->tags, DF_I32, sequence->count},
        .target = {latent_size(scene->width, scene->height, scene->frames),
                   scene->frames == 1 ? 0 : df_audio_latents(scene->frames)},
        .condition_count = scene->count,
        .masks = {scene->edit.masks[DF_STREAM_VIDEO], scene->edit.masks[DF_STREAM_AUDIO]},
    };
    out->noise_order = df_conventions_of(scene->like)->noise_order;
    df_request_set_strengths(out, scene->strengths[DF_STREAM_VIDEO],
                             scene->strengths[DF_STREAM_AUDIO]);
    for (int i = 0; i < scene->count; i++) {
        const df_pictures pictures = df_scene_encoded_pictures(scene, i);
        out->conditions[i] =
            (df_condition){scene->kinds[i],
                           {latent_size(pictures.width, pictures.height, pictures.count),
                            df_div_up(scene->sounds[i].samples, DF_SAMPLES_PER_LATENT)},
                           scene->guide_frames[i]};
    }
}
