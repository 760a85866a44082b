#include "base/cache.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file_info.h"
#include "base/folder.h"
#include "base/user_folder.h"

#define MAX_KEY_PARTS 8

typedef struct kind_rules {
    const char *folder, *suffix;
    int digits; /* of the key, in the file's name */
    bool sealed;
    int64_t limit; /* on the bytes of all its files; 0 for none */
} kind_rules;

/* JSON has no seal, which other readers would trip over. */
static const kind_rules kinds[] = {
    [DF_CACHE_C_KERNEL] = {"kernels", ".so", 64, .sealed = true},
    [DF_CACHE_CUDA_KERNEL] = {"kernels", ".nvrtc", 64, .sealed = true},
    [DF_CACHE_VERDICTS] = {"kernels", ".verdicts", 64},
    [DF_CACHE_ENCODING] = {"encodings", ".f32", 64, .sealed = true, .limit = 2 * DF_GIB},
    [DF_CACHE_TUNED_PLANS] = {"tuning", ".json", 16},
    [DF_CACHE_CONTENTS] = {"digests", ".sha256", 64, .sealed = true, .limit = 256 * DF_KIB},
};

int64_t df_cache_limit(df_cache_kind kind)
{
    return kinds[kind].limit;
}

df_status df_cache_folder(df_cache_kind kind, char folder[PATH_MAX], df_error *err)
{
    return df_user_folder_make(DF_CACHE_FOLDER, kinds[kind].folder, folder, err);
}

df_status df_cache_path(df_cache_entry entry, char path[PATH_MAX], df_error *err)
{
    const kind_rules *rules = &kinds[entry.kind];
    DF_TRY(df_cache_folder(entry.kind, path, err));
    const size_t length = strlen(path);
    snprintf(path + length, PATH_MAX - length, "%s%s%.*s%s", entry.label ? entry.label : "",
             entry.label ? "-" : "", rules->digits, df_digest_text(&entry.key).text, rules->suffix);
    return DF_OK;
}

static int64_t seal_bytes(df_cache_kind kind)
{
    return kinds[kind].sealed ? (int64_t)sizeof(df_digest) : 0;
}

static bool matches_seal(df_digest key, df_bytes contents)
{
    const df_digest seal = df_digest_add(key, contents.data, contents.size);
    return memcmp((const char *)contents.data + contents.size, &seal, sizeof seal) == 0;
}

/* `contents` lies in `file`, which is to be closed after a failure too. Mapped, because an encoding
 * can be large, and no memory plan has room for a second copy. */
static df_status open_entry(df_cache_entry entry, df_mapping *file, df_bytes *contents,
                            df_error *err)
{
    char path[PATH_MAX];
    DF_TRY(df_cache_path(entry, path, err));
    DF_TRY(df_mapping_open(path, file, err));
    *contents =
        (df_bytes){file->data ? (const void *)file->data : "", file->size - seal_bytes(entry.kind)};
    if (kinds[entry.kind].sealed && (contents->size < 0 || !matches_seal(entry.key, *contents)))
        return df_failed(err, "%s does not match its checksum", path);
    return DF_OK;
}

/* False if what was copied from the entry cannot be trusted. */
static bool close_entry(df_cache_entry entry, df_mapping *file, bool was_used)
{
    char path[PATH_MAX];
    const bool sound = was_used && !df_mapping_is_spoiled(file);
    /* Disks seldom keep the time of the last read, so that of the last write stands for it. */
    if (sound && kinds[entry.kind].limit && df_cache_path(entry, path, NULL) == DF_OK)
        (void)utimensat(AT_FDCWD, path, NULL, 0);
    df_mapping_close(file);
    return sound;
}

bool df_cache_read(df_cache_entry entry, void *out, int64_t size)
{
    df_mapping file = {0};
    df_bytes contents;
    const bool found = open_entry(entry, &file, &contents, NULL) == DF_OK && contents.size == size;
    if (found)
        memcpy(out, contents.data, (size_t)size);
    return close_entry(entry, &file, found);
}

static bool read_any_size(df_cache_entry entry, df_buffer *out)
{
    df_mapping file = {0};
    df_bytes contents;
    char *copy = open_entry(entry, &file, &contents, NULL) == DF_OK
                     ? calloc((size_t)contents.size + 1, 1)
                     : NULL;
    if (copy)
        *out =
            (df_buffer){memcpy(copy, contents.data, (size_t)contents.size), (size_t)contents.size};
    const bool found = close_entry(entry, &file, copy != NULL);
    if (copy && !found)
        df_buffer_free(out);
    return found;
}

df_status df_cache_read_json(df_cache_entry entry, json_t **out, df_error *err)
{
    df_mapping file = {0};
    df_bytes contents;
    df_status status = open_entry(entry, &file, &contents, err);
    if (status == DF_OK)
        status = df_json_parse(contents.data, contents.size, out, err);
    df_mapping_close(&file);
    return status;
}

