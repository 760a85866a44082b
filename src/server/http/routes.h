/* What each method and path does. */
#ifndef DF_SERVER_HTTP_ROUTES_H
#define DF_SERVER_HTTP_ROUTES_H

#include "server/http/answers.h"
#include "server/http/upload.h"
#include "server/jobs/jobs.h"

typedef struct server_request {
    server_jobs *jobs;
    struct MHD_Connection *connection;
    const struct server_route *route;
    server_id id;     /* empty if the path has none, or a malformed one */
    char allowed[32]; /* the methods of its path, if it has none of them */
    server_upload upload;
} server_request;

typedef struct server_route {
    const char *method, *pattern; /* a * stands for one name */
    server_answer (*answer)(server_request *request);
    bool takes_body;
    bool is_open; /* it needs no key, and shows nothing of the jobs */
} server_route;

/* Sets the request's `route` and `id`. Every method and path has a route, if only one that refuses.
 */
void server_find_route(server_request *request, const char *method, const char *path);

#endif
