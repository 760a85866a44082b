/* What the server says: refusals to its clients, and errors and notes to whoever runs it. */
#ifndef DF_SERVER_MESSAGES_H
#define DF_SERVER_MESSAGES_H

#include <jansson.h>
#include <stdio.h>

#include "server/server.h"

#define SERVER_COUNT(array) (sizeof(array) / sizeof *(array))
#define SERVER_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define SERVER_NAME_BYTES 96 /* of a field's name, such as "conditions[2].uri" */

/* Zeroed, nothing is refused. */
typedef struct server_refusal {
    unsigned status; /* HTTP's */
    const char *code;
    char param[SERVER_NAME_BYTES]; /* the field at fault; empty if there is none */
    char message[1024];
} server_refusal;

void server_set_refusal(server_refusal *out, unsigned status, const char *code, const char *param,
                        const char *format, ...) SERVER_PRINTF(5);

/* These fill the refusal, and give false. */
#define server_refuse(...) (server_set_refusal(__VA_ARGS__), false)
#define server_refuse_field(out, param, ...)                                                       \
    server_refuse(out, 400, "invalid_value", param, __VA_ARGS__)
#define server_lacks_memory(out)                                                                   \
    server_refuse(out, 503, "out_of_memory", "", "the server is out of memory")

/* Fills a df_error, and gives `status`. */
#define server_error(err, status, ...)                                                             \
    (snprintf((err)->message, sizeof(err)->message, __VA_ARGS__), (df_status)(status))

void server_note(const server_settings *settings, df_note_level level, const char *format, ...)
    SERVER_PRINTF(3);

/* A JSON string, with '?' for each byte of `text` that is not UTF-8. */
json_t *server_json_text(const char *text);
/* A field of an object; "" if it is no string. */
const char *server_text_at(const json_t *object, const char *key);

#endif
