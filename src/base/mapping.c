#include "base/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/lock.h"

/* One fault maps the pages around it too, at most those of a huge page. */
#define MAPPED_AROUND_BYTES (2 * DF_MIB)

struct df_mapped_file {
    df_mapped_file *next, *previous;
    char *data;
    int descriptor;
    df_file_info opened;
    atomic_bool faulted;
};

/* The handler takes this too. That is safe, since no thread reads a mapping while it holds it. */
DF_STATIC_LOCK(lock);
static df_mapped_file *open_files;
static struct sigaction displaced;

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    const int saved_errno = errno;
    const bool is_fault = info->si_code > 0; /* rather than sent by a process */
    bool mended = false;
    df_lock_take(&lock);
    for (df_mapped_file *f = open_files; f && is_fault && !mended; f = f->next) {
        if ((uintptr_t)info->si_addr - (uintptr_t)f->data >= (uintptr_t)f->opened.size)
            continue;
        f->faulted = true;
        mended = mmap(f->data, (size_t)f->opened.size, PROT_READ,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED;
    }
    if (!mended) {
        /* Returning repeats a fault, now for the host's handler. If that hands it back, it is
         * fatal.
         */
        sigaction(number, &displaced, NULL);
        displaced = (struct sigaction){.sa_handler = SIG_DFL};
    }
    df_lock_release(&lock);
    if (!is_fault)
        (void)raise(number);
    errno = saved_errno;
}

static bool is_guarded(void)
{
    struct sigaction current;
    return sigaction(SIGBUS, NULL, &current) == 0 && current.sa_sigaction == on_bus_error;
}

void df_mappings_guard(void)
{
    static const struct sigaction ours = {.sa_sigaction = on_bus_error,
                                          .sa_flags = SA_SIGINFO | SA_ONSTACK};
    df_lock_take(&lock);
    if (open_files && !is_guarded())
        sigaction(SIGBUS, &ours, &displaced);
    df_lock_release(&lock);
}

static void enlist(df_mapped_file *file)
{
    df_lock_take(&lock);
    file->next = open_files;
    if (open_files)
        open_files->previous = file;
    open_files = file;
    df_mappings_guard();
    df_lock_release(&lock);
}

static void delist(const df_mapped_file *file)
{
    df_lock_take(&lock);
    *(file->previous ? &file->previous->next : &open_files) = file->next;
    if (file->next)
        file->next->previous = file->previous;
    if (!open_files && is_guarded())
        sigaction(SIGBUS, &displaced, NULL);
    df_lock_release(&lock);
}

static df_status map(df_mapped_file *file, const char *path, df_error *err)
{
    DF_TRY_IN(df_file_info_of(file->descriptor, &file->opened, err), err, "%s", path);
    if (!file->opened.is_regular)
        return df_bad_input(err, "%s: is %s, not a regular file", path,
                            df_path_is_folder(path) ? "a folder" : "a pipe or device");
    if (file->opened.size > 0)
        file->data =
            mmap(NULL, (size_t)file->opened.size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    return file->data == MAP_FAILED
               ? df_failed(err, "%s: cannot map the file: %s", path, strerror(errno))
               : DF_OK;
}

df_status df_mapping_open(const char *path, df_mapping *out, df_error *err)
{
    /* Non-blocking, or a pipe with no writer would hang here. */
    const int descriptor = df_descriptor_guard(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (descriptor < 0)
        return df_bad_input(err, "%s: %s", path, strerror(errno));
    df_mapped_file *file = calloc(1, sizeof *file);
    if (file)
        file->descriptor = descriptor;
    const df_status status = file ? map(file, path, err) : df_out_of_memory(err);
    if (status != DF_OK) {
        close(descriptor);
        free(file);
        return status;
    }
    enlist(file);
    *out = (df_mapping){(const uint8_t *)file->data, file->opened.size, file};
    return DF_OK;
}

void df_mapping_close(df_mapping *mapping)
{
    df_mapped_file *file = mapping->file;
    if (file) {
        delist(file);
        if (file->data)
            munmap(file->data, (size_t)file->opened.size);
        close(file->descriptor);
    }
    free(file);
    *mapping = (df_mapping){0};
}

df_file_info df_mapping_info(const df_mapping *mapping)
{
    return mapping->file ? mapping->file->opened : (df_file_info){0};
}

df_mapping_fate df_mapping_fate_of(const df_mapping *mapping)
{
    const df_mapped_file *file = mapping->file;
    df_file_info now;
    if (!file)
        return DF_MAPPING_INTACT;
    if (df_file_info_of(file->descriptor, &now, NULL) != DF_OK)
        return DF_MAPPING_UNREADABLE;
    if (!df_file_info_same_contents(&now, &file->opened))
        return DF_MAPPING_WRITTEN;
    if (file->faulted)
        return DF_MAPPING_UNREADABLE;
    return df_file_time_equal(now.changed, file->opened.changed) ? DF_MAPPING_INTACT
                                                                 : DF_MAPPING_TOUCHED;
}

bool df_mapping_find_hole(const df_mapping *mapping, int64_t from, int64_t *begin, int64_t *end)
{
    const int descriptor = mapping->file ? mapping->file->descriptor : -1;
    *begin = lseek(descriptor, from, SEEK_HOLE);
    if (*begin < 0 || *begin >= mapping->size)
        return false;
    *end = lseek(descriptor, *begin, SEEK_DATA);
    *end = *end > *begin ? df_min(*end, mapping->size) : mapping->size;
    return true;
}

void df_mapping_release(const void *data, int64_t size)
{
    const uintptr_t lead = (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE);
    (void)madvise((char *)data - lead, (size_t)size + lead, MADV_DONTNEED);
}

void df_mapping_pass(const void *data, int64_t size)
{
    df_lock_take(&lock);
    for (const df_mapped_file *f = open_files; f; f = f->next) {
        const uintptr_t at = (uintptr_t)data - (uintptr_t)f->data;
        if (at >= (uintptr_t)f->opened.size)
            continue;
        const int64_t first = df_max((int64_t)at - MAPPED_AROUND_BYTES, 0);
        const int64_t end = df_min((int64_t)at + size + MAPPED_AROUND_BYTES, f->opened.size);
        df_mapping_release(f->data + first, end - first);
    }
    df_lock_release(&lock);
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
        {"\xff\xfe", "is UTF-16 text, as Windows PowerShell's `>` writes; save it as UTF-8, or "
                     "download it again"},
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
