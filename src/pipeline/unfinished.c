#include "pipeline/unfinished.h"

#include <stdlib.h>
#include <string.h>

#include "models/dit/sampler.h"

#define CHECKSUM_KEY "estimate_sha256"

static const char *const names[DF_STREAM_COUNT] = {"video_estimate", "audio_estimate"};

static df_text checksum(const df_array estimate[DF_STREAM_COUNT])
{
    df_digest digest = {{0}};
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        digest = df_digest_add(digest, estimate[s].data,
                               estimate[s].count * df_dtype_size(estimate[s].dtype));
    return df_digest_text(&digest);
}

void df_unfinished_write(const df_latents *state, df_writer *writer)
{
    const df_shape shapes[DF_STREAM_COUNT] = {df_video_shape(state->media.size),
                                              df_audio_shape(state->media.audio_length)};
    if (!state->estimate[DF_STREAM_VIDEO].count)
        return;
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        if (state->estimate[s].count)
            df_writer_add(writer, names[s], DF_F32, shapes[s], state->estimate[s].data);
    df_writer_metadata(writer, CHECKSUM_KEY, checksum(state->estimate).text);
}

static df_status take_estimate(const df_checkpoint *file, df_latents *state, df_error *err)
{
    const char *saved = df_checkpoint_metadata(file, CHECKSUM_KEY);
    df_array *const values[DF_STREAM_COUNT] = {&state->media.video, &state->media.audio};
    bool fits = true;
    if (!saved)
        return df_bad_input(err,
                            "%s is a run that stopped after step %d of %d, and the earlier version "
                            "of ditfuse that saved it kept no estimate to show; finish it by "
                            "running its command again",
                            file->path, state->step, state->steps);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const df_stored *t = df_checkpoint_find(file, "%s", names[s]);
        state->estimate[s] = t ? t->array : (df_array){0};
        fits &= state->estimate[s].count == values[s]->count && (!t || t->array.dtype == DF_F32);
        *values[s] = state->estimate[s];
    }
    if (fits && strcmp(saved, checksum(state->estimate).text) == 0)
        return DF_OK;
    return df_bad_input(err, "%s: its estimate is damaged, though the run can still be finished",
                        file->path);
}

static df_status mark_settings(df_arena *arena, df_latents *state, df_error *err)
{
    json_t *settings = NULL;
    const char *saved = state->origin.settings;
    DF_TRY(df_json_parse(saved, (int64_t)strlen(saved), &settings, err));
    const bool marked =
        json_object_set_new(settings, "unfinished", json_pack("{s:i}", "step", state->step)) == 0;
    char *text = marked ? json_dumps(settings, JSON_COMPACT) : NULL;
    state->origin.settings = text ? df_arena_printf(arena, "%s", text) : NULL;
    free(text);
    json_decref(settings);
    return state->origin.settings ? DF_OK : df_out_of_memory(err);
}

df_status df_unfinished_read(const df_checkpoint *file, df_arena *arena, df_latents *state,
                             df_error *err)
{
    DF_TRY(take_estimate(file, state, err));
    DF_TRY_IN(mark_settings(arena, state, err), err, "the settings in %s", file->path);
    return DF_OK;
}
