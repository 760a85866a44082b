#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "server/server.h"

#define KEY_VARIABLE "DITFUSE_API_KEY"
#define MOST_KEY_BYTES 1024
#define SPACES " \t\r\n"
#define KEY_CHARACTERS                                                                             \
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789!\"#$%&'()*+,-./:;<=>?@[\\]^_`" \
    "{|}~"

enum {
    MODELS,
    PORT,
    JOBS,
    HOST,
    ALLOW_HOST,
    KEY_FILE,
    MAX_QUEUE,
    MAX_UPLOAD,
    MAX_DISK,
    MAX_PIXELS,
    MAX_SECONDS,
    MAX_STEPS,
    TIMEOUT,
    RETRY_FOR,
    CHANGED_JOBS
};

/* A size may end in K, M, G or T, as --max-memory's does. */
static df_status read_number(const cli_call *c, int which, int64_t usual, int64_t least,
                             int64_t most, int64_t *out)
{
    static const char units[] = "kKmMgGtT";
    const cli_path *option = &cli_serve.paths[which];
    const bool is_size = strcmp(option->value, "SIZE") == 0;
    char *end = "";
    double value = c->paths[which] ? strtod(c->paths[which], &end) : (double)usual;
    const char *unit = is_size && *end ? strchr(units, *end) : NULL;
    if (unit) {
        value *= (double)(INT64_C(1) << (10 + (unit - units) / 2 * 10));
        end +=
            1 +
            (strcasecmp(end + 1, "B") == 0 || strcasecmp(end + 1, "iB") == 0 ? strlen(end + 1) : 0);
    }
    const bool is_within = !*end && value >= (double)least && value <= (double)most;
    *out = is_within ? (int64_t)value : 0;
    if (is_within && (is_size || value == (double)*out))
        return DF_OK;
    return cli_refuse(c->err, "--%s %.200s: it must be %s from %" PRId64 " to %" PRId64,
                      option->name, c->paths[which],
                      is_size ? "a size such as 512M, in bytes" : "a whole number", least, most);
}

static df_status read_numbers(const cli_call *c, server_settings *s)
{
    server_limits *l = &s->limits;
    int64_t port = 0;
    const struct {
        int which;
        int64_t usual, least, most, *out;
    } rows[] = {
        {PORT, 8000, 0, UINT16_MAX, &port},
        {MAX_QUEUE, 100, 1, 100000, &l->queue},
        {MAX_UPLOAD, INT64_C(128) << 20, 1024, INT_MAX, &l->upload_bytes},
        {MAX_DISK, INT64_C(50) << 30, INT64_C(1) << 20, INT64_C(1) << 50, &l->disk_bytes},
        {MAX_PIXELS, INT64_C(1920) * 1088, 1024, INT64_C(16384) * 16384, &l->pixels},
        {MAX_SECONDS, 15, 1, 86400, &l->seconds},
        {MAX_STEPS, 100, 1, 1000, &l->steps},
        {TIMEOUT, 30, 1, 86400, &l->timeout_seconds},
        {RETRY_FOR, 600, 0, 86400, &l->retry_seconds},
    };
    df_status status = DF_OK;
    for (size_t i = 0; i < sizeof rows / sizeof *rows && status == DF_OK; i++)
        status =
            read_number(c, rows[i].which, rows[i].usual, rows[i].least, rows[i].most, rows[i].out);
    s->port = (uint16_t)port;
    return status;
}

/* It is never an argument, which other users could see. `text` has room for twice the longest. */
static df_status read_key(const cli_call *c, char *text, const char **out)
{
    const char *path = c->paths[KEY_FILE], *variable = getenv(KEY_VARIABLE);
    FILE *file = path ? fopen(path, "rb") : NULL;
    size_t size = 0;
    if (!path && !variable)
        return DF_OK;
    if (path && !file)
        return cli_refuse(c->err, "--api-key-file %.800s: %s", path, strerror(errno));
    if (file) {
        size = fread(text, 1, 2 * MOST_KEY_BYTES - 1, file);
        fclose(file);
    } else {
        size = strnlen(variable, 2 * MOST_KEY_BYTES - 1);
        memcpy(text, variable, size);
    }
    text[size] = '\0';
    unsetenv(KEY_VARIABLE); /* ffmpeg, which reads the uploads, has no need of it */
    char *key = text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    key += strspn(key, SPACES);
    char *end = key + strspn(key, KEY_CHARACTERS);
    if (end == key || end - key > MOST_KEY_BYTES || end + strspn(end, SPACES) != text + size)
        return cli_refuse(c->err,
                          "%.800s must hold only the key: one word of 1 to %d ASCII characters, "
                          "in UTF-8 and not UTF-16",
                          path ? path : KEY_VARIABLE, MOST_KEY_BYTES);
    *end = '\0';
    *out = key;
    return DF_OK;
}

