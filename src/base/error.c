#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define LEAST_KEPT 200 /* characters of a message that is added to */

/* Messages quote names from untrusted files, and end up on terminals. */
static void format_printable(df_error *out, const char *format, va_list args)
{
    vsnprintf(out->message, sizeof out->message, format, args);
    for (char *c = out->message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
}

void df_error_set(df_error *err, const char *format, ...)
{
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    format_printable(err, format, args);
    va_end(args);
    err->out_of_memory = false;
}

void df_error_prefix(df_error *err, const char *format, ...)
{
    if (!err)
        return;
    df_error context;
    const df_error cause = *err;
    va_list args;
    va_start(args, format);
    format_printable(&context, format, args);
    va_end(args);
    df_error_set(err, "%s: %s", context.message, cause.message);
    err->out_of_memory = cause.out_of_memory;
}

void df_error_append(df_error *err, const char *format, ...)
{
    if (!err)
        return;
    df_error addition;
    const df_error cause = *err;
    va_list args;
    va_start(args, format);
    format_printable(&addition, format, args);
    va_end(args);
    const int64_t room = (int64_t)(sizeof cause.message - 1 - strlen(addition.message));
    df_error_set(err, "%.*s%s", (int)df_max(room, LEAST_KEPT), cause.message, addition.message);
    err->out_of_memory = cause.out_of_memory;
}

void df_error_blame_memory(df_error *err)
{
    if (err)
        err->out_of_memory = true;
}

void df_error_copy(df_error *err, const df_error *cause)
{
    if (err)
        *err = *cause;
}

void df_note(const df_observer *observer, df_note_level level, const char *format, ...)
{
    if (!observer || !observer->note)
        return;
    df_error text;
    va_list args;
    va_start(args, format);
    format_printable(&text, format, args);
    va_end(args);
    observer->note(observer->user, level, text.message);
}

df_status df_report_progress(const df_observer *observer, df_progress progress, df_error *err)
{
    if (!observer || !observer->progress || observer->progress(observer->user, &progress))
        return DF_OK;
    df_error_set(err, "interrupted");
    return DF_CANCELLED;
}

const char *df_version(void)
{
    return DF_VERSION;
}
