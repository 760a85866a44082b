#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/folder.h"
#include "base/hash.h"

#define OWN_DESCRIPTORS "/proc/self/fd/"
#define HIDDEN_PREFIX ".ditfuse-"
#define TEMPORARY_SUFFIX ".tmp"
#define LOCK_SUFFIX ".lock"
#define SET_SUFFIX ".set"
/* A sweep holds a lock for a moment, and must not pass for a run. */
#define LOCK_ATTEMPTS 10
#define LOCK_PAUSE_MICROSECONDS 10000

/* Paths here are absolute. */
static void folder_of(const char *path, char out[PATH_MAX])
{
    snprintf(out, PATH_MAX, "%.*s", (int)(strrchr(path, '/') + 1 - path), path);
}

/* Malloc'd; NULL without memory. */
static char *hidden_beside(const char *path, df_text rest)
{
    char folder[PATH_MAX], *name = NULL;
    folder_of(path, folder);
    return asprintf(&name, "%s" HIDDEN_PREFIX "%s", folder, rest.text) < 0 ? NULL : name;
}

static char *unique_beside(const char *path, const char *suffix)
{
    static atomic_uint serial;
    return hidden_beside(path,
                         df_format("%d-%u%s", getpid(), atomic_fetch_add(&serial, 1), suffix));
}

static char *temporary_beside(const char *path)
{
    return unique_beside(path, TEMPORARY_SUFFIX);
}

/* Opens the file anew, even if it has no name. */
static df_text descriptor_path(int descriptor)
{
    return df_format(OWN_DESCRIPTORS "%d", descriptor);
}

static int open_file(const char *path, int flags)
{
    return df_descriptor_guard(open(path, flags | O_CLOEXEC, 0666));
}

/* Whoever had the lock before may have removed the file. */
static bool still_names(const char *path, int descriptor)
{
    df_file_info named, opened;
    return df_file_info_read(path, &named, NULL) == DF_OK &&
           df_file_info_of(descriptor, &opened, NULL) == DF_OK &&
           df_file_id_equal(named.id, opened.id);
}

