#include <ctype.h>
#include <string.h>

#include "lab/compare/side.h"
#include "options/identity.h"

/* Takes the next word off `*text`, in place, without the quotes around any part of it. `*out` is
 * NULL at the end. */
static df_status next_word(char **text, char **out, df_error *err)
{
    char *from = *text, quote = 0;
    while (isspace((unsigned char)*from))
        from++;
    char *to = from;
    *out = *from ? from : NULL;
    for (; *from && (quote || !isspace((unsigned char)*from)); from++)
        if (quote ? *from == quote : *from == '\'' || *from == '"')
            quote = (char)(quote ? 0 : *from);
        else
            *to++ = *from;
    *text = from + (*from != 0);
    *to = 0;
    return quote ? df_bad_input(err, "a quote is not closed") : DF_OK;
}

static df_status set_option(const df_argument *argument, df_options *options, df_error *err)
{
    const char *name = argument->name;
    if (!name[0])
        return df_bad_input(err, "'%.200s' is not an option; write such as '--fusion off'",
                            argument->value);
    if (!df_option_suits_one_side(name, options->task))
        return df_bad_input(
            err, "--%s must be the same for both sides; give it outside --a and --b", name);
    return df_options_set(options, name, argument->value, err);
}

df_status df_side_options(const df_options *shared, const char *words, df_options *out,
                          df_error *err)
{
    *out = *shared;
    out->strings = (df_arena){0};
    /* The fixed sides of other tasks use options that those tasks do not take. */
    if (shared->task == DF_TASK_COMPARE_FINALISTS || shared->task == DF_TASK_TUNE)
        out->task = DF_TASK_COMPARE_BLOCK;
    char *rest = df_arena_printf(&out->strings, "%s", words);
    char **list = df_arena_new(&out->strings, char *, (int64_t)strlen(words) + 1);
    if (!rest || !list)
        return df_out_of_memory(err);
    int count = 0;
    do
        DF_TRY(next_word(&rest, &list[count], err));
    while (list[count] && ++count);

    df_argument argument;
    for (int i = 0; i < count; i += argument.words) {
        DF_TRY(df_argument_read((const char *const *)list + i, count - i, &argument, err));
        DF_TRY(set_option(&argument, out, err));
    }
    return df_options_check_attention_early(out, err);
}
