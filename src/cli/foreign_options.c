/* Answering a command line that was written for another program. */
#include <fnmatch.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/foreign_table.h"

enum { MOST_NAME = 64 };

static bool is_among(const char *word, const char *patterns)
{
    for (; *patterns; patterns += strspn(patterns, " ")) {
        char pattern[MOST_NAME];
        const int length = (int)strcspn(patterns, " ");
        snprintf(pattern, sizeof pattern, "%.*s", length, patterns);
        if (fnmatch(pattern, word, 0) == 0)
            return true;
        patterns += length;
    }
    return false;
}

static bool is_ours(const char *name)
{
    const df_option_info *info;
    for (size_t i = 0; (info = df_option_at(cli_generate.task, i)) != NULL; i++)
        if (strcmp(name, info->name) == 0)
            return true;
    return is_among(name, "models prompt output quiet verbose");
}

/* `own` is how we read the word, if it is an option of ours. */
static const cli_foreign_option *find_row(const char *name, const df_argument *own)
{
    for (const cli_foreign_option *row = cli_foreign_options; row->names; row++)
        if (is_among(name, row->names) &&
            (own ? row->values && own->value && is_among(own->value, row->values) : !row->values))
            return row;
    return NULL;
}

/* Their values are passed over as bare words, since we need not know which options take one.
 * Returns how many are theirs. With `out`, it lists those, and any that neither knows. */
static int answer(int count, char **words, FILE *out)
{
    int found = 0;
    for (int at = 0; at < count && strcmp(words[at], "--") != 0;) {
        df_argument argument = {0};
        char name[MOST_NAME];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(words[at], "="), words[at]);
        const bool own = df_argument_read((const char *const *)words + at, count - at, &argument,
                                          NULL) == DF_OK &&
                         is_ours(argument.name);
        const cli_foreign_option *row = find_row(name, own ? &argument : NULL);
        at += own ? argument.words : 1;
        found += row != NULL;
        if (out && (row || (!own && argument.name[0])))
            fprintf(out, "  %-20s %s\n", name, row ? row->advice : "is unknown");
    }
    return found;
}

bool cli_answer_foreign_options(int count, char **words)
{
    const bool has_command = count > 0 && strcmp(words[0], cli_generate.name) == 0;
    if (count == 0 || (!has_command && words[0][0] != '-') || answer(count, words, NULL) == 0)
        return false;
    fprintf(stderr, "ditfuse: error: these options are sd-cli's or h3.c's. %s:\n",
            has_command ? "In their place" : "Start with `ditfuse generate`, and in their place");
    answer(count, words, stderr);
    return true;
}
