#include "pipeline/transformer/arrays.h"

#include <math.h>

#include "formats/in_memory.h"
#include "models/dit/packing.h"

#define LONGEST_AXIS 262144 /* so that no size overflows */
#define MOST_ADAPTER_VALUES (INT64_C(1) << 36)
#define MOST_STRENGTH 100
#define MOST_ALPHA 100000

static bool is_size(int64_t value, int64_t least)
{
    return value >= least && value <= LONGEST_AXIS;
}

static df_status media_of(df_latent_shape s, bool needs_video, const char *name, df_media *out,
                          df_error *err)
{
    const bool has_video = needs_video || s.frames || s.height || s.width || !s.audio_length;
    if (!is_size(s.audio_length, 0) ||
        (has_video && !(is_size(s.frames, 1) && is_size(s.height, 2) && is_size(s.width, 2) &&
                        s.height % 2 == 0 && s.width % 2 == 0)))
        return df_bad_input(
            err,
            "%s is %s with audio %s, but must be [24, F, H, W] with H and W even, and [2, 32, L]",
            name, df_shape_text(&DF_SHAPE(DF_VIDEO_CHANNELS, s.frames, s.height, s.width)).text,
            df_shape_text(&DF_SHAPE(2, DF_AUDIO_CHANNELS, s.audio_length)).text);
    *out = (df_media){{s.frames, s.height, s.width}, s.audio_length};
    return DF_OK;
}

static bool excludes(df_condition_kind keyframe, df_condition_kind other)
{
    return keyframe <= DF_CONDITION_LAST_FRAME && (other == keyframe || df_is_reference(other));
}

static df_status condition_of(const df_dit_inputs *inputs, int index, df_condition *out,
                              df_error *err)
{
    const df_dit_condition *c = &inputs->conditions[index];
    const df_text name = df_format("condition %d", index);
    const bool may_sound = c->kind >= DF_CONDITION_CLIP;
    if ((unsigned)c->kind > DF_CONDITION_GUIDE || (!may_sound && c->shape.audio_length))
        return df_bad_input(err, "%s is of no known kind, or has audio and is no clip or guide",
                            name.text);
    if (c->frame && c->kind != DF_CONDITION_GUIDE)
        return df_bad_input(err, "%s has a frame, which only a guide takes", name.text);
    for (const df_dit_condition *earlier = inputs->conditions; earlier < c; earlier++)
        if (excludes(earlier->kind, c->kind) || excludes(c->kind, earlier->kind))
            return df_bad_input(
                err,
                "%s: H3 takes a first and a last frame, or else references; guides go with either",
                name.text);
    out->kind = c->kind;
    out->frame = c->frame;
    return media_of(c->shape, !may_sound, name.text, &out->media, err);
}

static df_status take_mask(const float *values, df_stream stream, df_request *r, df_error *err)
{
    const df_shape shape = df_mask_shape(stream, r->target.size, r->target.audio_length);
    const df_array mask = {values, DF_F32, values ? df_shape_count(&shape) : 0};
    if (df_mask_find_invalid(mask) >= 0)
        return df_bad_input(err, "the %s's mask must be from 0 to 1", df_stream_name(stream));
    if (mask.count)
        r->masks[stream] = df_mask_of(mask, stream == DF_STREAM_VIDEO ? r->target.size.width : 0);
    return DF_OK;
}

df_status df_inputs_sizes(const df_dit_inputs *inputs, df_request *out, df_error *err)
{
    if (inputs->size != sizeof *inputs)
        return df_bad_input(err, "the inputs' size must be sizeof(df_dit_inputs)");
    if (!is_size(inputs->text_tokens, 1) || !is_size(inputs->text_dim, 1))
        return df_bad_input(err, "the text is %s, but each side must be from 1 to %d",
                            df_shape_text(&DF_SHAPE(inputs->text_tokens, inputs->text_dim)).text,
                            LONGEST_AXIS);
    if (inputs->condition_count < 0 || inputs->condition_count > DF_MAX_CONDITIONS ||
        (inputs->condition_count > 0 && !inputs->conditions))
        return df_bad_input(err, "the conditions must match their count, which is at most %d",
                            DF_MAX_CONDITIONS);
    if (!(inputs->video_strength >= 0 && inputs->video_strength <= 1 &&
          inputs->audio_strength >= 0 && inputs->audio_strength <= 1))
        return df_bad_input(err, "the conditions' strengths must be above 0 and at most 1");
    *out = (df_request){inputs->text_tokens, inputs->text_dim,
                        .condition_count = inputs->condition_count};
    df_request_set_strengths(out, inputs->video_strength, inputs->audio_strength);
    DF_TRY(media_of(inputs->target, true, "the target", &out->target, err));
    for (int i = 0; i < inputs->condition_count; i++)
        DF_TRY(condition_of(inputs, i, &out->conditions[i], err));
    df_packing packing; /* which bounds the rows */
    DF_TRY(df_packing_make(out, &packing, err));
    DF_TRY(take_mask(inputs->video_mask, DF_STREAM_VIDEO, out, err));
    return take_mask(inputs->audio_mask, DF_STREAM_AUDIO, out, err);
}

