/* Requests made from a seed. */
#include "models/dit/request.h"

static int64_t video_values(const df_media *media)
{
    return DF_VIDEO_CHANNELS * media->size.frames * media->size.height * media->size.width;
}

int64_t df_media_values(const df_media *media, df_stream stream)
{
    return stream == DF_STREAM_VIDEO ? video_values(media)
                                     : media->audio_length * 2 * DF_AUDIO_CHANNELS;
}

int64_t df_request_noise_words(const df_request *request)
{
    int64_t words =
        video_values(&request->target) + df_media_values(&request->target, DF_STREAM_AUDIO);
    for (int i = 0; i < request->condition_count; i++)
        words += video_values(&request->conditions[i].media);
    return words;
}

int64_t df_request_words(const df_request *request)
{
    return request->text_tokens * (request->text_dim + 1) + df_request_noise_words(request);
}

static df_array take(float **memory, df_dtype dtype, int64_t count)
{
    const df_array array = {count ? *memory : NULL, dtype, count};
    *memory += count;
    return array;
}

float *df_request_draw_noise(df_request *request, uint64_t seed, float *memory)
{
    df_torch_random random;
    df_torch_seed(&random, seed);
    request->seed = seed;
    for (int i = 0; i < request->condition_count; i++) {
        df_media *media = &request->conditions[i].media;
        df_torch_randn(&random, memory, video_values(media));
        media->video_noise = take(&memory, DF_F32, video_values(media));
    }
    df_media *target = &request->target;
    df_torch_randn(&random, memory, video_values(target));
    target->video = take(&memory, DF_F32, video_values(target));

    /* Audio is drawn as rows, [2, L, 32], and kept as [2, 32, L]. */
    const int64_t length = target->audio_length;
    for (int64_t row = 0; row < 2 * length; row++) {
        float values[DF_AUDIO_CHANNELS];
        df_torch_randn(&random, values, DF_AUDIO_CHANNELS);
        for (int64_t c = 0; c < DF_AUDIO_CHANNELS; c++)
            memory[(row / length * DF_AUDIO_CHANNELS + c) * length + row % length] = values[c];
    }
    target->audio = take(&memory, DF_F32, 2 * length * DF_AUDIO_CHANNELS);
    return memory;
}

void df_request_resume_noise(const df_request *request, int steps, df_torch_random *out)
{
    const int64_t each =
        video_values(&request->target) + df_media_values(&request->target, DF_STREAM_AUDIO);
    df_torch_seed(out, request->seed);
    df_torch_skip(out, df_request_noise_words(request) + steps * each);
}

void df_request_randomise(df_request *request, uint64_t seed, float *memory)
{
    const int64_t tokens = request->text_tokens;
    df_random random = {seed};
    memory = df_request_draw_noise(request, seed, memory);
    df_random_floats(&random, 0, 1, memory, tokens * request->text_dim);
    request->conditioning = take(&memory, DF_F32, tokens * request->text_dim);
    for (int64_t i = 0; i < tokens; i++)
        ((int32_t *)memory)[i] = DF_TAG_TEXT;
    request->text_tags = take(&memory, DF_I32, tokens);
}

static void add(df_writer *writer, const char *name, df_shape shape, df_array array)
{
    if (array.count)
        df_writer_add(writer, name, array.dtype, shape, array.data);
}

static df_text visual_name(df_condition_kind kind, int index)
{
    if (kind <= DF_CONDITION_LAST_FRAME)
        return df_format(kind == DF_CONDITION_FIRST_FRAME ? "first_frame" : "last_frame");
    return df_format("ref.%d.%s", index, kind == DF_CONDITION_IMAGE ? "image" : "video");
}

void df_request_write(const df_request *request, df_writer *writer)
{
    const df_media *target = &request->target;
    add(writer, "conditioning", DF_SHAPE(request->text_tokens, request->text_dim),
        request->conditioning);
    add(writer, "text_tags", DF_SHAPE(request->text_tokens), request->text_tags);
    add(writer, "video_noise", df_video_shape(target->size), target->video);
    add(writer, "audio_noise", df_audio_shape(target->audio_length), target->audio);
    add(writer, "source_video", df_video_shape(target->size), request->source.video);
    add(writer, "source_audio", df_audio_shape(target->audio_length), request->source.audio);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        add(writer, df_format("%s_mask", df_stream_name(s)).text,
            df_mask_shape(s, target->size, target->audio_length), request->masks[s].values);
    for (int i = 0; i < request->condition_count; i++) {
        const df_media *media = &request->conditions[i].media;
        const df_text name = visual_name(request->conditions[i].kind, i);
        add(writer, name.text, df_video_shape(media->size), media->video);
        add(writer, df_format("%s_noise", name.text).text, df_video_shape(media->size),
            media->video_noise);
        add(writer, df_format("ref.%d.audio", i).text, df_audio_shape(media->audio_length),
            media->audio);
    }
}
