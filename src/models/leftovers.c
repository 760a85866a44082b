#include "models/leftovers.h"

#include <string.h>

static bool matches(const char *name, const char *pattern)
{
    const size_t length = strcspn(pattern, "*");
    return strncmp(name, pattern, length) == 0 && (pattern[length] || !name[length]);
}

int64_t df_excuse_tensors(const df_checkpoint *c, const char *prefix, const char *const *names,
                          bool *used)
{
    int64_t count = 0;
    for (int64_t i = 0; i < c->count; i++) {
        const char *name = c->tensors[i].name;
        if (used[i] || !df_starts_with(name, prefix))
            continue;
        for (const char *const *pattern = names; *pattern; pattern++)
            used[i] |= matches(name + strlen(prefix), *pattern);
        count += used[i];
    }
    return count;
}

df_status df_refuse_leftovers(const df_checkpoint *c, const bool *used, const char *owner,
                              df_error *err)
{
    for (const df_stored *t = c->tensors; t < c->tensors + c->count; t++)
        if (!used[t - c->tensors] && !(t == c->scaled_fp8 && df_ends_with(t->name, "scaled_fp8")))
            return df_bad_input(err,
                                "it has the tensor %s, which %s does not; ignoring it could give a "
                                "wrong result, so use a file without it",
                                t->name, owner);
    return DF_OK;
}
