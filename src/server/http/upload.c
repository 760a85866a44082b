#include "server/http/upload.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define FORM_BUFFER_BYTES 65536
#define LEAST_BYTES_PER_SECOND 16384
/* Bodies are held in memory: all at once may take so many times the limit of one, and this much. */
#define HELD_UPLOADS 4
#define HELD_EXTRA_BYTES (INT64_C(64) << 20)

static atomic_int_least64_t held_bytes;

double server_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static bool refuse_size(server_upload *u)
{
    return server_refuse(&u->refusal, 413, "too_large", "",
                         "the body is over this server's limit of %" PRId64 " bytes (--max-upload)",
                         u->limits->upload_bytes);
}

static bool refuse_form(server_upload *u)
{
    if (!u->refusal.status)
        server_set_refusal(
            &u->refusal, 400, "invalid_form", "", "the form is %s",
            u->has_parts
                ? "cut short or malformed, or has another boundary than its Content-Type names"
                : "malformed; escape = and & in its values, as curl --data-urlencode does");
    return false;
}

static enum MHD_Result take_part(void *user, enum MHD_ValueKind kind, const char *name,
                                 const char *file_name, const char *type, const char *encoding,
                                 const char *bytes, uint64_t offset, size_t size)
{
    (void)kind, (void)type;
    server_upload *u = user;
    if (encoding &&
        (strcasecmp(encoding, "base64") == 0 || strcasecmp(encoding, "quoted-printable") == 0))
        server_set_refusal(&u->refusal, 400, "invalid_form", name ? name : "",
                           "a part must hold its bytes as they are, with no "
                           "Content-Transfer-Encoding");
    return !u->refusal.status &&
                   server_body_add_part(&u->body, name, file_name, offset, bytes, size, &u->refusal)
               ? MHD_YES
               : MHD_NO;
}

static bool has_type(const char *header, const char *type)
{
    return header && strncasecmp(header, type, strlen(type)) == 0 &&
           strchr("; ", header[strlen(type)]);
}

static bool choose_parser(server_upload *u, struct MHD_Connection *connection)
{
    const char *type = server_header(connection, "Content-Type");
    const char *encoding = server_header(connection, "Content-Encoding");
    if (mhd.get_connection_values(connection, MHD_GET_ARGUMENT_KIND, NULL, NULL) > 0)
        return server_refuse_field(&u->refusal, "", "fields go in the body, and not in the URL");
    if (encoding && strcasecmp(encoding, "identity") != 0)
        return server_refuse(&u->refusal, 415, "unsupported_type", "",
                             "the body must not be compressed");
    if (has_type(type, "application/json"))
        return true;
    const bool has_parts = u->has_parts = has_type(type, "multipart/form-data");
    if (!has_parts && !has_type(type, "application/x-www-form-urlencoded"))
        return server_refuse(&u->refusal, 415, "unsupported_type", "",
                             "the Content-Type must be application/json or multipart/form-data");
    /* libmicrohttpd takes all that follows for the boundary, and would find no part. */
    const char *boundary = strstr(type, "boundary=");
    if (!has_parts || (boundary && !strchr(boundary, ';')))
        u->form = mhd.create_post_processor(connection, FORM_BUFFER_BYTES, take_part, u);
    return u->form || server_refuse(&u->refusal, 400, "invalid_form", "",
                                    "the Content-Type must end in boundary=..., with any other "
                                    "parameter before that");
}

bool server_upload_open(server_upload *u, struct MHD_Connection *connection,
                        const server_limits *limits, bool is_kept)
{
    *u = (server_upload){limits, .is_kept = is_kept, .start = server_seconds()};
    const char *length = server_header(connection, "Content-Length");
    if (length && strtoull(length, NULL, 10) > (uint64_t)limits->upload_bytes)
        return refuse_size(u);
    return !is_kept || choose_parser(u, connection);
}

static bool keep(server_upload *u, const char *bytes, size_t size)
{
    u->held_bytes += (int64_t)size;
    held_bytes += (int64_t)size;
    if (held_bytes > HELD_UPLOADS * u->limits->upload_bytes + HELD_EXTRA_BYTES)
        return server_refuse(&u->refusal, 429, "server_busy", "",
                             "too many large uploads are under way; try again");
    if (!u->form)
        return server_body_add_json(&u->body, bytes, size, &u->refusal);
    if (u->bytes == (int64_t)size && bytes[0] == '{')
        return server_refuse(&u->refusal, 400, "invalid_form", "",
                             "the body looks like JSON, but was sent as a form; add the header "
                             "Content-Type: application/json");
    return mhd.post_process(u->form, bytes, size) == MHD_YES || refuse_form(u);
}

bool server_upload_add(server_upload *u, const char *bytes, size_t size)
{
    const double time = server_seconds(), patience = (double)u->limits->timeout_seconds;
    /* A client that is still sending cannot be answered, so it gets a while to finish. */
    if (u->refusal.status)
        return time < u->refused_at + patience;
    u->bytes += (int64_t)size;
    if (time > u->start + patience + (double)u->bytes / LEAST_BYTES_PER_SECOND)
        return server_refuse(&u->refusal, 408, "too_slow", "",
                             "the body came too slowly, at under %d bytes a second",
                             LEAST_BYTES_PER_SECOND);
    if (u->bytes > u->limits->upload_bytes ? refuse_size(u) : !u->is_kept || keep(u, bytes, size))
        return true;
    u->refused_at = time;
    server_upload_close(u);
    return true;
}

/* A form that is cut short shows only now, after a part of its last value has been given. */
static bool end_form(server_upload *u)
{
    const bool is_whole = !u->form || mhd.destroy_post_processor(u->form) == MHD_YES;
    u->form = NULL;
    return is_whole;
}

bool server_upload_finish(server_upload *u)
{
    u->end = server_seconds();
    const bool lacks_parts = u->form && u->body.parts == 0;
    if ((!end_form(u) || lacks_parts) && u->bytes > 0)
        return refuse_form(u);
    return !u->refusal.status && (!u->is_kept || server_body_finish(&u->body, &u->refusal));
}

void server_upload_break_off(server_upload *u, bool timed_out)
{
    if (u->refusal.status)
        return;
    if (timed_out)
        server_set_refusal(&u->refusal, 408, "too_slow", "",
                           "no more of the body came for %" PRId64 " s (--timeout)",
                           u->limits->timeout_seconds);
    else
        server_set_refusal(&u->refusal, 400, "cut_short", "",
                           "the body was cut short, after %" PRId64 " bytes", u->bytes);
}

void server_upload_close(server_upload *u)
{
    (void)end_form(u);
    server_body_free(&u->body);
    held_bytes -= u->held_bytes;
    u->held_bytes = 0;
}
