/* Who may ask. A web page can post a form to loopback, or point its own name at it, so listening
 * there alone keeps nobody out. A header that the request lacks is NULL. */
#ifndef DF_SERVER_HTTP_ACCESS_H
#define DF_SERVER_HTTP_ACCESS_H

#include "server/messages.h"

/* Refuses a Host that is not the server's, and an Origin that is not that Host's. */
bool server_check_site(const server_settings *settings, const char *host, const char *origin,
                       server_refusal *refusal);
bool server_check_key(const server_settings *settings, const char *authorization,
                      server_refusal *refusal);

#endif
