/* A request's pictures, films and sounds, and which of them are keyframes and which references.
 * They come only as uploads and data: URIs; nothing that a request names is ever opened. */
#ifndef DF_SERVER_REQUEST_INPUTS_H
#define DF_SERVER_REQUEST_INPUTS_H

#include "server/request/fields.h"

#define SERVER_MOST_INPUTS 12

typedef enum server_role { SERVER_ANY_ROLE, SERVER_KEYFRAME, SERVER_REFERENCE } server_role;

typedef struct server_input {
    char name[SERVER_NAME_BYTES]; /* where the request has it */
    json_t *bytes;                /* a string, though not of text */
    const char *type;             /* as SGLang names them; NULL if the request does not say */
    server_role role;
    const json_t *frame_index; /* may be NULL; it belongs to the fields */
    df_media_file found;       /* set by the caller, before it assigns them */
    const char *option;        /* the library's that takes it, once they are assigned */
} server_input;

/* Zeroed, it is empty. */
typedef struct server_inputs {
    server_input each[SERVER_MOST_INPUTS];
    int count;
} server_inputs;

/* Free `out` after a refusal too. */
bool server_inputs_read(const server_fields *fields, server_inputs *out, server_refusal *refusal);
bool server_inputs_assign(const server_fields *fields, server_inputs *inputs,
                          server_refusal *refusal);
void server_inputs_free(server_inputs *inputs);

#endif
