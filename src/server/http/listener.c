#include "server/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/http/access.h"
#include "server/http/routes.h"

#define MOST_CONNECTIONS 256u
#define CONNECTION_BYTES ((size_t)128 << 10) /* for the headers, and a piece of the body */

#define CLOSING_SECONDS 2

/* Answers that are being made or sent. */
static atomic_int answering;

typedef struct exchange {
    server_request request;
    bool is_answered;
} exchange;

static bool check_headers(server_request *r)
{
    const server_settings *settings = r->jobs->settings;
    struct MHD_Connection *c = r->connection;
    server_refusal *refusal = &r->upload.refusal;
    return server_check_site(settings, server_header(c, "Host"), server_header(c, "Origin"),
                             refusal) &&
           (r->route->is_open ||
            server_check_key(settings, server_header(c, "Authorization"), refusal)) &&
           server_upload_open(&r->upload, c, &settings->limits, r->route->takes_body);
}

static enum MHD_Result answer(exchange *e, bool is_accepted)
{
    server_request *r = &e->request;
    e->is_answered = true;
    answering++;
    const server_answer reply =
        is_accepted ? r->route->answer(r) : server_answer_refusal(&r->upload.refusal);
    server_upload_close(&r->upload);
    return server_answer_send(r->connection, reply);
}

/* Called for the headers, for each piece of the body, and at the end. Only the first and the last
 * call can answer, and an answer at the first ends the connection. */
static enum MHD_Result on_request(void *jobs, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *bytes,
                                  size_t *size, void **state)
{
    (void)version;
    exchange *e = *state;
    if (!e) {
        e = *state = calloc(1, sizeof *e);
        if (!e)
            return MHD_NO;
        e->request.jobs = jobs;
        e->request.connection = connection;
        server_find_route(&e->request, method, path);
        return check_headers(&e->request) ? MHD_YES : answer(e, false);
    }
    if (*size == 0)
        return answer(e, server_upload_finish(&e->request.upload));
    const bool goes_on = server_upload_add(&e->request.upload, bytes, *size);
    *size = 0;
    return goes_on ? MHD_YES : MHD_NO;
}

static void on_end(void *user, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode cause)
{
    (void)user;
    exchange *e = *state;
    if (!e)
        return;
    server_upload *upload = &e->request.upload;
    if (!e->is_answered && cause != MHD_REQUEST_TERMINATED_DAEMON_SHUTDOWN &&
        !e->request.jobs->is_closing) {
        server_upload_break_off(upload, cause == MHD_REQUEST_TERMINATED_TIMEOUT_REACHED);
        server_send_last_words(connection, &upload->refusal);
    }
    server_upload_close(upload);
    answering -= e->is_answered;
    free(e);
    *state = NULL;
}

static bool is_loopback(const struct addrinfo *address)
{
    if (address->ai_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address->ai_addr)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address->ai_addr)->sin_addr.s_addr) >> 24 ==
           IN_LOOPBACKNET;
}

static df_status take_address(const server_settings *s, const struct addrinfo *address,
                              server_listener *l, df_error *err)
{
    struct sockaddr_storage own;
    socklen_t size = sizeof own;
    char host[64], port[8];
    if (!s->key && !is_loopback(address))
        return server_error(err, DF_BAD_INPUT,
                            "--host %.200s can be reached from other machines, so it needs a key: "
                            "give --api-key-file FILE, or set DITFUSE_API_KEY",
                            s->host);
    l->socket = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (l->socket < 0 ||
        setsockopt(l->socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(l->socket, address->ai_addr, address->ai_addrlen) != 0 ||
        listen(l->socket, SOMAXCONN) != 0 ||
        getsockname(l->socket, (struct sockaddr *)&own, &size) != 0 ||
        getnameinfo((struct sockaddr *)&own, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return server_error(err, DF_BAD_INPUT,
                            "cannot listen on %.200s, port %u: %s; choose another --host or --port",
                            s->host, s->port, strerror(errno));
    snprintf(l->url, sizeof l->url,
             address->ai_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
    return DF_OK;
}

df_status server_listener_open(const server_settings *s, server_listener *out, df_error *err)
{
    const struct addrinfo wanted = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                    .ai_socktype = SOCK_STREAM};
    struct addrinfo *address = NULL;
    char port[8];
    *out = (server_listener){.socket = -1};
    snprintf(port, sizeof port, "%u", s->port);
    if (getaddrinfo(strcmp(s->host, "localhost") == 0 ? "127.0.0.1" : s->host, port, &wanted,
                    &address) != 0)
        return server_error(err, DF_BAD_INPUT,
                            "--host %.200s is no address, such as 127.0.0.1, ::1 or 0.0.0.0; a "
                            "name goes to --allow-host",
                            s->host);
    df_status status = server_mhd_load(err);
    if (status == DF_OK)
        status = take_address(s, address, out, err);
    freeaddrinfo(address);
    return status;
}

/* A thread for each connection, as a request may wait for its plan or its clip. They take no
 * signals, which are the worker's. */
df_status server_listener_start(server_listener *l, server_jobs *jobs, df_error *err)
{
    sigset_t others, own;
    sigemptyset(&others);
    for (const int *number = (const int[]){SIGINT, SIGTERM, SIGHUP, SIGALRM, 0}; *number; number++)
        sigaddset(&others, *number);
    pthread_sigmask(SIG_BLOCK, &others, &own);
    l->daemon = mhd.start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        on_request, jobs, MHD_OPTION_LISTEN_SOCKET, l->socket, MHD_OPTION_NOTIFY_COMPLETED, on_end,
        NULL, MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
        CONNECTION_BYTES, MHD_OPTION_CONNECTION_TIMEOUT,
        (unsigned)jobs->settings->limits.timeout_seconds, MHD_OPTION_END);
    pthread_sigmask(SIG_SETMASK, &own, NULL);
    l->socket = -1; /* the daemon's to close */
    return l->daemon ? DF_OK : server_error(err, DF_FAILED, "libmicrohttpd could not start");
}

void server_listener_close(server_listener *l)
{
    /* A client whose job is stored must hear so. */
    for (const double start = server_seconds();
         answering && server_seconds() < start + CLOSING_SECONDS;)
        usleep(10000);
    if (l->daemon)
        mhd.stop_daemon(l->daemon);
    if (l->socket >= 0)
        close(l->socket);
    *l = (server_listener){.socket = -1};
}
