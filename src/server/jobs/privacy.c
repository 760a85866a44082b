#include "server/jobs/privacy.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

void server_hide_folder_of(json_t *aliases, const char *path)
{
    char folder[PATH_MAX], real[PATH_MAX + 1];
    const char *slash = strrchr(path, '/');
    if (!slash)
        return;
    snprintf(folder, sizeof folder, "%.*s", (int)(slash + 1 - path), path);
    json_object_set_new_nocheck(aliases, folder, json_string(""));
    if (!realpath(folder, real))
        return;
    memcpy(real + strlen(real), "/", 2);
    json_object_set_new_nocheck(aliases, real, json_string(""));
}

/* The length of the longest key that the text starts with. */
static size_t find_alias(const json_t *aliases, const char *text, const char **out)
{
    size_t longest = 0;
    const char *key;
    json_t *alias;
    *out = "";
    json_object_foreach((json_t *)aliases, key, alias)
    {
        if (strlen(key) > longest && strncmp(text, key, strlen(key)) == 0) {
            longest = strlen(key);
            *out = json_string_value(alias);
        }
    }
    return longest;
}

static const char *end_of_cause(const char *message)
{
    static const char *const advice[] = {". The work up to ", ". The latents are safe"};
    const char *end = message + strlen(message);
    for (size_t i = 0; i < SERVER_COUNT(advice); i++) {
        const char *start = strstr(message, advice[i]);
        end = start && start < end ? start : end;
    }
    return end;
}

server_public_text server_make_public(const json_t *aliases, const char *message)
{
    server_public_text out = {""};
    const char *end = end_of_cause(message);
    size_t used = 0;
    for (const char *at = message; at < end && used + SERVER_NAME_BYTES < sizeof out.text;) {
        const bool starts_word = at == message || strchr(" ('\"`=", at[-1]);
        const char *alias = "";
        const size_t known = starts_word ? find_alias(aliases, at, &alias) : 0;
        if (!known && !(starts_word && at[0] == '/' && at[1] != ' ')) {
            out.text[used++] = *at++;
            continue;
        }
        used += (size_t)snprintf(out.text + used, SERVER_NAME_BYTES, "%s", alias);
        if (!out.alias[0])
            snprintf(out.alias, sizeof out.alias, "%s", alias);
        at += known;
        const char *slash = memrchr(at, '/', strcspn(at, " "));
        at = slash ? slash + 1 : at;
    }
    return out;
}
