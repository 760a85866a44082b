#include "base/user_folder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

/* A variable, and what follows its value. */
typedef const char *const place[2];
enum { PLACES = 3 };

static const place places[][PLACES] = {
    [DF_CACHE_FOLDER] = {{"DITFUSE_CACHE_DIR", ""},
                         {"XDG_CACHE_HOME", "/ditfuse"},
                         {"HOME", "/.cache/ditfuse"}},
    [DF_STATE_FOLDER] = {{"DITFUSE_STATE_DIR", ""},
                         {"XDG_STATE_HOME", "/ditfuse"},
                         {"HOME", "/.local/state/ditfuse"}},
};

df_status df_user_folder_find(df_user_folder kind, const char *name, char folder[PATH_MAX],
                              df_error *problem)
{
    int length = 0;
    for (int i = 0; i < PLACES && length == 0; i++) {
        const char *base = getenv(places[kind][i][0]);
        if (base && base[0])
            length = snprintf(folder, PATH_MAX, "%s%s/%s/", base, places[kind][i][1], name);
    }
    if (length <= 0 || length >= PATH_MAX - 128)
        return df_failed(problem, "there is no folder for it; set %s", places[kind][0][0]);
    return DF_OK;
}

df_status df_user_folder_make(df_user_folder kind, const char *name, char folder[PATH_MAX],
                              df_error *problem)
{
    DF_TRY(df_user_folder_find(kind, name, folder, problem));
    int failure = 0;
    for (char *slash = strchr(folder + 1, '/'); slash && !df_path_is_folder(folder);
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(folder, 0700) != 0 && errno != EEXIST && !failure)
            failure = errno;
        *slash = '/';
    }
    struct stat info;
    if (stat(folder, &info) != 0)
        return df_failed(problem, "cannot make %s: %s", folder,
                         strerror(failure ? failure : errno));
    if (info.st_uid != geteuid() || info.st_mode & (S_IWGRP | S_IWOTH))
        return df_failed(problem, "%s is another user's, or others can write to it", folder);
    if (info.st_mode & (S_IRWXG | S_IRWXO))
        (void)chmod(folder, info.st_mode & S_IRWXU);
    return DF_OK;
}
