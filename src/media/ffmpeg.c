#include "media/ffmpeg.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WORDS 128
#define MAX_QUOTED_LINES 3
#define RUN_AGAIN "run the command again"

/* ffmpeg's own, once it has caught a signal; and a wrapper's, whose program SIGKILL or SIGTERM
 * ended. */
enum { CAUGHT_SIGNAL = 255, CAUGHT_SEVERAL = 123, WRAPPED_KILL = 128 + 9, WRAPPED_TERM = 128 + 15 };
enum { KILL = 9 };

df_status df_ffmpeg_start(const char *program, const char *arguments, FILE *const *files,
                          int file_count, df_child *out, df_error *err)
{
    char found[PATH_MAX];
    if (!df_find_program(program, found))
        return df_bad_input(err, "%s is not on the PATH; " DF_FFMPEG_ADVICE, program);
    char *copy = strdup(arguments), *rest = NULL;
    if (!copy)
        return df_out_of_memory(err);
    const char *words[MAX_WORDS] = {program, "-loglevel", "level+error"};
    int count = 3;
    for (char *word = strtok_r(copy, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        assert(count + 1 < MAX_WORDS);
        words[count++] = word;
    }
    const df_status status = df_child_start(words, files, file_count, out, err);
    free(copy);
    return status;
}

/* What follows the line's level, and our name for a file, which means nothing to the user. NULL
 * if the line has no level, like the dynamic linker's warnings. */
static const char *error_in(const char *line)
{
    static const char *const levels[] = {"[error] ", "[fatal] ", "[panic] "};
    for (size_t i = 0; i < DF_COUNT(levels); i++) {
        const char *text = strstr(line, levels[i]);
        if (!text)
            continue;
        const char *file = strstr(text, DF_FFMPEG_FILE()),
                   *cause = file ? strstr(file, ": ") : NULL;
        return cause ? cause + 2 : text + strlen(levels[i]);
    }
    return NULL;
}

static df_text quote_log(const df_child *child, bool errors_only)
{
    char log[8192], *rest = NULL;
    df_text quoted = {""};
    df_child_read_log(child, log, sizeof log);
    int count = 0;
    for (char *line = strtok_r(log, "\r\n", &rest); line && count < MAX_QUOTED_LINES;
         line = strtok_r(NULL, "\r\n", &rest)) {
        const char *text = errors_only ? error_in(line) : line;
        if (text && !strstr(quoted.text, text))
            quoted = df_format("%s%s%.160s", quoted.text, count++ ? "; " : "", text);
    }
    return quoted;
}

df_text df_ffmpeg_complaints(const df_child *child)
{
    return quote_log(child, true);
}

static df_text find_line(const df_child *child, bool (*matters)(const char *line),
                         const char *words)
{
    df_mapping log = {0};
    df_text found = {""};
    if (df_output_map(&child->log, &log, NULL) != DF_OK)
        return found;
    for (int64_t at = 0, length = 0; at < log.size && !found.text[0]; at += length + 1) {
        const uint8_t *end = memchr(log.data + at, '\n', (size_t)(log.size - at));
        length = end ? end - log.data - at : log.size - at;
        const df_text line =
            df_format("%.*s", (int)df_min(length, 400), (const char *)log.data + at);
        if (matters ? matters(line.text) : strstr(line.text, words) != NULL)
            found = df_format("%.160s", error_in(line.text) ? error_in(line.text) : line.text);
    }
    df_mapping_close(&log);
    return found;
}

df_text df_ffmpeg_find_line(const df_child *child, bool (*matters)(const char *line))
{
    return find_line(child, matters, "");
}

bool df_ffmpeg_logged(const df_child *child, const char *words)
{
    return find_line(child, NULL, words).text[0];
}

/* What ended it, and what to do; NULL if it ended by itself. */
static const char *outside_cause(const df_child *child)
{
    const int status = child->exit_status;
    if (child->signal == KILL || status == WRAPPED_KILL)
        return "it was killed, most likely because memory ran out. Free some, and " RUN_AGAIN;
    if (child->signal)
        return "it was stopped from outside, or crashed; " RUN_AGAIN;
    if (status == CAUGHT_SIGNAL || status == CAUGHT_SEVERAL || status == WRAPPED_TERM)
        return "a signal stopped it; " RUN_AGAIN;
    if (df_ffmpeg_logged(child, "Cannot allocate memory"))
        return "Cannot allocate memory. Free some, and " RUN_AGAIN;
    return NULL;
}

bool df_ffmpeg_was_stopped(const df_error *error)
{
    return strstr(error->message, RUN_AGAIN) != NULL;
}

static df_status wait_for(const char *program, df_child *child, df_error *err)
{
    df_error ending;
    if (df_child_wait(child, &ending) == DF_OK)
        return DF_OK;
    const char *outside = outside_cause(child);
    if (outside)
        return df_failed(err, "%s ended with %s: %s", program, ending.message, outside);
    df_text cause = quote_log(child, true);
    if (!cause.text[0])
        cause = quote_log(child, false);
    return df_failed(err, "%s ended with %s%s%s", program, ending.message,
                     cause.text[0] ? ": " : "", cause.text);
}

df_status df_ffmpeg_wait(df_child *child, df_error *err)
{
    return wait_for("ffmpeg", child, err);
}

df_status df_ffprobe_wait(df_child *child, df_error *err)
{
    return wait_for("ffprobe", child, err);
}
