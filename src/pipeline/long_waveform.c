#include "pipeline/long_waveform.h"

#include "base/spool.h"

df_status df_long_waveform_open(const char *near, int64_t samples, df_long_waveform *out,
                                df_error *err)
{
    *out = (df_long_waveform){0};
    DF_TRY(df_spool_open(near, &out->file, err));
    return df_spool_reserve(&out->file, 2 * samples * (int64_t)sizeof(float), err);
}

df_status df_long_waveform_write(void *waveform, int64_t first, const float *values, int64_t count,
                                 df_error *err)
{
    df_long_waveform *w = waveform;
    df_loudness_add(&w->loudness, values, count);
    return df_spool_write(&w->file, 4 * first, values, 4 * count, err);
}

df_status df_long_waveform_limit(df_long_waveform *w, double limit, const df_observer *observer,
                                 df_error *err)
{
    enum { PIECE = 4096 };
    const float divisor = df_loudness_divisor(&w->loudness, limit, observer);
    if (divisor == 1)
        return DF_OK;
    DF_TRY(df_output_map(&w->file, &w->mapping, err));
    const float *loud = (const float *)w->mapping.data;
    for (int64_t first = 0; first < w->loudness.count; first += PIECE) {
        const int64_t count = df_min(PIECE, w->loudness.count - first);
        float piece[PIECE];
        for (int64_t i = 0; i < count; i++)
            piece[i] = loud[first + i] / divisor;
        df_mapping_pass(loud + first, 4 * count);
        DF_TRY(df_spool_write(&w->file, 4 * first, piece, 4 * count, err));
    }
    df_mapping_close(&w->mapping);
    return DF_OK;
}

df_status df_long_waveform_finish(df_long_waveform *w, float **out, df_error *err)
{
    DF_TRY(df_output_map(&w->file, &w->mapping, err));
    *out = (float *)w->mapping.data;
    return DF_OK;
}

void df_long_waveform_close(df_long_waveform *w)
{
    df_mapping_close(&w->mapping);
    df_output_close(&w->file);
}
