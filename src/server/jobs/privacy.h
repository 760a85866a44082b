/* The library's messages name files. A client gets them without the server's folders. */
#ifndef DF_SERVER_JOBS_PRIVACY_H
#define DF_SERVER_JOBS_PRIVACY_H

#include "server/messages.h"

/* The aliases are a JSON object: each key is the start of a path, and its value is what is said in
 * its place. */

/* Has the folder of `path` left out, as it is written and as it really is. */
void server_hide_folder_of(json_t *aliases, const char *path);

typedef struct server_public_text {
    char text[1024];
    char alias[SERVER_NAME_BYTES]; /* the first that was used and is not empty */
} server_public_text;

/* What is left of a path after its alias, and any other absolute path, is cut to its last name.
 * Advice on the commands that would finish a clip is dropped. */
server_public_text server_make_public(const json_t *aliases, const char *message);

#endif
