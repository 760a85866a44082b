#include "discovery/choices.h"

#include <string.h>

/* Characters of a choice's sentence, without its candidates. */
#define SENTENCE 95

df_status df_choices_add(df_choice **list, const df_choice *choice, df_arena *arena, df_error *err)
{
    while (*list)
        list = &(*list)->next;
    *list = df_arena_new(arena, df_choice, 1);
    if (!*list)
        return df_out_of_memory(err);
    **list = *choice;
    return DF_OK;
}

/* A name is tried in the working folder first, so one that is there too cannot be shortened. */
static const char *shortened(const char *path, const char *folder)
{
    size_t length = folder ? strlen(folder) : 0;
    while (length > 0 && folder[length - 1] == '/')
        length--;
    if (length == 0 || strncmp(path, folder, length) != 0 || path[length] != '/')
        return path;
    const char *name = path + length + strspn(path + length, "/");
    return !name[0] || name[0] == '-' || df_path_exists(name) ? path : name;
}

static df_text word_for(const df_choice *c, int index, const char *folder)
{
    const char *name = shortened(c->candidates[index]->path, folder);
    return df_shell_word(df_format("%s%s", name, c->suffix.text).text);
}

/* How many of each choice's candidates fit; at least one. */
static int most_that_fit(const df_choice *list, const char *folder, int64_t room)
{
    for (int i = 0; i < DF_MAX_LISTED; i++) {
        for (const df_choice *c = list; c; c = c->next)
            if (i < c->count)
                room -= (int64_t)strlen(word_for(c, i, folder).text) + (i ? 4 : SENTENCE);
        if (room < 0)
            return i ? i : 1;
    }
    return DF_MAX_LISTED;
}

void df_choices_describe(const df_choice *list, const char *folder, int room, df_error *err)
{
    const int most = most_that_fit(list, folder, room);
    df_error_set(err, "there are");
    for (const df_choice *c = list; c; c = c->next) {
        df_error_append(err, "%s %d candidates for the %s; choose one with %s:",
                        c == list ? "" : "; and", c->count, c->title, c->flag);
        for (int i = 0; i < df_min(c->count, most); i++)
            df_error_append(err, "%s %s", i ? " or" : "", word_for(c, i, folder).text);
        if (c->count > most)
            df_error_append(err, " or %d more", c->count - most);
    }
}
