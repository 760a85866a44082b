/* One server's life, so that the sanitizers see every part of it. tests/python/test_serve_*.py have
 * the real clients, the refusals and the kills. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "ditfuse/media.h"
#include "support/program.h"
#include "support/small_models.h"

#define SIZE "-W 64 -H 32 --frames 5 --steps 2"
#define JSON "application/json"
#define PART(name) "--edge\r\nContent-Disposition: form-data; name=\"" name "\""

static pid_t server;
static int port;

static void start_server(void)
{
    int ends[2];
    char line[128] = "";
    assert_int_equal(pipe(ends), 0);
    server = start_program("serve -q -d models --jobs jobs --port 0 " SIZE, ends[1], STDERR_FILENO);
    close(ends[1]);
    require(read(ends[0], line, sizeof line - 1) > 0, "the server did not start");
    close(ends[0]);
    port = (int)strtol(strrchr(line, ':') + 1, NULL, 10);
}

/* A leak would make the sanitizers' status another. */
static void stop_server(void)
{
    kill(server, SIGTERM);
    const int status = wait_for_program(server);
    server = 0;
    assert_int_equal(status, 0);
}

static int kill_server(void **state)
{
    (void)state;
    if (server && kill(server, SIGKILL) == 0)
        (void)wait_for_program(server);
    return 0;
}

/* `request` is a method and a path. Gives the answer's body, which must come with `status`. */
static file_bytes ask_with(const char *request, const char *type, file_bytes body, int status)
{
    enum { ROOM = 1 << 16 };
    const struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
    const int connection = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(connection, (const struct sockaddr *)&address, sizeof address), 0);
    dprintf(connection,
            "%s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Type: %s\r\n"
            "Content-Length: %d\r\n\r\n",
            request, type, (int)body.size);
    assert_int_equal(write(connection, body.data, (size_t)body.size), body.size);
    char *answer = scratch_new(char, ROOM);
    const ssize_t size = recv(connection, answer, ROOM - 1, MSG_WAITALL);
    close(connection);
    char *end = strstr(answer, "\r\n\r\n");
    require(end && df_starts_with(answer, df_format("HTTP/1.1 %d", status).text), "%s gives %s",
            request, answer);
    return (file_bytes){end + 4, answer + size - end - 4};
}

static json_t *ask(const char *request, const char *body, int status)
{
    const file_bytes sent = {(char *)body, (int64_t)strlen(body)};
    return scratch_keep(json_loads(ask_with(request, JSON, sent, status).data, 0, NULL));
}

static file_bytes form_with(const char *picture)
{
    static const char end[] = "\r\n--edge--\r\n";
    const char *start = PART("prompt") "\r\n\r\nfox\r\n" PART("seed") "\r\n\r\n3\r\n" PART(
        "input_reference") "; filename=\"upload\"\r\n\r\n";
    const file_bytes file = read_file(picture);
    char *all = scratch_new(char, (int64_t)(strlen(start) + sizeof end) + file.size);
    const char *after = stpcpy(mempcpy(stpcpy(all, start), file.data, (size_t)file.size), end);
    return (file_bytes){all, after - all};
}

static void await_preview(const char *video)
{
    for (int tries = 0;
         report_integer(ask(df_format("GET %s", video).text, "", 200), "previews") == 0; tries++) {
        require(tries < 1200, "%s has no preview", video);
        usleep(50000);
    }
}

static void a_server_makes_the_command_lines_clip_and_keeps_its_queue(void **state)
{
    (void)state;
    static const char type[] = "multipart/form-data; boundary=edge";
    start_server();
    const file_bytes clip = ask_with("POST /v1/videos/sync", type, form_with("wide.png"), 200);
    write_file("served.mp4", clip.data, clip.size);
    run_ok("generate -d models -p fox --seed 3 --first-frame wide.png -o own.mp4 " SIZE);
    assert_true(same_bytes("served.mp4", "own.mp4"));

    file_bytes cut = form_with("wide.png");
    cut.size -= 20;
    assert_holds(ask_with("POST /v1/videos", type, cut, 400).data, "cut short");
    assert_holds(
        ask_with("POST /v1/videos", type, form_with("models/tokenizer/merges.txt"), 400).data,
        "input_reference: is damaged");
    assert_string_equal(
        report_text(ask("POST /v1/videos/plan", "{\"prompt\": \"a\"}", 200), "size"), "64x32");

    const char *long_job =
        "{\"prompt\": \"wolf\", \"size\": \"160x96\", \"seconds\": 2, \"steps\": 100}";
    const char *video =
        scratch_printf("/v1/videos/%s", report_text(ask("POST /v1/videos", long_job, 200), "id"));
    await_preview(video);
    const file_bytes preview =
        ask_with(df_format("GET %s/preview", video).text, JSON, (file_bytes){""}, 200);
    assert_memory_equal(preview.data + 4, "ftyp", 4);
    stop_server();

    start_server();
    const json_t *list = ask("GET /v1/videos", "", 200);
    assert_string_equal(report_text(list, "data/0/prompt"), "wolf");
    assert_string_equal(report_text(list, "data/1/status"), "completed");
    await_preview(video);
    ask(df_format("DELETE %s", video).text, "", 200);
    ask(df_format("GET %s", video).text, "", 404);
    assert_string_equal(list_folder("jobs"),
                        scratch_printf(".lock %s ", report_text(list, "data/1/id")));
    stop_server();
}

static void files_are_told_by_their_content(void **state)
{
    (void)state;
    df_media_file file;
    copy_file("tall.png", "tall.wav");
    assert_ok(df_media_examine("tall.wav", &file, &test_error));
    assert_true(file.kind == DF_REFERENCE_IMAGE && file.width == 90 && file.height == 160 &&
                !file.has_sound);
    assert_refused(df_media_examine("absent", &file, &test_error), "absent");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_server_makes_the_command_lines_clip_and_keeps_its_queue,
                                  kill_server),
        cmocka_unit_test(files_are_told_by_their_content),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
