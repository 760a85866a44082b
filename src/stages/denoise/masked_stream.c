#include "stages/denoise/masked_stream.h"

#include <string.h>

void df_masked_stream_reserve(df_masked_stream *m, df_stage *stage, const df_packing *packing,
                              df_stream stream)
{
    const df_mask *mask = &packing->request->masks[stream];
    const int64_t rows = packing->target_rows[stream], width = df_stream_width(stream);
    if (!mask->is_set)
        return;
    *m = (df_masked_stream){{mask, rows, width}, (packing->stream_rows[stream] - rows) * width};
    df_stage_reserve_host(stage, rows * width, &m->target.source);
    df_stage_reserve_host(stage, rows * width, &m->target.anchor);
    df_stage_reserve_host(stage, m->condition_values + rows * width, &m->input);
}

df_status df_masked_stream_start(df_masked_stream *m, const df_stage_context *context,
                                 const df_packing *packing, df_stream stream)
{
    const df_request *request = packing->request;
    const df_media *source = &request->source;
    const df_masked_rows *target = &m->target;
    df_team *team = context->device->team;
    if (!target->mask)
        return DF_OK;
    if (df_team_rank(team) == 0)
        df_packing_pack(packing, stream, stream == DF_STREAM_VIDEO ? source->video : source->audio,
                        target->source);
    DF_TRY(df_team_broadcast(team, target->source, 4 * target->rows * target->width, context->err));
    if (stream == DF_STREAM_VIDEO)
        df_packing_pack(packing, stream,
                        source->video_noise.count ? source->video_noise : request->target.video,
                        target->anchor);
    df_masked_anchor(target, stream);
    return DF_OK;
}

const float *df_masked_stream_input(df_masked_stream *m, const float *rows)
{
    if (!m->target.mask)
        return rows;
    memcpy(m->input, rows, (size_t)m->condition_values * sizeof *rows);
    df_masked_input(&m->target, rows + m->condition_values, m->input + m->condition_values);
    return m->input;
}

void df_masked_stream_steer(const df_masked_stream *m, float sigma, const float *x, float *velocity)
{
    if (m->target.mask)
        df_masked_velocity(&m->target, sigma, x, m->input + m->condition_values, velocity);
}

void df_masked_stream_finish(const df_masked_stream *m, float *x)
{
    if (m->target.mask)
        df_masked_finish(&m->target, x);
}
