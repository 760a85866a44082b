#include "base/file_info.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

df_status df_file_info_read(const char *path, df_file_info *out, df_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return df_bad_input(err, "%s", strerror(errno));
    *out = (df_file_info){.id = {info.st_dev, info.st_ino},
                          .size = info.st_size,
                          .modified = {info.st_mtim.tv_sec, info.st_mtim.tv_nsec},
                          .changed = {info.st_ctim.tv_sec, info.st_ctim.tv_nsec},
                          .is_pipe = S_ISFIFO(info.st_mode)};
    return DF_OK;
}
