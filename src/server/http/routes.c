#include "server/http/routes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define USUAL_PAGE_SIZE 20
#define LARGEST_PAGE_SIZE 100
#define POLL_MILLISECONDS "500"
#define LEAST_PATIENCE_SECONDS 0.9
#define WAITING_SECONDS 0.25 /* between looks at whether to go on waiting for a clip */

extern const char server_page_html[], server_page_css[], server_page_js[];

static server_answer refuse(unsigned status, const char *code, const char *param,
                            const char *message)
{
    server_refusal refusal;
    server_set_refusal(&refusal, status, code, param, "%s", message);
    return server_answer_refusal(&refusal);
}

static server_answer no_such_video(void)
{
    return refuse(404, "not_found", "", "there is no video with that id");
}

static const char *query(const server_request *r, const char *name, const char *usual)
{
    const char *value = mhd.lookup_connection_value(r->connection, MHD_GET_ARGUMENT_KIND, name);
    return value && value[0] ? value : usual;
}

static server_answer get_page(server_request *r)
{
    const char *kind = strrchr(r->route->pattern, '.');
    if (!kind)
        return server_answer_text(server_page_html, "text/html; charset=utf-8");
    return strcmp(kind, ".css") == 0
               ? server_answer_text(server_page_css, "text/css; charset=utf-8")
               : server_answer_text(server_page_js, "text/javascript; charset=utf-8");
}

static server_answer get_health(server_request *r)
{
    (void)r;
    return server_answer_text("{\"status\":\"ok\"}", "application/json");
}

static json_t *model_object(const server_request *r)
{
    return json_pack("{s:s, s:s, s:I, s:s}", "id", SERVER_MODEL, "object", "model", "created",
                     (json_int_t)r->jobs->opened_at, "owned_by", "ditfuse");
}

static server_answer get_model(server_request *r)
{
    return server_answer_json(model_object(r));
}

static server_answer list_models(server_request *r)
{
    return server_answer_json(json_pack("{s:s, s:[o]}", "object", "list", "data", model_object(r)));
}

/* One that closes its half of the connection after its request looks the same, so a request that is
 * answered quickly is never taken for abandoned. */
static bool client_has_left(void *request)
{
    const server_request *r = request;
    char next;
    if (server_seconds() < r->upload.end + LEAST_PATIENCE_SECONDS)
        return false;
    const ssize_t got = recv(server_socket_of(r->connection), &next, 1, MSG_PEEK | MSG_DONTWAIT);
    return got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
}

static json_t *apply(server_request *r, bool only_plans, server_refusal *refusal)
{
    json_t *answer = server_admit(r->jobs, r->upload.body.fields, only_plans,
                                  (server_client){client_has_left, r}, refusal);
    server_upload_close(&r->upload);
    return answer;
}

static server_answer admit(server_request *r, bool only_plans)
{
    server_refusal refusal = {0};
    json_t *answer = apply(r, only_plans, &refusal);
    return answer ? server_answer_json(answer) : server_answer_refusal(&refusal);
}

static server_answer create_video(server_request *r)
{
    return admit(r, false);
}

static server_answer plan_video(server_request *r)
{
    return admit(r, true);
}

static server_answer get_video(server_request *r)
{
    json_t *video = server_queue_video(r->jobs->queue, &r->id, 0);
    if (!video)
        return no_such_video();
    const server_answer answer = server_answer_json(video);
    server_answer_header(answer, "openai-poll-after-ms", POLL_MILLISECONDS);
    return answer;
}

static server_answer list_videos(server_request *r)
{
    const char *order = query(r, "order", "desc"), *size = query(r, "limit", NULL);
    char *end = "";
    const long limit = size ? strtol(size, &end, 10) : USUAL_PAGE_SIZE;
    if (*end || limit < 0 || limit > LARGEST_PAGE_SIZE)
        return refuse(400, "invalid_value", "limit", "limit must be a whole number from 0 to 100");
    if (strcmp(order, "asc") != 0 && strcmp(order, "desc") != 0)
        return refuse(400, "invalid_value", "order", "order must be asc or desc");
    return server_answer_json(server_queue_list(r->jobs->queue, query(r, "after", NULL), (int)limit,
                                                strcmp(order, "desc") == 0));
}

