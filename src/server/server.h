/* The server behind `ditfuse serve`: /v1/videos over a durable queue, and a page. Like the command
 * line, it sees the library only through its public headers. docs/serve.md is its contract. */
#ifndef DF_SERVER_SERVER_H
#define DF_SERVER_SERVER_H

#include "ditfuse/ditfuse.h"

#define SERVER_MODEL "minimax-h3"

typedef struct server_limits {
    int64_t upload_bytes;           /* of one request's body */
    int64_t disk_bytes;             /* of all jobs */
    int64_t queue;                  /* unfinished jobs */
    int64_t pixels, seconds, steps; /* that a request may ask for */
    int64_t timeout_seconds;        /* for which a connection may be silent */
    int64_t retry_seconds;          /* for which a job waits for memory or disk */
} server_limits;

typedef struct server_settings {
    const char *models, *jobs; /* folders */
    const df_options *options; /* for df_pipeline_open */
    const char *host;          /* the address to listen on */
    uint16_t port;             /* 0 for any that is free */
    const char *allowed_hosts; /* names beside loopback's, parted by commas; may be NULL */
    const char *key;           /* NULL for none */
    server_limits limits;
    bool has_literal_prompts; /* `options` have "literal-prompt" */
    bool remakes_changed_jobs;
    /* The command line's words, in which may be paths that no answer is to show. */
    char **words;
    int word_count;
    const df_observer *console;
    void (*announce)(const char *url); /* once it answers there */
    bool (*is_stopping)(void);         /* called from any thread */
} server_settings;

/* Serves until `is_stopping`, and then gives DF_OK. The jobs run on the calling thread. */
df_status server_run(const server_settings *settings, df_error *err);

#endif
