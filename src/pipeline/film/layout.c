#include "pipeline/film/layout.h"

#include <inttypes.h>
#include <string.h>

#include "media/prompt_file.h"

#define USUAL_ADDED_FRAMES 119

df_status df_film_load_prompts(const df_options *o, df_fitter f, df_film_layout *layout)
{
    const char *file = o->window_prompts_file;
    if (file && o->window_prompt_count)
        return df_bad_input(f.err, "the clip has its windows' prompts both in its settings and in "
                                   "their options");
    layout->prompts = o->window_prompts;
    layout->prompt_count = o->window_prompt_count;
    if (file)
        return df_read_prompt_lines(file, f.arena, &layout->prompts, &layout->prompt_count, f.err);
    for (int i = 0; i < layout->prompt_count; i++) {
        const char *text = layout->prompts[i];
        if (!text || !text[strspn(text, " \t\r\n")])
            return df_bad_input(f.err, "window %d has no prompt", i + 1);
        DF_TRY_IN(df_check_prompt_text(text, (int64_t)strlen(text), f.err), f.err,
                  "the prompt of window %d", i + 1);
    }
    return DF_OK;
}

static int64_t earlier_frames(const df_film_layout *layout)
{
    return layout->earlier ? layout->earlier->frames : 0;
}

df_status df_film_choose_length(const df_options *o, const df_film_layout *layout, int64_t asked,
                                int64_t edited, int64_t *out, df_error *err)
{
    const int64_t earlier = earlier_frames(layout);
    if (edited && edited <= earlier)
        return df_bad_input(err,
                            "--audio and --video count from the start of the whole film, and end "
                            "at frame %" PRId64 ", within the %" PRId64
                            " that --extend brings; give the whole film's",
                            edited, earlier);
    if (asked)
        *out = earlier ? earlier + asked : 0;
    else if (edited)
        *out = 0;
    else if (layout->prompt_count)
        *out = df_timeline_frames(o, earlier, layout->prompt_count);
    else
        *out = earlier ? earlier + USUAL_ADDED_FRAMES : 0;
    return DF_OK;
}

static const df_probed_source *edited_source(const df_edit *edit, int index)
{
    return (const df_probed_source *[]){edit->film, edit->mask, edit->soundtrack}[index];
}

df_status df_film_lay_out(const df_options *o, df_fitter f, int64_t frames, df_edit *edit,
                          df_film_layout *layout)
{
    const int64_t earlier = earlier_frames(layout);
    if (earlier)
        df_note(f.observer, DF_NOTE_INFO,
                "adding %" PRId64 " frames (%.2f s) to %" PRId64 "; the output has them all",
                frames - earlier, (double)(frames - earlier) / DF_FRAME_RATE, earlier);
    DF_TRY(df_timeline_choose(o, earlier, frames, layout->prompt_count, f.observer,
                              &layout->timeline, f.err));
    if (!layout->timeline.window)
        return DF_OK;
    DF_TRY(df_options_refuse(o, "save-trace trace-step trace-block",
                             "to a film that is made in windows or extended", f.err));
    for (int i = 0; i < DF_EDITED_SOURCES; i++)
        if (edited_source(edit, i))
            DF_TRY(df_source_identify(edited_source(edit, i), &layout->edited[i], f.err));
    layout->edit = *edit;
    layout->edit.is_window = true;
    *edit = (df_edit){0};
    return DF_OK;
}

df_digest df_film_digest_inputs(df_digest digest, const df_film_layout *layout)
{
    for (int i = 0; i < DF_EDITED_SOURCES && df_edit_is_given(&layout->edit); i++)
        digest = df_digest_add(digest, &layout->edited[i].digest, sizeof digest);
    return digest;
}

bool df_film_describe(const df_film_layout *layout, const df_options *o, int64_t frames,
                      json_t *settings)
{
    const df_timeline *t = &layout->timeline;
    if (!t->window)
        return true;
    /* As --window would have to be given, to cut the film in the same way. */
    json_t *window = t->longer ? json_string("auto") : json_integer(t->window);
    bool failed = json_object_update_new(
        settings, json_pack("{s:o, s:I}", "window", window, "overlap", (json_int_t)t->overlap));
    if (layout->earlier)
        failed |= json_object_update_new(
            settings,
            json_pack("{s:o, s:I}", "extend", df_json_digest(layout->earlier->identity.digest),
                      DF_SETTINGS_ADDED_FRAMES, (json_int_t)(frames - t->earlier)));
    /* Files are compared by their bytes, so --same-inputs has nothing to excuse. */
    static const char *const keys[DF_EDITED_SOURCES] = {"video_file", "mask_file", "sound_file"};
    for (int i = 0; i < DF_EDITED_SOURCES; i++)
        if (edited_source(&layout->edit, i))
            failed |=
                json_object_set_new(settings, keys[i], df_json_digest(layout->edited[i].digest));
    if (layout->edit.film && layout->edit.strength < 1)
        failed |= json_object_set_new(settings, "strength", json_real(o->strength));
    if (layout->prompt_count < 2)
        return !failed;
    json_t *prompts = json_array();
    for (int i = 0; i < layout->prompt_count; i++)
        failed |= json_array_append_new(prompts, df_json_text(layout->prompts[i]));
    return json_object_set_new(settings, DF_SETTINGS_WINDOW_PROMPTS, prompts) == 0 && !failed;
}

df_status df_film_check_unchanged(const df_film_layout *layout, df_error *err)
{
    for (int i = 0; i < DF_EDITED_SOURCES; i++)
        DF_TRY(df_source_check_unchanged(&layout->edited[i], err));
    return layout->earlier ? df_earlier_check_unchanged(layout->earlier, err) : DF_OK;
}
