/* A request's body as it arrives, within the limits on its size and time. */
#ifndef DF_SERVER_HTTP_UPLOAD_H
#define DF_SERVER_HTTP_UPLOAD_H

#include "server/http/mhd.h"
#include "server/request/body.h"

/* Zeroed, it is closed. It must not move while it is open. */
typedef struct server_upload {
    const server_limits *limits;
    struct MHD_PostProcessor *form; /* NULL for JSON */
    server_body body;
    server_refusal refusal; /* once there is one, the rest of the body is dropped */
    bool is_kept, has_parts;
    int64_t bytes, held_bytes;
    double start, refused_at, end; /* by server_seconds */
} server_upload;

/* On a clock that never jumps. */
double server_seconds(void);

/* Checks the headers. Unless `is_kept`, the body is only counted. Close it after a refusal too. */
bool server_upload_open(server_upload *upload, struct MHD_Connection *connection,
                        const server_limits *limits, bool is_kept);
/* False if the connection is to be closed, without waiting for the rest. */
bool server_upload_add(server_upload *upload, const char *bytes, size_t size);
/* Then, if it is kept, `body.fields` has it. */
bool server_upload_finish(server_upload *upload);
/* Refuses it, unless it is refused already, for having stopped or for having fallen silent. */
void server_upload_break_off(server_upload *upload, bool timed_out);
void server_upload_close(server_upload *upload);

#endif
