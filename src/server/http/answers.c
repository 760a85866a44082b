#include "server/http/answers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define JSON_TYPE "application/json"
#define RETRY_SECONDS "5"
/* The page loads nothing from elsewhere, runs no script but its own, and cannot be framed. */
#define PAGE_POLICY                                                                                \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' " \
    "blob: data:; media-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors "   \
    "'none'"

void server_answer_header(server_answer answer, const char *name, const char *value)
{
    if (answer.response)
        (void)mhd.add_response_header(answer.response, name, value);
}

static server_answer typed(unsigned status, struct MHD_Response *response, const char *type)
{
    const server_answer answer = {status, response};
    server_answer_header(answer, "Content-Type", type);
    server_answer_header(answer, "X-Content-Type-Options", "nosniff");
    server_answer_header(answer, "Cache-Control", "no-store");
    server_answer_header(answer, "Cross-Origin-Resource-Policy", "same-origin");
    server_answer_header(answer, "Content-Security-Policy", PAGE_POLICY);
    return answer;
}

server_answer server_answer_text(const char *text, const char *type)
{
    return typed(
        200, mhd.create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_PERSISTENT),
        type);
}

/* Takes over `value`. */
static char *text_of(json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(6));
    json_decref(value);
    return text;
}

server_answer server_answer_json(json_t *value)
{
    char *text = text_of(value);
    struct MHD_Response *response =
        text ? mhd.create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_COPY) : NULL;
    free(text);
    return typed(200, response, JSON_TYPE);
}

static json_t *error_of(const server_refusal *r)
{
    return json_pack("{s:{s:o, s:s, s:o?, s:s}}", "error", "message", server_json_text(r->message),
                     "type", r->status >= 500 ? "server_error" : "invalid_request_error", "param",
                     r->param[0] ? server_json_text(r->param) : NULL, "code", r->code);
}

server_answer server_answer_refusal(const server_refusal *refusal)
{
    server_answer answer = server_answer_json(error_of(refusal));
    answer.status = refusal->status;
    if (answer.status == 401)
        server_answer_header(answer, "WWW-Authenticate", "Bearer");
    /* OpenAI's client tries any 5xx again, unless it is told that this cannot help. */
    if (answer.status == 429 || answer.status == 503)
        server_answer_header(answer, "Retry-After", RETRY_SECONDS);
    else
        server_answer_header(answer, "x-should-retry", "false");
    return answer;
}

/* Reads "bytes=A-B", "bytes=A-" or "bytes=-N". Anything else may be answered with the whole. */
static bool read_range(const char *range, int64_t size, int64_t *first, int64_t *end)
{
    char from[20] = "", to[20] = "", more;
    if (!range || (sscanf(range, "bytes=%18[0-9]-%18[0-9]%c", from, to, &more) > 2) ||
        (!from[0] && sscanf(range, "bytes=-%18[0-9]%c", to, &more) != 1))
        return false;
    const int64_t a = strtoll(from, NULL, 10), b = strtoll(to, NULL, 10);
    *first = from[0] ? a : b < size ? size - b : 0;
    *end = from[0] && to[0] && b < size ? b + 1 : size;
    return true;
}

server_answer server_answer_file(int file, const char *type, const char *range)
{
    struct stat info = {0};
    char span[80];
    const bool has_size = fstat(file, &info) == 0;
    int64_t first = 0, end = info.st_size;
    const bool is_part = read_range(range, info.st_size, &first, &end);
    if (is_part && first >= end) {
        close(file);
        const server_answer refused = server_answer_refusal(
            &(server_refusal){416, "bad_range", "", "the range is outside the file"});
        snprintf(span, sizeof span, "bytes */%" PRId64, (int64_t)info.st_size);
        server_answer_header(refused, "Content-Range", span);
        return refused;
    }
    const server_answer answer =
        typed(is_part ? 206 : 200,
              has_size ? mhd.create_response_from_fd_at_offset64((uint64_t)(end - first), file,
                                                                 (uint64_t)first)
                       : NULL,
              type);
    if (!answer.response)
        close(file);
    server_answer_header(answer, "Accept-Ranges", "bytes");
    snprintf(span, sizeof span, "bytes %" PRId64 "-%" PRId64 "/%" PRId64, first, end - 1,
             (int64_t)info.st_size);
    if (is_part)
        server_answer_header(answer, "Content-Range", span);
    return answer;
}

enum MHD_Result server_answer_send(struct MHD_Connection *connection, server_answer answer)
{
    if (!answer.response)
        return MHD_NO;
    const enum MHD_Result result = mhd.queue_response(connection, answer.status, answer.response);
    mhd.destroy_response(answer.response);
    return result;
}

void server_send_last_words(struct MHD_Connection *connection, const server_refusal *refusal)
{
    char *body = text_of(error_of(refusal)), *all = NULL;
    const int size =
        body ? asprintf(&all,
                        "HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Type: " JSON_TYPE
                        "\r\nContent-Length: %zu\r\n\r\n%s",
                        refusal->status, mhd.get_reason_phrase_for(refusal->status), strlen(body),
                        body)
             : -1;
    if (size > 0) {
        (void)send(server_socket_of(connection), all, (size_t)size, MSG_NOSIGNAL | MSG_DONTWAIT);
        free(all);
    }
    free(body);
}
