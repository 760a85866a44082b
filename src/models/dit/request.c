#include "models/dit/request.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "models/identify.h"

#define MAX_TENSORS (9 + 5 * DF_MAX_CONDITIONS)

typedef struct reader {
    const df_checkpoint *file;
    df_request *request;
    const df_stored *used[MAX_TENSORS];
    int used_count;
    df_error *err;
} reader;

df_shape df_video_shape(df_latent_size size)
{
    return DF_SHAPE(DF_VIDEO_CHANNELS, size.frames, size.height, size.width);
}

df_shape df_audio_shape(int64_t length)
{
    return DF_SHAPE(2, DF_AUDIO_CHANNELS, length);
}

static bool has(const reader *r, const char *name)
{
    return df_checkpoint_find(r->file, "%s", name) != NULL;
}

static df_status take(reader *r, const char *name, int rank, const char *meaning,
                      const df_stored **out)
{
    DF_TRY(df_checkpoint_input(r->file, name, rank, meaning, out, r->err));
    r->used[r->used_count++] = *out;
    return DF_OK;
}

static df_status wrong_shape(const reader *r, const df_stored *tensor, const char *wanted)
{
    return df_bad_input(r->err, "%s has shape %s, but must be %s", tensor->name,
                        df_shape_text(&tensor->shape).text, wanted);
}

static df_status take_shaped(reader *r, const char *name, df_shape shape, df_array *out)
{
    const df_text meaning = df_shape_text(&shape);
    const df_stored *t = NULL;
    DF_TRY(take(r, name, shape.rank, meaning.text, &t));
    *out = t->array;
    return df_shape_equal(&t->shape, &shape) ? DF_OK : wrong_shape(r, t, meaning.text);
}

static df_status read_video(reader *r, const char *name, df_media *out)
{
    const df_stored *t = NULL;
    DF_TRY(take(r, name, 4, "[24, F, H, W]", &t));
    const int64_t *dims = t->shape.dims;
    if (dims[0] != DF_VIDEO_CHANNELS || dims[2] % 2 || dims[3] % 2)
        return wrong_shape(r, t, "[24, F, H, W] with H and W even");
    out->size = (df_latent_size){dims[1], dims[2], dims[3]};
    out->video = t->array;
    return DF_OK;
}

static df_status read_audio(reader *r, const char *name, df_media *out)
{
    const df_stored *t = NULL;
    if (!has(r, name))
        return DF_OK;
    DF_TRY(take(r, name, 3, "[2, 32, L]", &t));
    if (t->shape.dims[0] != 2 || t->shape.dims[1] != DF_AUDIO_CHANNELS)
        return wrong_shape(r, t, "[2, 32, L]");
    out->audio_length = t->shape.dims[2];
    out->audio = t->array;
    return DF_OK;
}

/* Reads the clean latents `name` and their `name`_noise. */
static df_status read_visual(reader *r, const char *name, df_condition *out)
{
    DF_TRY(read_video(r, name, &out->media));
    df_latent_size wanted = df_is_reference(out->kind) ? out->media.size : r->request->target.size;
    wanted.frames = out->kind >= DF_CONDITION_CLIP ? out->media.size.frames : 1;
    const df_shape shape = df_video_shape(wanted);
    const df_text meaning = df_shape_text(&shape);
    const df_stored *clean = r->used[r->used_count - 1], *noise = NULL;
    if (!df_shape_equal(&clean->shape, &shape))
        return wrong_shape(r, clean, meaning.text);
    DF_TRY(take(r, df_format("%s_noise", name).text, 4, meaning.text, &noise));
    if (!df_shape_equal(&noise->shape, &shape))
        return wrong_shape(r, noise, meaning.text);
    out->media.video_noise = noise->array;
    return DF_OK;
}

/* Reads any clean latents `name`, and any `name`_noise. */
static df_status read_sound(reader *r, const char *name, df_media *out)
{
    const df_text noise_name = df_format("%s_noise", name);
    DF_TRY(read_audio(r, name, out));
    if (!out->audio_length || !has(r, noise_name.text))
        return DF_OK;
    return take_shaped(r, noise_name.text, df_audio_shape(out->audio_length), &out->audio_noise);
}

int64_t df_request_tag(const df_request *request, int64_t token)
{
    return df_array_get_integer(request->text_tags, token);
}

static bool is_integers(const df_stored *t, int64_t count)
{
    return t && (t->array.dtype == DF_I32 || t->array.dtype == DF_I64) &&
           df_shape_equal(&t->shape, &DF_SHAPE(count));
}

