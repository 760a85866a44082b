/* libmicrohttpd, which is loaded when a server starts, so that no other command needs it. */
#ifndef DF_SERVER_HTTP_MHD_H
#define DF_SERVER_HTTP_MHD_H

#include <microhttpd.h>

#include "server/messages.h"

#define SERVER_MHD_FUNCTIONS(X)                                                                    \
    X(start_daemon)                                                                                \
    X(stop_daemon)                                                                                 \
    X(get_connection_info)                                                                         \
    X(get_connection_values)                                                                       \
    X(get_reason_phrase_for)                                                                       \
    X(lookup_connection_value)                                                                     \
    X(create_response_from_buffer)                                                                 \
    X(create_response_from_fd_at_offset64)                                                         \
    X(add_response_header)                                                                         \
    X(queue_response)                                                                              \
    X(destroy_response)                                                                            \
    X(create_post_processor)                                                                       \
    X(post_process)                                                                                \
    X(destroy_post_processor)

/* `mhd.start_daemon` is MHD_start_daemon, and so on. */
extern struct server_mhd {
#define SERVER_MHD_POINTER(name) __typeof__(MHD_##name) *(name);
    SERVER_MHD_FUNCTIONS(SERVER_MHD_POINTER)
#undef SERVER_MHD_POINTER
} mhd;

df_status server_mhd_load(df_error *err);

/* NULL if the request lacks it. */
const char *server_header(struct MHD_Connection *connection, const char *name);
int server_socket_of(struct MHD_Connection *connection);

#endif
