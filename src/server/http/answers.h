/* Responses, with the headers that all of them have. */
#ifndef DF_SERVER_HTTP_ANSWERS_H
#define DF_SERVER_HTTP_ANSWERS_H

#include "server/http/mhd.h"

/* `response` is NULL without memory, and the connection is then closed. */
typedef struct server_answer {
    unsigned status;
    struct MHD_Response *response;
} server_answer;

/* The text must last for good. */
server_answer server_answer_text(const char *text, const char *type);
/* Takes over `value`, which may be NULL. */
server_answer server_answer_json(json_t *value);
server_answer server_answer_refusal(const server_refusal *refusal);
/* Takes over `file`. `range` is the request's header of that name, or NULL. */
server_answer server_answer_file(int file, const char *type, const char *range);

void server_answer_header(server_answer answer, const char *name, const char *value);
enum MHD_Result server_answer_send(struct MHD_Connection *connection, server_answer answer);

/* For a connection that is being closed in mid-request, when libmicrohttpd takes no response. */
void server_send_last_words(struct MHD_Connection *connection, const server_refusal *refusal);

#endif