static server_answer open_clip(server_request *r, const char *range)
{
    char disposition[96];
    const int file = open(server_store_path(&r->jobs->store, &r->id, SERVER_CLIP_FILE).text,
                          O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT
                   ? refuse(404, "not_found", "", "the video's file is no longer on the server")
                   : refuse(500, "disk_error", "", "the server cannot read the video's file");
    const server_answer answer = server_answer_file(file, "video/mp4", range);
    snprintf(disposition, sizeof disposition, "inline; filename=\"%s.mp4\"", r->id.text);
    server_answer_header(answer, "Content-Disposition", disposition);
    return answer;
}

/* Takes over `video`, which may be NULL. A failed one gets the status `if_failed`. */
static server_answer content_of(server_request *r, json_t *video, unsigned if_failed,
                                const char *range)
{
    server_refusal refusal = {0};
    if (!video)
        return no_such_video();
    if (server_record_has_status(video, "failed"))
        server_set_refusal(&refusal, if_failed, "video_failed", "", "the video has failed: %s",
                           server_text_at(json_object_get(video, "error"), "message"));
    else if (!server_record_has_status(video, "completed"))
        server_set_refusal(&refusal, 404, "not_ready", "", "the video is not finished yet");
    json_decref(video);
    return refusal.status ? server_answer_refusal(&refusal) : open_clip(r, range);
}

static server_answer get_content(server_request *r)
{
    if (strcmp(query(r, "variant", "video"), "video") != 0)
        return refuse(400, "unsupported_field", "variant",
                      "the only variant is video; there is no thumbnail or spritesheet");
    return content_of(r, server_queue_video(r->jobs->queue, &r->id, 0), 404,
                      server_header(r->connection, "Range"));
}

/* The job is one like any other, so it goes on if its client leaves or the server stops. */
static server_answer make_video(server_request *r)
{
    server_refusal refusal = {0};
    json_t *video = apply(r, false, &refusal);
    if (!video)
        return server_answer_refusal(&refusal);
    snprintf(r->id.text, sizeof r->id.text, "%s", server_text_at(video, "id"));
    bool waits = true;
    while (waits && !r->jobs->is_closing && !client_has_left(r)) {
        json_decref(video);
        video = server_queue_video(r->jobs->queue, &r->id, WAITING_SECONDS);
        waits = video && !server_record_is_finished(video);
    }
    if (waits)
        json_decref(video);
    const server_answer answer =
        waits ? refuse(500, "stopped_waiting", "",
                       "the clip is not finished, but its job is kept; X-Video-Id has its id")
              : content_of(r, video, 500, NULL);
    server_answer_header(answer, "X-Video-Id", r->id.text);
    return answer;
}

static server_answer get_preview(server_request *r)
{
    json_t *video = server_queue_video(r->jobs->queue, &r->id, 0);
    df_error problem = {""};
    int file = -1;
    if (!video)
        return no_such_video();
    json_decref(video);
    if (server_previews_open(&r->jobs->previews, &r->id, &file, &problem) != DF_OK) {
        server_note(r->jobs->settings, DF_NOTE_WARNING, "a preview failed: %s", problem.message);
        return refuse(500, "preview_failed", "", "the preview could not be encoded");
    }
    return file >= 0 ? server_answer_file(file, "video/mp4", NULL)
                     : refuse(404, "not_ready", "",
                              "a video has a preview only while it runs, after its first step");
}

static server_answer delete_video(server_request *r)
{
    if (server_queue_delete(r->jobs->queue, &r->id))
        return server_answer_json(json_pack("{s:s, s:s, s:b}", "id", r->id.text, "object",
                                            "video.deleted", "deleted", true));
    return errno == ENOENT ? no_such_video()
                           : refuse(500, "disk_error", "", "the server cannot remove the video");
}

static server_answer refuse_unsupported(server_request *r)
{
    (void)r;
    return refuse(400, "unsupported_route", "",
                  "this server has no remixes, edits, extensions or characters; POST /v1/videos "
                  "takes keyframes and references");
}

static server_answer refuse_path(server_request *r)
{
    (void)r;
    return refuse(404, "unknown_route", "", "there is no such route; videos are at /v1/videos");
}

static server_answer refuse_method(server_request *r)
{
    const server_answer answer =
        refuse(405, "wrong_method", "", "this route does not take that method");
    server_answer_header(answer, "Allow", r->allowed);
    return answer;
}

static const server_route routes[] = {
    {"GET", "/", get_page, .is_open = true},
    {"GET", "/page.css", get_page, .is_open = true},
    {"GET", "/page.js", get_page, .is_open = true},
    {"GET", "/health", get_health, .is_open = true},
    {"GET", "/v1/models", list_models},
    {"GET", "/v1/models/" SERVER_MODEL, get_model},
    {"GET", "/v1/videos", list_videos},
    {"POST", "/v1/videos", create_video, .takes_body = true},
    {"POST", "/v1/videos/plan", plan_video, .takes_body = true},
    {"POST", "/v1/videos/sync", make_video, .takes_body = true},
    {"POST", "/v1/videos/edits", refuse_unsupported},
    {"POST", "/v1/videos/extensions", refuse_unsupported},
    {"POST", "/v1/videos/characters", refuse_unsupported},
    {"GET", "/v1/videos/characters/*", refuse_unsupported},
    {"GET", "/v1/videos/*", get_video},
    {"DELETE", "/v1/videos/*", delete_video},
    {"GET", "/v1/videos/*/content", get_content},
    {"GET", "/v1/videos/*/preview", get_preview},
    {"POST", "/v1/videos/*/remix", refuse_unsupported},
};

/* One slash at the path's end is passed over. */
static bool matches(const char *pattern, const char *path, server_id *id)
{
    *id = (server_id){""};
    for (; *pattern; pattern++) {
        const size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (length == 0)
            return false;
        if (*pattern == '*')
            (void)server_id_read(path, length, id);
        path += length;
    }
    return !path[0] || strcmp(path, "/") == 0;
}

void server_find_route(server_request *r, const char *method, const char *path)
{
    static const server_route unknown = {.answer = refuse_path},
                              misused = {.answer = refuse_method};
    method = strcmp(method, "HEAD") == 0 ? "GET" : method;
    for (r->route = routes; r->route < routes + SERVER_COUNT(routes); r->route++) {
        if (!matches(r->route->pattern, path, &r->id))
            continue;
        if (strcmp(r->route->method, method) == 0)
            return;
        const size_t used = strlen(r->allowed);
        snprintf(r->allowed + used, sizeof r->allowed - used, "%s%s", used ? ", " : "",
                 r->route->method);
    }
    r->route = r->allowed[0] ? &misused : &unknown;
}
