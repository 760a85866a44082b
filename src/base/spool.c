#include "base/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/host.h"
#include "base/user_folder.h"

static df_status cannot_write(const df_output *file, int number, df_error *err)
{
    return df_failed(err, "writing %s: %s", file->path, strerror(number));
}

/* The name only says where the file is. */
static df_status open_in(const char *folder, size_t length, df_output *out, df_error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/ditfuse-scratch", (int)length, folder);
    return df_path_is_special(path) ? df_bad_input(err, "cannot write %s", path)
                                    : df_output_open(path, out, err);
}

df_status df_spool_open(const char *near, df_output *out, df_error *err)
{
    char folder[PATH_MAX];
    char *beside = near && !df_path_is_special(near) ? df_path_destination(near) : NULL;
    const bool opened =
        beside && !df_starts_with(beside, "/dev/") &&
        open_in(beside, (size_t)(strrchr(beside, '/') - beside), out, NULL) == DF_OK;
    free(beside);
    if (opened || (df_user_folder_make(DF_STATE_FOLDER, "states", folder, NULL) == DF_OK &&
                   open_in(folder, strlen(folder), out, NULL) == DF_OK))
        return DF_OK;
    const char *temporary = df_host_variable("TMPDIR");
    temporary = temporary && temporary[0] ? temporary : "/var/tmp";
    DF_TRY_IN(open_in(temporary, strlen(temporary), out, err), err,
              "a long clip needs room on a disk, which DITFUSE_STATE_DIR can name");
    return DF_OK;
}

df_status df_spool_reopen(const char *path, df_output *out, df_error *err)
{
    const int descriptor = df_descriptor_guard(open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK));
    if (descriptor < 0)
        return df_bad_input(err, "%s: %s", path, strerror(errno));
    *out = (df_output){fdopen(descriptor, "r+"), strdup(path)};
    if (out->file && out->path)
        return DF_OK;
    if (!out->file)
        close(descriptor);
    df_output_close(out);
    return df_out_of_memory(err);
}

df_status df_spool_flush(df_output *file, df_error *err)
{
    return fflush(file->file) == 0 ? DF_OK : cannot_write(file, errno, err);
}

df_status df_spool_reserve(df_output *file, int64_t bytes, df_error *err)
{
    DF_TRY(df_spool_flush(file, err));
    int problem;
    do
        problem = posix_fallocate(fileno(file->file), 0, bytes);
    while (problem == EINTR);
    if (problem == EOPNOTSUPP || problem == EINVAL)
        problem = ftruncate(fileno(file->file), bytes) == 0 ? 0 : errno;
    return problem ? cannot_write(file, problem, err) : DF_OK;
}

df_status df_spool_write(const df_output *file, int64_t at, const void *data, int64_t size,
                         df_error *err)
{
    for (int64_t done = 0; done < size;) {
        const ssize_t written =
            pwrite(fileno(file->file), (const char *)data + done, (size_t)(size - done), at + done);
        if (written < 0 && errno != EINTR)
            return cannot_write(file, errno, err);
        done += df_max(written, 0);
    }
    return DF_OK;
}

df_status df_spool_sync(const df_output *file, df_error *err)
{
    return fdatasync(fileno(file->file)) == 0 ? DF_OK : cannot_write(file, errno, err);
}