/* Beside the library's own unfinished work. */
static df_status find_jobs(char folder[PATH_MAX], df_error *err)
{
    static const char *const places[][2] = {{"DITFUSE_STATE_DIR", ""},
                                            {"XDG_STATE_HOME", "/ditfuse"},
                                            {"HOME", "/.local/state/ditfuse"}};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const char *base = getenv(places[i][0]);
        if (base && base[0] &&
            snprintf(folder, PATH_MAX, "%s%s/jobs", base, places[i][1]) < PATH_MAX)
            return DF_OK;
    }
    return cli_refuse(err, "there is no home folder for the jobs; give --jobs DIR");
}

static void announce(const char *url)
{
    printf("listening on %s\n", url);
    fflush(stdout);
}

static df_status run(const cli_call *c)
{
    char key[2 * MOST_KEY_BYTES], jobs[PATH_MAX];
    const char *changed = c->paths[CHANGED_JOBS] ? c->paths[CHANGED_JOBS] : "refuse";
    server_settings s = {
        .models = c->paths[MODELS],
        .jobs = c->paths[JOBS] ? c->paths[JOBS] : jobs,
        .options = c->options,
        .host = c->paths[HOST] ? c->paths[HOST] : "127.0.0.1",
        .allowed_hosts = c->paths[ALLOW_HOST],
        .has_literal_prompts = cli_has_option(c->word_count, c->words, "literal-prompt"),
        .remakes_changed_jobs = strcmp(changed, "remake") == 0,
        .words = c->words,
        .word_count = c->word_count,
        .console = c->observer,
        .announce = announce,
        .is_stopping = cli_console_is_interrupted,
    };
    if (!s.remakes_changed_jobs && strcmp(changed, "refuse") != 0)
        return cli_refuse(c->err, "--changed-jobs must be refuse or remake");
    /* Ranks could not follow two pipelines at once. */
    df_status status = df_options_set(c->options, "ranks", "off", c->err);
    if (status == DF_OK)
        status = read_numbers(c, &s);
    if (status == DF_OK)
        status = read_key(c, key, &s.key);
    if (status == DF_OK && !c->paths[JOBS])
        status = find_jobs(jobs, c->err);
    return status == DF_OK ? server_run(&s, c->err) : status;
}

/* clang-format off */
const cli_command cli_serve = {
    .name = "serve",
    .summary = "Keep the models loaded, behind /v1/videos and a page",
    .task = DF_TASK_PIPELINE,
    .paths = {
        [MODELS] = CLI_MODELS,
        [PORT] = {"port", "N", "(default 8000); 0 takes any that is free", true},
        [JOBS] = {"jobs", "DIR", "where the queue and the clips are kept (default: the state folder)", true},
        [HOST] = {"host", "ADDRESS", "to listen on (default 127.0.0.1); any beyond loopback needs a key", true, true},
        [ALLOW_HOST] = {"allow-host", "NAMES", "by which clients may also reach it, parted by commas", true, true},
        [KEY_FILE] = {"api-key-file", "FILE", "holds the key that clients must send; or set " KEY_VARIABLE, true, true},
        [MAX_QUEUE] = {"max-queue", "N", "unfinished jobs (default 100)", true, true},
        [MAX_UPLOAD] = {"max-upload", "SIZE", "of a request (default 128M)", true, true},
        [MAX_DISK] = {"max-disk", "SIZE", "of all jobs and clips (default 50G)", true, true},
        [MAX_PIXELS] = {"max-pixels", "N", "of a frame that a request asks for (default: those of 1920x1088)", true, true},
        [MAX_SECONDS] = {"max-seconds", "S", "that a request may ask for (default 15)", true, true},
        [MAX_STEPS] = {"max-steps", "N", "that a request may ask for (default 100)", true, true},
        [TIMEOUT] = {"timeout", "S", "for which a connection may be silent (default 30)", true, true},
        [RETRY_FOR] = {"retry-for", "S", "for which a job waits if memory or disk has run short (default 600)", true, true},
        [CHANGED_JOBS] = {"changed-jobs", "refuse|remake", "if unfinished jobs were accepted with other models or options", true, true},
    },
    .run = run,
};
/* clang-format on */