typedef struct stored_file {
    const char *path;
    df_file_info info;
} stored_file;

static int oldest_first(const void *a, const void *b)
{
    const df_file_time x = ((const stored_file *)a)->info.modified,
                       y = ((const stored_file *)b)->info.modified;
    const int64_t apart =
        x.seconds != y.seconds ? x.seconds - y.seconds : x.nanoseconds - y.nanoseconds;
    return (apart > 0) - (apart < 0);
}

/* Removes entries until the rest take at most `room` bytes. Trouble here must not stop a write. */
static void evict(df_cache_kind kind, int64_t room)
{
    char folder[PATH_MAX];
    df_listing listing;
    if (df_cache_folder(kind, folder, NULL) != DF_OK ||
        df_folder_list(folder, &listing, NULL) != DF_OK)
        return;
    df_arena arena = {0};
    stored_file *files = df_arena_new(&arena, stored_file, listing.count);
    size_t count = 0;
    for (int i = 0; files && i < listing.count; i++) {
        stored_file file = {df_arena_printf(&arena, "%s%s", folder, listing.entries[i].name)};
        if (file.path && df_ends_with(file.path, kinds[kind].suffix) &&
            df_file_info_read(file.path, &file.info, NULL) == DF_OK) {
            room -= file.info.size;
            files[count++] = file;
        }
    }
    if (count > 0)
        qsort(files, count, sizeof *files, oldest_first);
    for (size_t i = 0; i < count && room < 0; i++)
        if (df_path_remove(files[i].path, NULL) == DF_OK)
            room += files[i].info.size;
    df_arena_free(&arena);
    df_listing_free(&listing);
}

static df_status fill(df_output *file, df_cache_entry entry, df_bytes contents, df_error *err)
{
    /* Whatever the umask: others must neither change a kernel nor read an encoded prompt. */
    if (file->pending && fchmod(fileno(file->file), 0600) != 0)
        return df_failed(err, "cannot close %s to other users", file->path);
    DF_TRY(df_output_write(file, contents.data, contents.size, err));
    if (kinds[entry.kind].sealed) {
        const df_digest seal = df_digest_add(entry.key, contents.data, contents.size);
        DF_TRY(df_output_write(file, &seal, sizeof seal, err));
    }
    return df_output_commit(file, err);
}

df_status df_cache_write(df_cache_entry entry, const void *data, int64_t size, df_error *err)
{
    char path[PATH_MAX];
    df_output file = {0};
    DF_TRY(df_cache_path(entry, path, err));
    if (kinds[entry.kind].limit)
        evict(entry.kind, kinds[entry.kind].limit - size - seal_bytes(entry.kind));
    DF_TRY(df_output_open(path, &file, err));
    const df_status status = fill(&file, entry, (df_bytes){data, size}, err);
    df_output_close(&file);
    return status;
}

df_status df_cache_write_json(df_cache_entry entry, const json_t *json, df_error *err)
{
    char *text = json_dumps(json, JSON_INDENT(2));
    if (!text)
        return df_out_of_memory(err);
    const df_status status = df_cache_write(entry, text, (int64_t)strlen(text), err);
    free(text);
    return status;
}

df_status df_cache_remove(df_cache_entry entry, df_error *err)
{
    char path[PATH_MAX];
    DF_TRY(df_cache_path(entry, path, err));
    DF_TRY_IN(df_path_remove(path, err), err, "cannot remove %s", path);
    return DF_OK;
}

/* On the folder, as a write replaces an entry's file. */
df_cache_lock df_cache_lock_take(df_cache_kind kind)
{
    char folder[PATH_MAX];
    const int descriptor = df_cache_folder(kind, folder, NULL) == DF_OK
                               ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
                               : -1;
    if (descriptor >= 0)
        (void)flock(descriptor, LOCK_EX);
    return (df_cache_lock){descriptor >= 0, descriptor};
}

void df_cache_lock_release(df_cache_lock *lock)
{
    if (lock->held)
        close(lock->descriptor);
    *lock = (df_cache_lock){0};
}

static df_digest key_of(const char *const *strings)
{
    df_bytes parts[MAX_KEY_PARTS];
    int count = 0;
    for (; strings[count]; count++) {
        assert(count < MAX_KEY_PARTS);
        parts[count] = (df_bytes){strings[count], (int64_t)strlen(strings[count])};
    }
    return df_sha256(parts, count);
}

df_status df_cache_get(const df_cache_recipe *recipe, df_cached *out, df_error *err)
{
    const df_cache_entry entry = {recipe->kind, key_of(recipe->key)};
    *out = (df_cached){0};
    if (read_any_size(entry, &out->binary))
        return DF_OK;
    out->built = true;
    const df_status status = recipe->build(recipe->context, &out->binary, err);
    if (status == DF_OK)
        (void)df_cache_write(entry, out->binary.data, (int64_t)out->binary.size, &out->problem);
    else
        df_buffer_free(&out->binary);
    return status;
}
