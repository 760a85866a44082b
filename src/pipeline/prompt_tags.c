#include "pipeline/prompt_tags.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_QUOTED 80

static const struct {
    const char *label, *noun, *counted;
} kinds[] = {
    [DF_SHOWN_IMAGE] = {"Picture", "picture", "each keyframe or --ref-image"},
    [DF_SHOWN_VIDEO] = {"Video", "film", "each --ref-video"},
    [DF_SHOWN_SOUND] = {"Audio", "sound", "each --ref-audio and each --ref-video with sound"},
};

/* What follows the word and any spaces; NULL if the text does not start with it, in any case. */
static const char *after(const char *text, const char *word)
{
    const size_t length = strlen(word);
    return strncasecmp(text, word, length) == 0 ? text + length + strspn(text + length, " ") : NULL;
}

static int count_given(const df_scene *scene, df_shown_kind kind)
{
    int count = 0;
    for (const df_shown *s = scene->shown; s < scene->shown + df_scene_seen(scene); s++)
        count += s->kind == kind || (kind == DF_SHOWN_SOUND && s->has_sound);
    return count;
}

static df_status check_label(const df_scene *scene, const char *tag, df_shown_kind kind,
                             df_error *err)
{
    const char *digits = after(after(tag, "<"), kinds[kind].label);
    if (!digits)
        return DF_OK;
    digits += *digits == '_';
    const size_t length = strspn(digits, "0123456789");
    const char *end = after(digits + length, "");
    if (length == 0 || *end != '>')
        return DF_OK;
    const long number = strtol(digits, NULL, 10);
    const int given = count_given(scene, kind);
    if (number >= 1 && number <= given)
        return DF_OK;
    return df_bad_input(err,
                        "the prompt has %.*s, but %d %s%s given, counting %s from 1. Give that "
                        "input or change the prompt, or " DF_PROMPT_INSIST,
                        (int)df_min(end + 1 - tag, MAX_QUOTED), tag, given, kinds[kind].noun,
                        given == 1 ? " was" : "s were", kinds[kind].counted);
}

static df_status check_adapter(const char *tag, df_error *err)
{
    static const char *const names[] = {"lora", "lyco"};
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        const char *rest = after(after(tag, "<"), names[i]);
        if (rest && *rest == ':')
            return df_bad_input(err,
                                "the prompt has <%s:...>, which loads nothing here. Take it out "
                                "and give --lora FILE[:STRENGTH], or " DF_PROMPT_INSIST,
                                names[i]);
    }
    return DF_OK;
}

df_status df_prompt_check_tags(const df_scene *scene, df_error *err)
{
    for (const char *tag = scene->prompt; (tag = strchr(tag, '<')) != NULL; tag++) {
        DF_TRY(check_adapter(tag, err));
        for (df_shown_kind kind = 0; kind < DF_COUNT(kinds); kind++)
            DF_TRY(check_label(scene, tag, kind, err));
    }
    return DF_OK;
}
