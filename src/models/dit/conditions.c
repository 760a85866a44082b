/* What follows from a request's sizes and its conditions' kinds. */
#include <inttypes.h>

#include "models/dit/request.h"

static const float usual_strengths[] = {[DF_STREAM_VIDEO] = 0.999f, [DF_STREAM_AUDIO] = 1};

int64_t df_latent_index(const df_media *media, df_stream stream, int64_t row, int64_t value)
{
    if (stream == DF_STREAM_AUDIO) {
        const int64_t length = media->audio_length;
        return (row / length * DF_AUDIO_CHANNELS + value) * length + row % length;
    }
    const df_latent_size size = media->size;
    const int64_t across = size.width / 2, line = 2 * (row / across) + value / 2 % 2;
    return (value / 4 * size.frames * size.height + line) * size.width + 2 * (row % across) +
           value % 2;
}

int df_request_packed(const df_request *request, int place)
{
    for (int references = 0; references < 2; references++)
        for (int i = 0; i < request->condition_count; i++)
            if (df_is_reference(request->conditions[i].kind) == references && place-- == 0)
                return i;
    return -1;
}

bool df_request_has_references(const df_request *request)
{
    for (int i = 0; i < request->condition_count; i++)
        if (df_is_reference(request->conditions[i].kind))
            return true;
    return false;
}

float df_request_strength(const df_request *request, df_stream stream)
{
    return request->strengths[stream] > 0 ? request->strengths[stream] : usual_strengths[stream];
}

void df_request_set_strengths(df_request *request, float video, float audio)
{
    const float wanted[DF_STREAM_COUNT] = {video, audio};
    bool is_usual = true;
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        request->strengths[s] = wanted[s] > 0 ? wanted[s] : df_request_strength(request, s);
        is_usual &= request->strengths[s] == usual_strengths[s];
    }
    if (is_usual)
        request->strengths[DF_STREAM_VIDEO] = request->strengths[DF_STREAM_AUDIO] = 0;
}

df_status df_request_check_noise(const df_request *request, df_error *err)
{
    const float strength = df_request_strength(request, DF_STREAM_AUDIO);
    for (int i = 0; strength < 1 && i < request->condition_count; i++)
        if (request->conditions[i].media.audio_length &&
            !request->conditions[i].media.audio_noise.count)
            return df_bad_input(err,
                                "at an audio strength of %g, each guide.<i>.audio and "
                                "ref.<i>.audio needs its .audio_noise",
                                strength);
    return DF_OK;
}

int64_t df_guide_audio_room(const df_media *target, int64_t frame)
{
    return df_max(0, target->audio_length - df_div_up(5 * frame, 3));
}

static df_status check_guide(const df_condition *guide, const df_media *target, df_error *err)
{
    const df_latent_size size = guide->media.size;
    const int64_t frames = df_pixel_frames(target->size.frames);
    const int64_t own = df_max(1, df_pixel_frames(size.frames));
    if (size.frames && (size.height != target->size.height || size.width != target->size.width))
        return df_bad_input(err,
                            "its H and W are %" PRId64 " and %" PRId64
                            ", but the target's are %" PRId64 " and %" PRId64,
                            size.height, size.width, target->size.height, target->size.width);
    if (guide->frame < 0 || guide->frame > frames - own)
        return df_bad_input(err,
                            "it has %" PRId64 " frame%s from frame %" PRId64
                            ", but the target's frames are 0 to %" PRId64,
                            own, own == 1 ? "" : "s", guide->frame, frames - 1);
    const int64_t room = df_guide_audio_room(target, guide->frame);
    if (guide->media.audio_length > room)
        return df_bad_input(err,
                            "it has %" PRId64 " audio latents, but from frame %" PRId64
                            " the target has %" PRId64 "; cut it to that",
                            guide->media.audio_length, guide->frame, room);
    return DF_OK;
}

df_status df_request_check_guides(const df_request *request, df_error *err)
{
    for (int i = 0, number = 0; i < request->condition_count; i++) {
        if (request->conditions[i].kind != DF_CONDITION_GUIDE)
            continue;
        DF_TRY_IN(check_guide(&request->conditions[i], &request->target, err), err, "guide.%d",
                  number);
        number++;
    }
    return DF_OK;
}
