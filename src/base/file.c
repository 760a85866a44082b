#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/text.h"

const char *df_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

df_text df_path_pop(char *path)
{
    size_t end = strlen(path);
    while (end > 0 && path[end - 1] == '/')
        path[--end] = '\0';
    char *slash = strrchr(path, '/'), *start = slash ? slash + 1 : path;
    const df_text name = df_format("%s", start);
    *start = '\0';
    return name;
}

bool df_path_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool df_path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool df_path_is_special(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && !S_ISREG(info.st_mode);
}

bool df_path_resolve(const char *path, char out[PATH_MAX])
{
    return realpath(path, out) != NULL;
}

bool df_working_folder(char out[PATH_MAX])
{
    return getcwd(out, PATH_MAX) != NULL;
}

int64_t df_disk_room(const char *path)
{
    char copy[PATH_MAX];
    struct statvfs disk;
    snprintf(copy, sizeof copy, "%s", path);
    if (statvfs(dirname(copy), &disk) != 0 || disk.f_blocks == 0)
        return -1;
    return (int64_t)((geteuid() ? disk.f_bavail : disk.f_bfree) * disk.f_frsize);
}

df_status df_path_remove(const char *path, df_error *err)
{
    return unlink(path) == 0 || errno == ENOENT ? DF_OK : df_failed(err, "%s", strerror(errno));
}

df_status df_make_folder(const char *path, df_error *err)
{
    if (df_path_is_folder(path) || mkdir(path, 0777) == 0)
        return DF_OK;
    return df_bad_input(err, "cannot make the folder %s: %s", path, strerror(errno));
}

char *df_path_destination(const char *path)
{
    char *resolved = realpath(path, NULL);
    if (resolved || errno != ENOENT || !path[0] || df_ends_with(path, "/"))
        return resolved;
    char copy[PATH_MAX], folder[PATH_MAX], target[PATH_MAX] = "";
    snprintf(copy, sizeof copy, "%s", path);
    if (!realpath(dirname(copy), folder))
        return NULL;
    const bool is_link = readlink(path, target, sizeof target - 1) > 0;
    const char *name = is_link ? target : df_path_name(path);
    if (asprintf(&resolved, "%s/%s", name[0] == '/' ? "" : folder, name) < 0)
        return NULL;
    if (!is_link)
        return resolved;
    /* A link to what is not there yet. A circle of them has failed above. */
    char *further = df_path_destination(resolved);
    const int failure = errno;
    free(resolved);
    errno = failure;
    return further;
}

bool df_path_is_stream(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && !S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode);
}

bool df_path_same_file(const char *a, const char *b)
{
    char *first = df_path_destination(a), *second = df_path_destination(b);
    const bool same = first && second && strcmp(first, second) == 0 && !df_path_is_stream(a);
    free(first);
    free(second);
    return same;
}

df_status df_input_open(const char *path, FILE **out, df_error *err)
{
    *out = fopen(path, "re");
    return *out ? DF_OK : df_bad_input(err, "%s", strerror(errno));
}

int df_descriptor_guard(int descriptor)
{
    if (descriptor < 0 || descriptor > STDERR_FILENO)
        return descriptor;
    const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), failure = errno;
    close(descriptor);
    errno = failure;
    return moved;
}