static df_status read_text(reader *r)
{
    df_request *request = r->request;
    const df_stored *text = NULL, *tags = df_checkpoint_find(r->file, "text_tags");
    DF_TRY(take(r, "conditioning", 2, "[T, C]", &text));
    request->conditioning = text->array;
    request->text_tokens = text->shape.dims[0];
    request->text_dim = text->shape.dims[1];

    if (!is_integers(tags, request->text_tokens))
        return df_bad_input(r->err,
                            "text_tags is %s, but must be I32 [%" PRId64
                            "]: a tag for each row of conditioning",
                            tags ? df_stored_text(tags).text : "missing", request->text_tokens);
    r->used[r->used_count++] = tags;
    request->text_tags = tags->array;
    for (int64_t i = 0; i < request->text_tokens; i++) {
        const int64_t tag = df_request_tag(request, i);
        if (tag != DF_TAG_TEXT && tag != DF_TAG_VIDEO)
            return df_bad_input(
                r->err, "text_tags[%" PRId64 "] is %" PRId64 ", but must be 1 (text) or 0 (vision)",
                i, tag);
    }
    return DF_OK;
}

static df_status read_keyframe(reader *r, const char *name, df_condition_kind kind)
{
    if (!has(r, name))
        return DF_OK;
    df_condition *condition = &r->request->conditions[r->request->condition_count++];
    condition->kind = kind;
    return read_visual(r, name, condition);
}

static df_status read_guides(reader *r)
{
    df_request *request = r->request;
    for (int i = 0;; i++) {
        const df_text video = df_format("guide.%d.video", i),
                      audio = df_format("guide.%d.audio", i);
        const df_stored *frame = df_checkpoint_find(r->file, "guide.%d.frame", i);
        if (!has(r, video.text) && !has(r, audio.text))
            return DF_OK;
        if (!is_integers(frame, 1))
            return df_bad_input(
                r->err,
                "guide.%d.frame is %s, but must be I32 [1]: the pixel frame at which it starts", i,
                frame ? df_stored_text(frame).text : "missing");
        if (request->condition_count == DF_MAX_CONDITIONS)
            return df_bad_input(r->err, "it has more than %d keyframes and guides",
                                DF_MAX_CONDITIONS);
        r->used[r->used_count++] = frame;
        df_condition *guide = &request->conditions[request->condition_count++];
        guide->kind = DF_CONDITION_GUIDE;
        guide->frame = df_array_get_integer(frame->array, 0);
        if (has(r, video.text))
            DF_TRY(read_visual(r, video.text, guide));
        DF_TRY(read_sound(r, audio.text, &guide->media));
    }
}

static df_status read_strengths(reader *r)
{
    const df_stored *t = NULL;
    if (!has(r, "condition_strengths"))
        return DF_OK;
    DF_TRY(take(r, "condition_strengths", 1, "[2]", &t));
    if (t->shape.dims[0] != DF_STREAM_COUNT)
        return wrong_shape(r, t, "[2]: the video's and the audio's");
    df_array_read(t->array, 0, DF_STREAM_COUNT, r->request->strengths);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        if (!(r->request->strengths[s] > 0 && r->request->strengths[s] <= 1))
            return df_bad_input(r->err, "condition_strengths must be above 0 and at most 1");
    return DF_OK;
}

static df_status read_references(reader *r)
{
    df_request *request = r->request;
    for (int i = 0;; i++) {
        const df_text image = df_format("ref.%d.image", i), video = df_format("ref.%d.video", i);
        const df_text audio = df_format("ref.%d.audio", i);
        const bool is_image = has(r, image.text),
                   is_clip = has(r, video.text) || has(r, audio.text);
        if (!is_image && !is_clip)
            return DF_OK;
        if (has(r, "first_frame") || has(r, "last_frame"))
            return df_bad_input(r->err, "it has both keyframes and references (ref.0), which H3 "
                                        "cannot mix; give each keyframe as a guide");
        if (is_image && is_clip)
            return df_bad_input(r->err,
                                "ref.%d holds an image and also video or audio; give each "
                                "its own index",
                                i);
        if (request->condition_count == DF_MAX_CONDITIONS)
            return df_bad_input(r->err, "it has more than %d references and guides",
                                DF_MAX_CONDITIONS);
        df_condition *condition = &request->conditions[request->condition_count++];
        condition->kind = is_image ? DF_CONDITION_IMAGE : DF_CONDITION_CLIP;
        if (is_image || has(r, video.text))
            DF_TRY(read_visual(r, is_image ? image.text : video.text, condition));
        DF_TRY(read_sound(r, audio.text, &condition->media));
    }
}