static df_status point_at(const float *values, int64_t count, const char *name, df_array *out,
                          df_error *err)
{
    *out = (df_array){values, DF_F32, count};
    return values || count == 0 ? DF_OK : df_bad_input(err, "%s has a shape but no values", name);
}

static df_status point_at_inputs(const df_dit_inputs *inputs, df_request *r, df_arena *scratch,
                                 df_error *err)
{
    const int64_t video = df_media_values(&r->target, DF_STREAM_VIDEO),
                  audio = df_media_values(&r->target, DF_STREAM_AUDIO);
    const float *zeros = df_arena_new(scratch, float, df_max(video, audio));
    int32_t *tags = df_arena_new(scratch, int32_t, r->text_tokens);
    if (!zeros || !tags)
        return df_out_of_memory(err);
    for (int64_t i = 0; i < r->text_tokens; i++)
        tags[i] = inputs->text_tags ? inputs->text_tags[i] : DF_TAG_TEXT;
    r->text_tags = (df_array){tags, DF_I32, r->text_tokens};
    r->target.video = (df_array){zeros, DF_F32, video};
    r->target.audio = (df_array){zeros, DF_F32, audio};
    /* A request's mask needs a source, though an evaluation reads none. */
    r->source.video = r->masks[DF_STREAM_VIDEO].is_set ? r->target.video : (df_array){0};
    r->source.audio = r->masks[DF_STREAM_AUDIO].is_set ? r->target.audio : (df_array){0};
    DF_TRY(point_at(inputs->text, r->text_tokens * r->text_dim, "the text", &r->conditioning, err));
    for (int i = 0; i < r->condition_count; i++) {
        const df_dit_condition *c = &inputs->conditions[i];
        df_media *m = &r->conditions[i].media;
        DF_TRY(point_at(c->video, df_media_values(m, DF_STREAM_VIDEO), "a condition's video",
                        &m->video, err));
        DF_TRY(
            point_at(c->video_noise, m->video.count, "a condition's noise", &m->video_noise, err));
        DF_TRY(point_at(c->audio, df_media_values(m, DF_STREAM_AUDIO), "a condition's audio",
                        &m->audio, err));
        if (df_request_strength(r, DF_STREAM_AUDIO) < 1)
            DF_TRY(point_at(c->audio_noise, m->audio.count, "the noise of a condition's audio",
                            &m->audio_noise, err));
    }
    return DF_OK;
}

df_status df_inputs_copy(const df_dit_inputs *inputs, df_checkpoint *copy, df_request *out,
                         df_error *err)
{
    df_writer writer = {0};
    DF_TRY(df_inputs_sizes(inputs, out, err));
    df_status status = point_at_inputs(inputs, out, &writer.arena, err);
    if (status == DF_OK) {
        df_request_write(out, &writer);
        status = df_checkpoint_in_memory(&writer, "in memory", copy, err);
    }
    df_writer_free(&writer);
    return status == DF_OK ? df_request_read(copy, NULL, out, err) : status;
}

static df_status add_tensor(df_writer *writer, const df_named_tensor *t, df_error *err)
{
    if (!t->name || !t->name[0] || json_object_get(writer->header, t->name))
        return df_bad_input(err, "each tensor needs a name of its own");
    const bool has_shape = t->shape.rank >= 0 && t->shape.rank <= DF_MAX_STORED_RANK &&
                           df_shape_count(&t->shape) > 0 &&
                           df_shape_count(&t->shape) <= MOST_ADAPTER_VALUES;
    if (!has_shape || !t->data || !df_dtype_is_plain_float(t->dtype))
        return df_bad_input(err, "%s must have values, in F32, F16 or BF16", t->name);
    df_writer_add(writer, t->name, t->dtype, t->shape, t->data);
    return DF_OK;
}

df_status df_adapter_copy(const df_adapter *adapter, const char *name, df_checkpoint *copy,
                          df_error *err)
{
    if (!adapter->tensors || adapter->tensor_count < 1)
        return df_bad_input(err, "%s has no tensors", name);
    if (!(fabs(adapter->strength) <= MOST_STRENGTH && adapter->alpha >= 0 &&
          adapter->alpha <= MOST_ALPHA))
        return df_bad_input(err,
                            "%s: its strength must be from -%d to %d, and its alpha from 0 to %d",
                            name, MOST_STRENGTH, MOST_STRENGTH, MOST_ALPHA);
    df_writer writer = {0};
    df_status status = DF_OK;
    for (int i = 0; i < adapter->tensor_count && status == DF_OK; i++)
        status = add_tensor(&writer, &adapter->tensors[i], err);
    if (status == DF_OK)
        status = df_checkpoint_in_memory(&writer, name, copy, err);
    else
        df_error_prefix(err, "%s", name);
    df_writer_free(&writer);
    return status;
}
