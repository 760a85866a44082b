/* A request's body, in JSON or as a form, becomes one tree of fields. Nothing here knows what the
 * fields mean, but for which of them take files. */
#ifndef DF_SERVER_REQUEST_BODY_H
#define DF_SERVER_REQUEST_BODY_H

#include "server/messages.h"

/* Any JSON value. `name` is the field that holds the text, or "" for a whole body. */
bool server_parse_json(const char *text, size_t size, const char *name, json_t **out,
                       server_refusal *refusal);

/* Zeroed, it is empty. It is given pieces of JSON, or pieces of a form's parts, and not both. */
typedef struct server_body {
    json_t *fields;
    int parts;
    /* The JSON text, or the part that is arriving. */
    FILE *stream;
    char *bytes, *name, *file_name;
    size_t size;
    bool has_bytes;
} server_body;

bool server_body_add_json(server_body *body, const char *bytes, size_t size,
                          server_refusal *refusal);
/* As libmicrohttpd gives them: `offset` is within the part, and either name may be NULL.
 * `a[b]` makes an object, and `a[]` or a repeated file a list. */
bool server_body_add_part(server_body *body, const char *name, const char *file_name,
                          uint64_t offset, const char *bytes, size_t size, server_refusal *refusal);
/* Makes `fields` a whole object. */
bool server_body_finish(server_body *body, server_refusal *refusal);
void server_body_free(server_body *body);

/* The bytes of an uploaded file, as a JSON string; NULL if the value is no such file. */
const json_t *server_upload_in(const json_t *value);

#endif
