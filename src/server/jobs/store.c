#include "server/jobs/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define ID_PREFIX "video_"
#define RECORD_FILE "job.json"
#define NEXT_RECORD_FILE "job.json.new"
#define LOCK_FILE ".lock"
#define LONGEST_NAMES 256 /* of a job and a file in it, the library's too */

bool server_id_draw(server_id *out)
{
    uint64_t bits[2];
    if (getrandom(bits, sizeof bits, 0) != sizeof bits)
        return false;
    snprintf(out->text, sizeof out->text, ID_PREFIX "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return true;
}

bool server_id_read(const char *text, size_t length, server_id *out)
{
    const size_t prefix = strlen(ID_PREFIX);
    if (length != sizeof out->text - 1 || strncmp(text, ID_PREFIX, prefix) != 0 ||
        strspn(text + prefix, "0123456789abcdef") < length - prefix)
        return false;
    memcpy(out->text, text, length);
    out->text[length] = '\0';
    return true;
}

server_path server_store_path(const server_store *store, const server_id *id, const char *name)
{
    server_path path;
    snprintf(path.text, sizeof path.text, "%s/%s%s%s", store->folder, id ? id->text : "",
             id && name[0] ? "/" : "", name);
    return path;
}

server_path server_store_input(const server_store *store, const server_id *id, int index)
{
    char name[32];
    snprintf(name, sizeof name, "input-%02d", index + 1);
    return server_store_path(store, id, name);
}

/* Keeps the errno of what failed before. */
static bool close_after(bool succeeded, int descriptor)
{
    const int cause = errno;
    const bool closed = descriptor >= 0 && close(descriptor) == 0;
    errno = succeeded ? errno : cause;
    return succeeded && closed;
}

/* Some file systems cannot, and need not. */
static bool sync_folder(const char *path)
{
    const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return close_after(folder >= 0 && (fsync(folder) == 0 || errno == EINVAL), folder);
}

static bool make_folders(const char *folder)
{
    server_path path;
    snprintf(path.text, sizeof path.text, "%s/", folder);
    for (char *slash = path.text; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        if (access(path.text, F_OK) != 0 && mkdir(path.text, 0700) != 0 && errno != EEXIST)
            return false;
    }
    return true;
}

static int is_foreign(const struct dirent *entry)
{
    server_id id;
    return entry->d_name[0] != '.' && !server_id_read(entry->d_name, strlen(entry->d_name), &id);
}

static bool holds_other_files(const char *folder)
{
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_foreign, NULL);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return count != 0;
}

/* A folder that also serves something else keeps its mode; each job's own is closed anyway. */
static df_status make_private(const char *folder, df_error *err)
{
    struct stat info;
    if (stat(folder, &info) != 0 || !S_ISDIR(info.st_mode))
        return server_error(err, DF_BAD_INPUT, "--jobs %.800s is not a folder", folder);
    const bool is_shared = holds_other_files(folder);
    if (info.st_uid != geteuid() || (is_shared && info.st_mode & (S_IWGRP | S_IWOTH)))
        return server_error(err, DF_BAD_INPUT,
                            "--jobs %.800s is another user's, or others can write to it; name a "
                            "new folder",
                            folder);
    if (!is_shared && chmod(folder, 0700) != 0)
        return server_error(err, DF_BAD_INPUT, "cannot close %.800s to other users: %s", folder,
                            strerror(errno));
    return DF_OK;
}

static df_status take_lock(server_store *store, df_error *err)
{
    store->lock =
        open(server_store_path(store, NULL, LOCK_FILE).text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (store->lock >= 0 && flock(store->lock, LOCK_EX | LOCK_NB) == 0)
        return DF_OK;
    if (errno == EWOULDBLOCK)
        return server_error(err, DF_BAD_INPUT,
                            "another server has the jobs in %.800s; stop it, or give this one "
                            "other --jobs",
                            store->folder);
    return server_error(err, DF_BAD_INPUT, "cannot lock %.800s: %s", store->folder,
                        strerror(errno));
}

df_status server_store_open(const char *folder, server_store *out, df_error *err)
{
    *out = (server_store){.lock = -1};
    if (make_folders(folder))
        out->folder = realpath(folder, NULL);
    if (!out->folder || strlen(out->folder) > PATH_MAX - LONGEST_NAMES)
        return server_error(err, DF_BAD_INPUT, "cannot keep jobs in %.800s: %s", folder,
                            strerror(out->folder ? ENAMETOOLONG : errno));
    const df_status status = make_private(out->folder, err);
    return status == DF_OK ? take_lock(out, err) : status;
}

void server_store_close(server_store *store)
{
    if (store->folder && store->lock >= 0)
        close(store->lock);
    free(store->folder);
    store->folder = NULL;
}

bool server_store_make_job(const server_store *store, const server_id *id)
{
    return mkdir(server_store_path(store, id, "").text, 0700) == 0 && sync_folder(store->folder);
}

bool server_store_write(const char *path, const void *bytes, size_t size)
{
    const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool is_written = file >= 0;
    for (size_t done = 0; is_written && done < size;) {
        const ssize_t added = write(file, (const char *)bytes + done, size - done);
        is_written = added >= 0 || errno == EINTR;
        done += added > 0 ? (size_t)added : 0;
    }
    return close_after(is_written && fsync(file) == 0, file);
}

bool server_store_save_record(const server_store *store, const server_id *id, const json_t *record)
{
    const server_path next = server_store_path(store, id, NEXT_RECORD_FILE);
    char *text = json_dumps(record, JSON_INDENT(2));
    errno = ENOMEM;
    const bool is_saved = text && server_store_write(next.text, text, strlen(text)) &&
                          rename(next.text, server_store_path(store, id, RECORD_FILE).text) == 0 &&
                          sync_folder(server_store_path(store, id, "").text);
    free(text);
    return is_saved;
}

bool server_store_remove_record(const server_store *store, const server_id *id)
{
    if (unlink(server_store_path(store, id, RECORD_FILE).text) != 0)
        return errno == ENOENT;
    (void)sync_folder(server_store_path(store, id, "").text);
    return true;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type, (void)place;
    (void)remove(path); /* what stays is swept at the next start */
    return 0;
}

void server_store_sweep(const server_store *store, const server_id *id)
{
    (void)nftw(server_store_path(store, id, "").text, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

bool server_store_scan(const server_store *store,
                       void (*take)(void *user, const server_id *id, json_t *record), void *user)
{
    DIR *folder = opendir(store->folder);
    if (!folder)
        return false;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        server_id id;
        if (!server_id_read(entry->d_name, strlen(entry->d_name), &id))
            continue;
        const server_path path = server_store_path(store, &id, RECORD_FILE);
        if (access(path.text, F_OK) != 0 && errno == ENOENT) {
            server_store_sweep(store, &id);
            continue;
        }
        json_t *record = json_load_file(path.text, 0, NULL);
        take(user, &id, record);
        json_decref(record);
    }
    closedir(folder);
    return true;
}

int64_t server_store_job_bytes(const server_store *store, const server_id *id)
{
    DIR *folder = opendir(server_store_path(store, id, "").text);
    int64_t bytes = 0;
    struct stat info;
    if (!folder)
        return 0;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;)
        if (fstatat(dirfd(folder), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(info.st_mode))
            bytes += info.st_size;
    closedir(folder);
    return bytes;
}

int64_t server_store_free_bytes(const server_store *store)
{
    struct statvfs disk;
    return statvfs(store->folder, &disk) == 0 && disk.f_blocks > 0
               ? (int64_t)(disk.f_bavail * disk.f_frsize)
               : INT64_MAX;
}