static df_status read_mask(reader *r, df_stream stream)
{
    const df_text name = df_format("%s_mask", df_stream_name(stream)),
                  source = df_format("source_%s", df_stream_name(stream));
    const df_media *target = &r->request->target;
    const bool video = stream == DF_STREAM_VIDEO;
    df_array values;
    if (!has(r, name.text) && !has(r, source.text))
        return DF_OK;
    DF_TRY(take_shaped(r, source.text,
                       video ? df_video_shape(target->size) : df_audio_shape(target->audio_length),
                       video ? &r->request->source.video : &r->request->source.audio));
    DF_TRY(take_shaped(r, name.text, df_mask_shape(stream, target->size, target->audio_length),
                       &values));
    const int64_t invalid = df_mask_find_invalid(values);
    if (invalid >= 0)
        return df_bad_input(r->err, "%s holds %g, but must be from 0 (keep) to 1 (generate)",
                            name.text, (double)df_array_get(values, invalid));
    r->request->masks[stream] = df_mask_of(values, video ? target->size.width : 0);
    return DF_OK;
}

static bool looks_numbered(const char *name, const char *stem)
{
    const size_t n = strlen(stem);
    return strncasecmp(name, stem, n) == 0 &&
           (name[n] == '.' || name[n] == '_' || strpbrk(name, "0123456789"));
}

/* A tensor that looks meant for the model must not be dropped in silence. */
static df_status check_unused(const reader *r, const char *name, const df_observer *observer)
{
    static const char *const known[] = {"conditioning",      "text_tags",        "video_noise",
                                        "audio_noise",       "first_frame",      "last_frame",
                                        "first_frame_noise", "last_frame_noise", "source_video",
                                        "source_audio",      "video_mask",       "audio_mask"};
    if (looks_numbered(name, "guide"))
        return df_bad_input(r->err,
                            "%s belongs to no guide: each has guide.<i>.frame, and .video, .audio "
                            "or both, with <i> counting from 0 without gaps",
                            name);
    if (df_is_near_miss(name, "condition_strengths"))
        return df_bad_input(r->err, "unknown tensor %s; did you mean condition_strengths?", name);
    if (looks_numbered(name, "ref"))
        return df_bad_input(r->err,
                            "%s belongs to no reference: they are ref.<i>.image, .video or "
                            ".audio, with <i> counting from 0 without gaps",
                            name);
    for (size_t i = 0; i < DF_COUNT(known); i++) {
        if (strcmp(name, known[i]) == 0)
            return df_bad_input(r->err, "it has %s but not %.*s", name,
                                (int)(strlen(name) - strlen("_noise")), name);
        if (df_is_near_miss(name, known[i]))
            return df_bad_input(r->err, "unknown tensor %s; did you mean %s?", name, known[i]);
    }
    df_note(observer, DF_NOTE_WARNING, "%s: ignoring the tensor %s, which requests do not have",
            r->file->path, name);
    return DF_OK;
}

static df_status read_all(reader *r, const df_observer *observer)
{
    const df_part part = df_identify(r->file).part;
    if (part != DF_PART_REQUEST && (part != DF_PART_UNKNOWN || !has(r, "conditioning")))
        return df_bad_input(r->err,
                            "it is %s, but --request needs a request, with conditioning, "
                            "text_tags and video_noise",
                            df_part_description(part));
    DF_TRY(read_text(r));
    DF_TRY(read_video(r, "video_noise", &r->request->target));
    DF_TRY(read_audio(r, "audio_noise", &r->request->target));
    DF_TRY(read_keyframe(r, "first_frame", DF_CONDITION_FIRST_FRAME));
    DF_TRY(read_keyframe(r, "last_frame", DF_CONDITION_LAST_FRAME));
    DF_TRY(read_guides(r));
    DF_TRY(df_request_check_guides(r->request, r->err));
    DF_TRY(read_references(r));
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        DF_TRY(read_mask(r, s));
    DF_TRY(read_strengths(r));
    DF_TRY(df_request_check_noise(r->request, r->err));
    for (const df_stored *t = r->file->tensors; t < r->file->tensors + r->file->count; t++) {
        int i = 0;
        while (i < r->used_count && r->used[i] != t)
            i++;
        if (i == r->used_count && !df_starts_with(t->name, "trace.")) /* a trace is a request too */
            DF_TRY(check_unused(r, t->name, observer));
    }
    return DF_OK;
}

df_status df_request_read(const df_checkpoint *file, const df_observer *observer, df_request *out,
                          df_error *err)
{
    *out = (df_request){0};
    reader r = {.file = file, .request = out, .err = err};
    DF_TRY_IN(read_all(&r, observer), err, "request %s", file->path);
    return DF_OK;
}
