#include "stages/video/latent_feed.h"

#include <string.h>

#include "base/mapping.h"

void df_latent_feed_plan(df_stage *stage, const float *film, df_latent_size size,
                         int64_t most_frames, df_latent_feed *out)
{
    *out = (df_latent_feed){&stage->context, film, size, .size = {0, size.height, size.width}};
    df_stage_reserve_host(stage, DF_VIDEO_CHANNELS * most_frames * size.height * size.width,
                          &out->values);
}

df_status df_latent_feed_turn_to(df_latent_feed *f, df_range frames)
{
    df_team *team = f->context->device->team;
    const int64_t area = f->size.height * f->size.width, each = frames.count * area;
    if (frames.first == f->first && frames.count == f->size.frames)
        return DF_OK;
    f->first = frames.first;
    f->size.frames = frames.count;
    for (int64_t c = 0; c < DF_VIDEO_CHANNELS && df_team_rank(team) == 0; c++) {
        const float *from = f->film + (c * f->film_size.frames + frames.first) * area;
        memcpy(f->values + c * each, from, (size_t)each * sizeof *from);
        df_mapping_pass(from, 4 * each);
    }
    return df_team_broadcast(team, f->values, 4 * each * DF_VIDEO_CHANNELS, f->context->err);
}