/* True also on a disk that has no locks, where nothing is swept either. */
static bool hold(int descriptor)
{
    return flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

/* `descriptor` is the folder's. */
static void remove_set(const char *folder, int descriptor)
{
    df_listing listing = {0};
    (void)df_folder_list(folder, &listing, NULL);
    for (int i = 0; i < listing.count; i++)
        unlinkat(descriptor, listing.entries[i].name, 0);
    df_listing_free(&listing);
    df_folder_remove(folder);
}

static void sweep_beside(const char *path)
{
    char folder[PATH_MAX], left[2 * PATH_MAX];
    df_listing listing = {0};
    folder_of(path, folder);
    (void)df_folder_list(folder, &listing, NULL);
    for (const df_folder_entry *e = listing.entries; e && e < listing.entries + listing.count;
         e++) {
        const bool is_set = df_ends_with(e->name, SET_SUFFIX);
        if (!df_starts_with(e->name, HIDDEN_PREFIX) ||
            !(is_set || df_ends_with(e->name, TEMPORARY_SUFFIX) ||
              df_ends_with(e->name, LOCK_SUFFIX)))
            continue;
        snprintf(left, sizeof left, "%s%s", folder, e->name);
        const int descriptor =
            open_file(left, (is_set ? O_RDONLY | O_DIRECTORY : O_RDWR) | O_NOFOLLOW | O_NONBLOCK);
        if (descriptor < 0)
            continue;
        const bool is_left =
            flock(descriptor, LOCK_EX | LOCK_NB) == 0 && still_names(left, descriptor);
        if (is_left && is_set)
            remove_set(left, descriptor);
        else if (is_left)
            unlink(left);
        close(descriptor);
    }
    df_listing_free(&listing);
}

static int open_named(df_output *output)
{
    sweep_beside(output->path);
    for (;;) {
        char *name = temporary_beside(output->path);
        const int descriptor = name ? open_file(name, O_RDWR | O_CREAT | O_EXCL) : -1;
        if (descriptor >= 0 && hold(descriptor) && still_names(name, descriptor)) {
            output->temporary = name;
            return descriptor;
        }
        free(name);
        if (descriptor >= 0)
            close(descriptor);
        else if (errno != EEXIST)
            return -1;
    }
}

/* Creates a file beside `output->path`, with the mode that one has if it exists. */
static int open_pending(df_output *output)
{
    char folder[PATH_MAX];
    struct stat info;
    const bool exists = stat(output->path, &info) == 0;
    if (exists && access(output->path, W_OK) != 0)
        return -1;
    folder_of(output->path, folder);
    int descriptor = df_path_exists(OWN_DESCRIPTORS) ? open_file(folder, O_RDWR | O_TMPFILE) : -1;
    if (descriptor >= 0)
        (void)hold(descriptor);
    else
        descriptor = open_named(output);
    if (descriptor >= 0 && exists)
        fchmod(descriptor, info.st_mode & 0777);
    return descriptor;
}

/* Takes over `descriptor`, which may be -1. */
static FILE *stream_of(int descriptor)
{
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (descriptor >= 0 && !stream)
        close(descriptor);
    return stream;
}

static df_status cannot_write(const char *path, df_error *err)
{
    return df_bad_input(err, "cannot write %s: %s", path, strerror(errno));
}

df_status df_output_open(const char *path, df_output *out, df_error *err)
{
    if (df_path_is_folder(path))
        return df_bad_input(err, "cannot write %s: it is a folder; name a file", path);
    const bool in_place = df_path_is_stream(path);
    df_output output = {.path = in_place ? strdup(path) : df_path_destination(path),
                        .pending = !in_place};
    if (output.path)
        output.file = stream_of(in_place ? open_file(path, O_WRONLY) : open_pending(&output));
    if (!output.file) {
        const df_status status = cannot_write(path, err);
        df_output_close(&output);
        return status;
    }
    *out = output;
    return DF_OK;
}

df_status df_output_check(const char *path, df_error *err)
{
    if (df_path_is_stream(path)) /* opening and closing a pipe would end its reader */
        return access(path, W_OK) == 0 ? DF_OK : cannot_write(path, err);
    df_output output = {0};
    DF_TRY(df_output_open(path, &output, err));
    sweep_beside(output.path);
    df_output_close(&output);
    return DF_OK;
}

df_status df_output_open_in_memory(df_output *out, df_error *err)
{
    const int descriptor = df_descriptor_guard(memfd_create("ditfuse", MFD_CLOEXEC));
    if (descriptor < 0)
        return df_failed(err, "cannot make a file in memory: %s", strerror(errno));
    *out = (df_output){stream_of(descriptor), strdup(descriptor_path(descriptor).text)};
    if (out->file && out->path)
        return DF_OK;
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

/* A link cannot replace a file, so a nameless one takes a hidden name on its way. */
static bool give_name(df_output *output)
{
    while (!output->temporary) {
        char *name = temporary_beside(output->path);
        if (name && linkat(AT_FDCWD, descriptor_path(fileno(output->file)).text, AT_FDCWD, name,
                           AT_SYMLINK_FOLLOW) == 0) {
            output->temporary = name;
            break;
        }
        free(name);
        if (errno != EEXIST)
            return false;
    }
    return true;
}

/* Or a power cut could keep the removal of a run's state, and lose the name of its clip. */
static void sync_folder_of(const char *path)
{
    char folder[PATH_MAX];
    folder_of(path, folder);
    const int descriptor = open_file(folder, O_RDONLY | O_DIRECTORY);
    if (descriptor < 0)
        return;
    (void)fsync(descriptor);
    close(descriptor);
}

df_status df_output_commit(df_output *output, df_error *err)
{
    if (fflush(output->file) != 0 ||
        (output->pending && (fsync(fileno(output->file)) != 0 || !give_name(output) ||
                             rename(output->temporary, output->path) != 0)))
        return df_failed(err, "writing %s: %s", output->path, strerror(errno));
    if (output->pending)
        sync_folder_of(output->path);
    free(output->temporary);
    output->temporary = NULL;
    output->pending = false;
    return DF_OK;
}

void df_output_close(df_output *output)
{
    if (output->temporary)
        unlink(output->temporary);
    if (output->file)
        fclose(output->file);
    free(output->temporary);
    free(output->path);
    *output = (df_output){0};
}

/* Another run's sweep may take the new folder before it is held. */
static bool make_set(const char *beside, df_output_set *out)
{
    for (;;) {
        char *folder = unique_beside(beside, SET_SUFFIX);
        const bool made = folder && mkdir(folder, 0700) == 0;
        const int descriptor = made ? open_file(folder, O_RDONLY | O_DIRECTORY) : -1;
        if (descriptor >= 0 && hold(descriptor) && still_names(folder, descriptor)) {
            *out = (df_output_set){folder, descriptor};
            return true;
        }
        free(folder);
        if (descriptor >= 0)
            close(descriptor);
        else if (errno != (made ? ENOENT : EEXIST))
            return false;
    }
}

df_status df_output_set_open(const char *beside, df_output_set *out, df_error *err)
{
    char *path = df_path_destination(beside);
    const df_status status = path && make_set(path, out) ? DF_OK : cannot_write(beside, err);
    free(path);
    return status;
}

df_status df_output_set_add(const df_output_set *set, const char *name, df_output *out,
                            df_error *err)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", set->folder, name);
    return df_output_open(path, out, err) == DF_OK ? DF_OK : DF_FAILED;
}

df_status df_output_set_commit(const df_output_set *set, df_error *err)
{
    char folder[PATH_MAX], to[2 * PATH_MAX];
    df_listing listing = {0};
    folder_of(set->folder, folder);
    df_status status = df_folder_list(set->folder, &listing, err);
    for (int i = 0; i < listing.count && status == DF_OK; i++) {
        snprintf(to, sizeof to, "%s%s", folder, listing.entries[i].name);
        if (renameat(set->descriptor, listing.entries[i].name, AT_FDCWD, to) != 0)
            status = df_failed(err, "writing %s: %s", to, strerror(errno));
    }
    df_listing_free(&listing);
    sync_folder_of(set->folder);
    return status;
}

void df_output_set_close(df_output_set *set)
{
    if (!set->folder)
        return;
    remove_set(set->folder, set->descriptor);
    close(set->descriptor);
    free(set->folder);
    *set = (df_output_set){0};
}

df_status df_output_check_replaceable(const char *path, df_error *err)
{
    if (df_path_is_special(path))
        return df_bad_input(err, "cannot write %s: it exists, and is no plain file", path);
    return access(path, W_OK) == 0 || errno == ENOENT ? DF_OK : cannot_write(path, err);
}

static char *lock_path_of(const char *output)
{
    char *path = df_path_destination(output);
    if (!path)
        return NULL;
    const df_digest name = df_digest_add_text((df_digest){{0}}, strrchr(path, '/'));
    char *lock = hidden_beside(path, df_format("%.16s" LOCK_SUFFIX, df_digest_text(&name).text));
    free(path);
    return lock;
}

static df_status lock_file(const char *output, const char *path, int *out, df_error *err)
{
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        int descriptor = open_file(path, O_RDWR | O_CREAT | O_NOFOLLOW);
        if (descriptor < 0 && errno == EACCES) /* another user's, in a shared folder */
            descriptor = open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
        if (descriptor < 0)
            return cannot_write(output, err);
        if (hold(descriptor) && still_names(path, descriptor)) {
            *out = descriptor;
            return DF_OK;
        }
        close(descriptor);
        usleep(LOCK_PAUSE_MICROSECONDS);
    }
    return df_bad_input(err, "another run is making %s; wait for it, or name another output",
                        output);
}

df_status df_output_lock_take(const char *output, df_output_lock *out, df_error *err)
{
    *out = (df_output_lock){0};
    if (df_path_is_stream(output))
        return DF_OK;
    char *path = lock_path_of(output);
    const df_status status =
        path ? lock_file(output, path, &out->descriptor, err) : cannot_write(output, err);
    if (status == DF_OK)
        out->path = path;
    else
        free(path);
    return status;
}

void df_output_lock_release(df_output_lock *lock)
{
    if (!lock->path)
        return;
    unlink(lock->path);
    (void)flock(lock->descriptor, LOCK_UN); /* a forked child of the host may share it */
    close(lock->descriptor);
    free(lock->path);
    *lock = (df_output_lock){0};
}
