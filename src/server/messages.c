#include "server/messages.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

void server_set_refusal(server_refusal *out, unsigned status, const char *code, const char *param,
                        const char *format, ...)
{
    va_list arguments;
    out->status = status;
    out->code = code;
    snprintf(out->param, sizeof out->param, "%s", param);
    va_start(arguments, format);
    vsnprintf(out->message, sizeof out->message, format, arguments);
    va_end(arguments);
}

void server_note(const server_settings *settings, df_note_level level, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* A message may quote a client, who must not write lines or escape codes into the log. */
    for (char *c = text; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            *c = '?';
    settings->console->note(settings->console->user, level, text);
}

json_t *server_json_text(const char *text)
{
    char *copy = strdup(text);
    utf8proc_int32_t unused;
    for (char *at = copy; at && *at;) {
        const utf8proc_ssize_t length = utf8proc_iterate((utf8proc_uint8_t *)at, -1, &unused);
        if (length > 0)
            at += length;
        else
            *at++ = '?';
    }
    json_t *string = json_string(copy);
    free(copy);
    return string;
}

const char *server_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
