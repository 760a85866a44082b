#include "stages/denoise/row_share.h"

#include <inttypes.h>
#include <string.h>

/* Counted from the start of `part`. */
static df_range overlap(df_range rows, df_range part)
{
    const int64_t first = df_max(rows.first, part.first);
    const int64_t count = df_min(rows.first + rows.count, part.first + part.count) - first;
    return count > 0 ? (df_range){first - part.first, count} : (df_range){0, 0};
}

static df_range video_inputs(const df_packing *packing, df_range rows)
{
    int64_t first = INT64_MAX, end = 0;
    for (const df_segment *s = packing->segments; s < packing->segments + packing->segment_count;
         s++) {
        const df_range own = overlap(rows, (df_range){s->first, s->rows});
        if (own.count && (s->kind == DF_SEGMENT_VIDEO || s->kind == DF_SEGMENT_CONDITION_VIDEO)) {
            first = df_min(first, s->source + own.first);
            end = df_max(end, s->source + own.first + own.count);
        }
    }
    return end ? (df_range){first, end - first} : (df_range){0, 1};
}

df_status df_row_share_of(const df_packing *packing, const df_team *team, df_row_share *out,
                          df_error *err)
{
    if (packing->rows < df_team_size(team))
        return df_bad_input(err, "the request has %" PRId64 " rows, too few for %d ranks",
                            packing->rows, df_team_size(team));
    df_packing *sizes = &out->sizes;
    *sizes = *packing;
    out->rows = df_share_of(packing->rows, df_team_rank(team), df_team_size(team));
    out->inputs[DF_STREAM_VIDEO] = video_inputs(packing, out->rows);
    out->inputs[DF_STREAM_AUDIO] = (df_range){0, packing->stream_rows[DF_STREAM_AUDIO]};
    int64_t start = packing->rows;
    for (int s = 0; s < DF_STREAM_COUNT; s++) {
        start -= packing->target_rows[s];
        out->targets[s] = overlap(out->rows, (df_range){start, packing->target_rows[s]});
        sizes->stream_rows[s] = out->inputs[s].count;
        sizes->target_rows[s] = out->targets[s].count;
    }
    sizes->rows = out->rows.count + (team != NULL);
    sizes->target_rows[DF_STREAM_VIDEO] += team != NULL;
    return DF_OK;
}

void df_row_share_indices(const df_row_share *share, const df_packing *packing, int32_t *sources,
                          int32_t *timesteps, int32_t *modulation)
{
    const int64_t text = packing->request->text_tokens, count = share->rows.count;
    const int64_t all_video = packing->stream_rows[DF_STREAM_VIDEO];
    const df_range video = share->inputs[DF_STREAM_VIDEO];
    int32_t *const arrays[] = {sources, timesteps, modulation};
    for (size_t i = 0; i < DF_COUNT(arrays); i++) {
        memmove(arrays[i], arrays[i] + share->rows.first, (size_t)count * sizeof **arrays);
        if (share->sizes.rows > count)
            arrays[i][count] = arrays[i][0];
    }
    for (int64_t i = 0; i < share->sizes.rows; i++)
        if (sources[i] >= text)
            sources[i] -=
                (int32_t)(sources[i] < text + all_video ? video.first : all_video - video.count);
}
