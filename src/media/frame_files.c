#include "media/frame_files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/folder.h"

/* The length of a `%d` or `%0Nd` that starts there, or 0. */
static int number_length(const char *at)
{
    if (df_starts_with(at, "%d"))
        return 2;
    return df_starts_with(at, "%0") && at[2] >= '1' && at[2] <= '9' && at[3] == 'd' ? 4 : 0;
}

const char *df_frame_number_in(const char *path)
{
    const char *extension = strrchr(path, '.'), *found = NULL;
    if (!extension || strcasecmp(extension, ".png") != 0)
        return NULL;
    for (const char *at = df_path_name(path); *at; at++)
        found = number_length(at) ? at : found;
    return found;
}

df_text df_frame_name(const char *pattern, int64_t number)
{
    const char *name = df_path_name(pattern), *at = df_frame_number_in(pattern);
    const int length = number_length(at);
    return df_format("%.*s%0*" PRId64 "%s", (int)(at - name), name, length == 2 ? 1 : at[2] - '0',
                     number, at + length);
}

/* 0 unless `name` is that of one of the pattern's frames. */
static int64_t number_of(const char *pattern, const char *name)
{
    const char *start = df_path_name(pattern), *at = df_frame_number_in(pattern);
    const size_t others = strlen(start) - (size_t)number_length(at);
    if (strlen(name) <= others)
        return 0;
    const int64_t number = strtoll(
        df_format("%.*s", (int)(strlen(name) - others), name + (at - start)).text, NULL, 10);
    return number > 0 && strcmp(df_frame_name(pattern, number).text, name) == 0 ? number : 0;
}

static int by_number(const void *a, const void *b)
{
    const struct df_frame_file *x = a, *y = b;
    return (x->number > y->number) - (x->number < y->number);
}

static bool take_frames(const char *pattern, const char *folder, const df_listing *listing,
                        df_frame_files *out)
{
    out->each = df_arena_new(&out->memory, struct df_frame_file, listing->count + 1);
    for (int i = 0; i < listing->count && out->each; i++) {
        const char *name = listing->entries[i].name;
        struct df_frame_file file = {.number = number_of(pattern, name)};
        if (!file.number)
            continue;
        file.path = df_arena_printf(&out->memory, "%s%s", folder, name);
        if (!file.path)
            return false;
        out->each[out->count++] = file;
    }
    if (out->each)
        qsort(out->each, (size_t)out->count, sizeof *out->each, by_number);
    return out->each != NULL;
}

df_status df_frame_files_find(const char *path, df_frame_files *out, df_error *err)
{
    *out = (df_frame_files){0};
    if (!df_frame_number_in(path)) {
        out->each = df_arena_new(&out->memory, struct df_frame_file, 1);
        if (out->each)
            out->each[out->count++].path = path;
        return out->each ? DF_OK : df_out_of_memory(err);
    }
    char folder[PATH_MAX];
    df_listing listing = {0};
    snprintf(folder, sizeof folder, "%.*s", (int)(df_path_name(path) - path), path);
    df_status status = DF_OK;
    if (!folder[0] || df_path_is_folder(folder))
        status = df_folder_list(folder[0] ? folder : ".", &listing, err);
    if (status == DF_OK && !take_frames(path, folder, &listing, out))
        status = df_out_of_memory(err);
    df_listing_free(&listing);
    return status;
}

void df_frame_files_free(df_frame_files *files)
{
    df_arena_free(&files->memory);
    *files = (df_frame_files){0};
}

df_file_kind df_output_kind(const char *path)
{
    df_frame_files files;
    df_file_kind worst = df_frame_files_find(path, &files, NULL) ? DF_FILE_OTHER : DF_FILE_NONE;
    for (int64_t i = 0; i < files.count; i++) {
        const df_file_kind kind = df_file_kind_of(files.each[i].path);
        worst = kind > worst ? kind : worst;
    }
    df_frame_files_free(&files);
    return worst;
}

df_digest df_output_stamp(const char *path)
{
    df_frame_files files;
    df_digest stamp = {{0}};
    (void)df_frame_files_find(path, &files, NULL);
    for (int64_t i = 0; i < files.count; i++) {
        df_file_info info = {0};
        (void)df_file_info_read(files.each[i].path, &info, NULL);
        stamp = df_digest_add(stamp, &info.id, sizeof info.id);
        stamp = df_digest_add(stamp, &info.size, sizeof info.size);
        stamp = df_digest_add(stamp, &info.modified, sizeof info.modified);
    }
    df_frame_files_free(&files);
    return stamp;
}

bool df_output_covers(const char *path, const char *file)
{
    if (!df_frame_number_in(path))
        return df_path_same_file(path, file);
    /* By its own name, or by that of what it links to. */
    char *real = df_path_destination(file), frame[2 * PATH_MAX];
    const char *const names[] = {df_path_name(file), df_path_name(real ? real : file)};
    bool covers = df_path_same_file(path, file);
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        snprintf(frame, sizeof frame, "%.*s%s", (int)(df_path_name(path) - path), path, names[i]);
        covers |= number_of(path, names[i]) && df_path_same_file(frame, file);
    }
    free(real);
    return covers;
}
