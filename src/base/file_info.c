#include "base/file_info.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static df_status take(int result, const struct stat *info, df_file_info *out, df_error *err)
{
    if (result != 0)
        return df_bad_input(err, "%s", strerror(errno));
    *out = (df_file_info){.id = {info->st_dev, info->st_ino},
                          .size = info->st_size,
                          .modified = {info->st_mtim.tv_sec, info->st_mtim.tv_nsec},
                          .changed = {info->st_ctim.tv_sec, info->st_ctim.tv_nsec},
                          .is_regular = S_ISREG(info->st_mode),
                          .is_pipe = S_ISFIFO(info->st_mode)};
    return DF_OK;
}

df_status df_file_info_read(const char *path, df_file_info *out, df_error *err)
{
    struct stat info;
    return take(stat(path, &info), &info, out, err);
}

df_status df_file_info_of(int descriptor, df_file_info *out, df_error *err)
{
    struct stat info;
    return take(fstat(descriptor, &info), &info, out, err);
}
