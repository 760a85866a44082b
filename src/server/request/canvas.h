/* A clip's width and height, from any of the ways in which a request can give them. */
#ifndef DF_SERVER_REQUEST_CANVAS_H
#define DF_SERVER_REQUEST_CANVAS_H

#include "server/request/fields.h"

typedef struct server_canvas {
    int64_t width, height; /* rounded as the library does; both are 0 to leave them to it */
    const char *name;      /* of a field that gave them; NULL if none did */
    bool is_shrunk; /* a short edge that is longer than the usual one was not given in full */
} server_canvas;

/* `own_ratio` is what an aspect ratio of "auto" stands for. */
bool server_canvas_choose(const server_fields *fields, double own_ratio, server_canvas *out,
                          server_refusal *refusal);

#endif
