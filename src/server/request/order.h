/* From a request's fields to the library's options for one clip. Nothing here touches a file. */
#ifndef DF_SERVER_REQUEST_ORDER_H
#define DF_SERVER_REQUEST_ORDER_H

#include "server/request/inputs.h"

/* Zeroed, it is empty. */
typedef struct server_order {
    server_fields fields;
    server_inputs inputs;
    json_t *options;         /* strings, by the library's names; the inputs' are not among them */
    const char *size_name;   /* of the field that set the size; NULL if none did */
    const char *warnings[2]; /* each may be NULL */
} server_order;

/* All that needs no look into the inputs. Free `out` after a refusal too. */
bool server_order_read(json_t *body, const server_settings *settings, server_order *out,
                       server_refusal *refusal);
/* The rest, once each input has its `found`. */
bool server_order_settle(server_order *order, const server_limits *limits, server_refusal *refusal);
void server_order_free(server_order *order);

#endif
