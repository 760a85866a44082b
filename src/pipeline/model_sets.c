#include "pipeline/model_sets.h"

#include <string.h>

static void exchange(df_model_sets *sets, df_models *in_use)
{
    const df_models other = sets->waiting;
    sets->waiting = *in_use;
    *in_use = other;
    sets->stills_in_use = !sets->stills_in_use;
}

static df_status open_set(df_models *m, const char *folder, unsigned wanted,
                          const df_options *options, const df_observer *observer, df_error *err)
{
    DF_TRY(df_models_open(m, folder, wanted, options, observer, err));
    df_models_open_for_references(m, options, observer);
    return DF_OK;
}

static bool serves_stills(const df_models *m, const df_options *options)
{
    df_model_paths paths = options->models;
    df_options found = *options;
    df_arena arena = {0};
    df_error ignored;
    const bool same = df_discover(m->folder, DF_WANT_PARTS_OF_STILL, found.loras, found.lora_count,
                                  NULL, &arena, &paths, &ignored) == DF_OK &&
                      strcmp(paths.dit, m->paths.dit) == 0 &&
                      strcmp(paths.video_vae, m->paths.video_vae) == 0;
    df_arena_free(&arena);
    return same;
}

df_status df_model_sets_open(df_model_sets *sets, df_models *in_use, const char *folder,
                             const df_options *options, const df_observer *observer, df_error *err)
{
    const bool stills_first = options->frames == 1;
    DF_TRY(open_set(in_use, folder,
                    stills_first ? DF_WANT_PARTS_OF_STILL : DF_WANT_ALL_PARTS | DF_WANT_EITHER,
                    options, observer, err));
    sets->stills_in_use = stills_first || in_use->dit->dit.size.silent;
    sets->makes_clips = !sets->stills_in_use;
    sets->differ = sets->stills_in_use || !serves_stills(in_use, options);
    if (!sets->differ)
        return DF_OK;
    exchange(sets, in_use);
    if (open_set(in_use, folder, sets->stills_in_use ? DF_WANT_PARTS_OF_STILL : DF_WANT_ALL_PARTS,
                 options, NULL, &sets->problem) != DF_OK)
        df_models_close(in_use);
    else if (sets->stills_in_use)
        df_note(observer, DF_NOTE_INFO, "for pictures: %s and %s", in_use->paths.dit,
                in_use->paths.video_vae);
    exchange(sets, in_use);
    return DF_OK;
}

df_status df_model_sets_choose(df_model_sets *sets, df_models *in_use, bool still, df_error *err)
{
    if (!sets->differ || still == sets->stills_in_use)
        return DF_OK;
    if (!sets->waiting.dit) {
        df_error_copy(err, &sets->problem);
        return DF_BAD_INPUT;
    }
    exchange(sets, in_use);
    return DF_OK;
}

void df_model_sets_close(df_model_sets *sets, df_models *in_use)
{
    df_models_close(in_use);
    exchange(sets, in_use);
    df_models_close(in_use);
}
