#include "server/http/mhd.h"

#include <dlfcn.h>

#define LIBRARY "libmicrohttpd.so.12"

struct server_mhd mhd;

df_status server_mhd_load(df_error *err)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    bool is_whole = library;
#define BIND(name) is_whole = is_whole && (*(void **)&mhd.name = dlsym(library, "MHD_" #name));
    SERVER_MHD_FUNCTIONS(BIND)
#undef BIND
    return is_whole ? DF_OK
                    : server_error(err, DF_FAILED,
                                   "serve needs libmicrohttpd (%s); install it with `apt install "
                                   "libmicrohttpd12`",
                                   dlerror());
}

const char *server_header(struct MHD_Connection *connection, const char *name)
{
    return mhd.lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

int server_socket_of(struct MHD_Connection *connection)
{
    return mhd.get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}
