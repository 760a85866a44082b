/* The grammar of a command line, for the program and for the sides of a comparison. */
#include <stdio.h>
#include <string.h>

#include "options/table.h"

/* NULL unless `word`, which starts with a dash, is an option. */
static const char *long_name(const char *word)
{
    static const char *const short_names[][2] = {
        {"-d", "models"}, {"-p", "prompt"}, {"-o", "output"},  {"-W", "width"},
        {"-H", "height"}, {"-q", "quiet"},  {"-v", "verbose"}, {"-h", "help"}};
    for (size_t i = 0; i < DF_COUNT(short_names); i++)
        if (strcmp(word, short_names[i][0]) == 0)
            return short_names[i][1];
    return word[1] == '-' ? word + 2 : NULL;
}

/* Values such as `-4`, `-` and `-qk_rope` start with a dash too. */
static bool takes(const char *name, const char *next)
{
    static const char *const program_flags[] = {"quiet", "verbose", "help", "version"};
    const df_option *option = df_option_named(name);
    for (size_t i = 0; i < DF_COUNT(program_flags); i++)
        if (strcmp(name, program_flags[i]) == 0)
            return false;
    if (option && !option->info.value)
        return false;
    const bool is_free_text =
        strcmp(name, "prompt") == 0 || (option && option->type == &df_words_type);
    return is_free_text || next[0] != '-' || !long_name(next);
}

df_status df_argument_read(const char *const *words, int count, df_argument *out, df_error *err)
{
    if (!words || count < 1 || !words[0] || !out)
        return df_bad_input(err, "df_argument_read needs a word and a place for its result");
    *out = (df_argument){.value = words[0], .words = 1};
    if (words[0][0] != '-')
        return DF_OK;
    const char *text = long_name(words[0]);
    if (!text || !text[0] || text[0] == '=')
        return df_bad_input(err, "unknown option %.200s", words[0]);
    const char *equals = strchr(text, '=');
    snprintf(out->name, sizeof out->name, "%.*s", (int)strcspn(text, "="), text);
    out->value = equals ? equals + 1 : NULL;
    if (!equals && count > 1 && takes(out->name, words[1]))
        out->value = words[out->words++];
    return DF_OK;
}
