#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/text.h"

static df_status map_descriptor(int fd, const char *path, df_mapping *out, df_error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return df_bad_input(err, "%s: %s", path, strerror(errno));
    if (!S_ISREG(info.st_mode))
        return df_bad_input(err, "%s: is %s, not a regular file", path,
                            S_ISDIR(info.st_mode) ? "a folder" : "a pipe or device");
    void *data = NULL;
    if (info.st_size > 0)
        data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return df_failed(err, "%s: cannot map the file: %s", path, strerror(errno));
    *out = (df_mapping){data, info.st_size};
    return DF_OK;
}

df_status df_mapping_open(const char *path, df_mapping *out, df_error *err)
{
    /* Non-blocking, or a pipe with no writer would hang here. */
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return df_bad_input(err, "%s: %s", path, strerror(errno));
    const df_status status = map_descriptor(fd, path, out, err);
    close(fd);
    return status;
}

void df_mapping_close(df_mapping *mapping)
{
    if (mapping->data)
        munmap((void *)mapping->data, (size_t)mapping->size);
    *mapping = (df_mapping){0};
}

void df_mapping_release(const void *data, int64_t size)
{
    const uintptr_t lead = (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    (void)madvise((char *)data - lead, (size_t)size + lead, MADV_DONTNEED);
}

const char *df_mapping_recognise(const df_mapping *file)
{
    static const char web_page[] = "is a web page, not the file itself; use its download link";
    static const struct {
        const char *start, *meaning;
    } kinds[] = {
        {"version https://git-lfs", "is a Git LFS pointer, not the file itself; run `git lfs "
                                    "pull` or download it with `hf download`"},
        {"<!doctype", web_page},
        {"<html", web_page},
        {"<?xml", web_page},
        {"\xff\xfe", "is UTF-16 text, as Windows PowerShell's `>` writes; download it again"},
        {"PK\x03\x04", "is a zip archive or a PyTorch pickle; use a safetensors checkpoint"},
    };
    char start[64] = "";
    if (file->data)
        memcpy(start, file->data, (size_t)df_min(file->size, sizeof start - 1));
    const char *text = start + strspn(start, " \t\r\n\xef\xbb\xbf");
    for (size_t i = 0; i < DF_COUNT(kinds); i++)
        if (strncasecmp(text, kinds[i].start, strlen(kinds[i].start)) == 0)
            return kinds[i].meaning;
    return NULL;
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

df_status df_path_rename(const char *from, const char *to, df_error *err)
{
    return rename(from, to) == 0 ? DF_OK : df_bad_input(err, "%s", strerror(errno));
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

/* The malloc'd absolute path of a file that may not exist yet, with links followed, so that a
 * rename replaces a link's target and not the link. NULL, with errno set, if it has no folder. */
static char *resolve(const char *path)
{
    char *resolved = realpath(path, NULL);
    if (resolved || errno != ENOENT || !path[0] || df_ends_with(path, "/"))
        return resolved;
    char copy[PATH_MAX], folder[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    if (!realpath(dirname(copy), folder))
        return NULL;
    const char *slash = strrchr(path, '/');
    return asprintf(&resolved, "%s/%s", folder, slash ? slash + 1 : path) < 0 ? NULL : resolved;
}

static bool is_written_in_place(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && !S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode);
}

bool df_path_same_file(const char *a, const char *b)
{
    char *first = resolve(a), *second = resolve(b);
    const bool same = first && second && strcmp(first, second) == 0 && !is_written_in_place(a);
    free(first);
    free(second);
    return same;
}

df_status df_input_open(const char *path, FILE **out, df_error *err)
{
    *out = fopen(path, "re");
    return *out ? DF_OK : df_bad_input(err, "%s", strerror(errno));
}

/* Opens the file anew, even if it has no name. */
static df_text descriptor_path(int fd)
{
    return df_format("/proc/self/fd/%d", fd);
}

/* Creates a file beside `output->path`, with the mode that one has if it exists. */
static FILE *open_temporary(df_output *output)
{
    static atomic_uint serial;
    struct stat info;
    const bool exists = stat(output->path, &info) == 0;
    if (exists && access(output->path, W_OK) != 0)
        return NULL;
    const int folder = (int)(strrchr(output->path, '/') - output->path);
    FILE *file = NULL;
    do {
        char *name = NULL;
        if (asprintf(&name, "%.*s/.ditfuse-%d-%u.tmp", folder, output->path, getpid(),
                     atomic_fetch_add(&serial, 1)) < 0)
            return NULL;
        file = fopen(name, "wxe");
        if (file)
            output->temporary = name;
        else
            free(name);
    } while (!file && errno == EEXIST);
    if (file && exists)
        fchmod(fileno(file), info.st_mode & 0777);
    return file;
}

df_status df_output_open(const char *path, df_output *out, df_error *err)
{
    if (df_path_is_folder(path))
        return df_bad_input(err, "cannot write %s: it is a folder; name a file", path);
    const bool in_place = is_written_in_place(path);
    df_output output = {.path = in_place ? strdup(path) : resolve(path)};
    if (output.path)
        output.file = in_place ? fopen(path, "we") : open_temporary(&output);
    if (!output.file) {
        const df_status status = df_bad_input(err, "cannot write %s: %s", path, strerror(errno));
        df_output_close(&output);
        return status;
    }
    *out = output;
    return DF_OK;
}

df_status df_output_check(const char *path, df_error *err)
{
    if (is_written_in_place(path)) /* opening and closing a pipe would end its reader */
        return access(path, W_OK) == 0
                   ? DF_OK
                   : df_bad_input(err, "cannot write %s: %s", path, strerror(errno));
    df_output output = {0};
    const df_status status = df_output_open(path, &output, err);
    df_output_close(&output);
    return status;
}

df_status df_output_open_in_memory(df_output *out, df_error *err)
{
    const int fd = memfd_create("ditfuse", MFD_CLOEXEC);
    if (fd < 0)
        return df_failed(err, "cannot make a file in memory: %s", strerror(errno));
    *out = (df_output){.file = fdopen(fd, "w"), .path = strdup(descriptor_path(fd).text)};
    if (out->file && out->path)
        return DF_OK;
    if (!out->file)
        close(fd);
    df_output_close(out);
    return df_out_of_memory(err);
}

df_status df_output_write(df_output *output, const void *data, int64_t size, df_error *err)
{
    if (size > 0 && fwrite(data, (size_t)size, 1, output->file) != 1)
        return df_failed(err, "writing %s: %s", output->path, strerror(errno));
    return DF_OK;
}

df_status df_output_map(const df_output *output, df_mapping *out, df_error *err)
{
    return df_mapping_open(descriptor_path(fileno(output->file)).text, out, err);
}

df_status df_output_commit(df_output *output, df_error *err)
{
    if (fflush(output->file) != 0 ||
        (output->temporary &&
         (fsync(fileno(output->file)) != 0 || rename(output->temporary, output->path) != 0)))
        return df_failed(err, "writing %s: %s", output->path, strerror(errno));
    free(output->temporary);
    output->temporary = NULL;
    return DF_OK;
}

void df_output_close(df_output *output)
{
    if (output->file)
        fclose(output->file);
    if (output->temporary)
        unlink(output->temporary);
    free(output->temporary);
    free(output->path);
    *output = (df_output){0};
}
