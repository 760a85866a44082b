#include "formats/checkpoint.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/folder.h"

#define INDEX_SUFFIX ".safetensors.index.json"
#define SPLIT_SUFFIX "-%05" PRId64 "-of-%05" PRId64 ".gguf"
#define MAX_SPLIT_PARTS 256

static int by_name(const void *a, const void *b)
{
    return strcmp(((const df_stored *)a)->name, ((const df_stored *)b)->name);
}

bool df_is_later_part(const char *name)
{
    return df_ends_with(name, ".gguf") && strstr(name, "-of-0") && !strstr(name, "-00001-of-0");
}

/* Lists the entries that end in `suffix`, and returns their number. */
static int names_with(const df_listing *folder, const char *suffix, df_text *names)
{
    int count = 0;
    *names = (df_text){""};
    for (int i = 0; i < folder->count; i++) {
        const char *name = folder->entries[i].name;
        if (name[0] != '.' && df_ends_with(name, suffix) && strcmp(name, DF_HEADS_FILE) != 0 &&
            !df_is_later_part(name)) {
            df_text_list_add(names, name);
            count++;
        }
    }
    return count;
}

static df_status choose_in_folder(df_checkpoint *c, const char **chosen, df_error *err)
{
    df_listing folder;
    df_text names;
    DF_TRY_IN(df_folder_list(c->path, &folder, err), err, "%s", c->path);
    int count = names_with(&folder, INDEX_SUFFIX, &names);
    if (count == 0)
        count = names_with(&folder, ".safetensors", &names);
    if (count == 0)
        count = names_with(&folder, ".gguf", &names);
    df_listing_free(&folder);
    if (count == 0)
        return df_bad_input(err,
                            "%s: the folder holds no .safetensors file or index; name the folder "
                            "that has the weights, such as FL2VA/transformer",
                            c->path);
    if (count > 1 && strstr(names.text, "-of-"))
        return df_bad_input(
            err, "%s: the folder holds shards but no *" INDEX_SUFFIX "; download the index too",
            c->path);
    if (count > 1)
        return df_bad_input(err, "%s: the folder holds several checkpoints; name one of %s",
                            c->path, names.text);
    c->folder = c->path;
    *chosen = df_arena_printf(&c->arena, "%s/%s", c->path, names.text);
    return *chosen ? DF_OK : df_out_of_memory(err);
}

static df_status open_shard(df_checkpoint *c, const char *name, bool needed, df_error *err)
{
    if (strchr(name, '/'))
        return df_bad_input(err, "%s: the shard %s lies outside the index's folder", c->index_path,
                            name);
    const char *path = df_arena_printf(&c->arena, "%s/%s", c->folder, name);
    if (!path)
        return df_out_of_memory(err);
    if (!df_path_exists(path) && !needed)
        return DF_OK;
    if (!df_path_exists(path))
        return df_bad_input(err, "%s: this shard is missing; %s lists it, so download it too", path,
                            c->index_path);
    return df_tensor_file_open(path, &c->arena, &c->files[c->file_count++], err);
}

static df_status merge_files(df_checkpoint *c, df_error *err)
{
    int64_t total = 0;
    for (int i = 0; i < c->file_count; i++)
        total += c->files[i].count;
    if (total > DF_MAX_TENSORS)
        return df_bad_input(err, "%s: it has %" PRId64 " tensors, but the limit is %d", c->path,
                            total, DF_MAX_TENSORS);
    c->tensors = df_arena_new(&c->arena, df_stored, total);
    c->count = 0;
    if (!c->tensors)
        return df_out_of_memory(err);
    for (int i = 0; i < c->file_count; i++)
        for (int64_t t = 0; t < c->files[i].count; t++)
            c->tensors[c->count++] = c->files[i].tensors[t];
    qsort(c->tensors, (size_t)c->count, sizeof *c->tensors, by_name);
    for (int64_t i = 1; i < c->count; i++)
        if (by_name(&c->tensors[i - 1], &c->tensors[i]) == 0)
            return df_bad_input(err, "%s: two shards hold %s; they are from different checkpoints",
                                c->path, c->tensors[i].name);
    return DF_OK;
}

/* `shards` is an empty object, which will say of each file whether it is needed. */
static df_status open_shards(df_checkpoint *c, json_t *map, json_t *shards, df_needed_fn *needed,
                             df_error *err)
{
    if (json_object_size(map) == 0)
        return df_bad_input(err, "%s: has no weight_map, so it is not a safetensors index",
                            c->index_path);
    if (json_object_size(map) > DF_MAX_TENSORS)
        return df_bad_input(err, "%s: it lists %zu tensors, but the limit is %d", c->index_path,
                            json_object_size(map), DF_MAX_TENSORS);
    const char *name;
    json_t *value;
    json_object_foreach(map, name, value)
    {
        const char *file = json_string_value(value);
        const bool wanted = needed(name) || json_is_true(json_object_get(shards, file));
        if (json_object_set(shards, file, json_boolean(wanted)) != 0)
            return df_bad_input(err, "%s: weight_map gives no file name for %s", c->index_path,
                                name);
    }
    c->files = df_arena_new(&c->arena, df_tensor_file, (int64_t)json_object_size(shards));
    if (!c->files)
        return df_out_of_memory(err);
    json_object_foreach(shards, name, value)
    {
        DF_TRY(open_shard(c, name, json_is_true(value), err));
    }
    if (c->file_count == 0)
        return df_bad_input(err, "%s: all its shards are missing; download them too",
                            c->index_path);
    DF_TRY(merge_files(c, err));
    json_object_foreach(map, name, value)
    {
        if (needed(name) && !df_checkpoint_find(c, "%s", name))
            return df_bad_input(err, "%s/%s: lacks the tensor %s, which the index puts there",
                                c->folder, json_string_value(value), name);
    }
    return DF_OK;
}

static df_status open_index(df_checkpoint *c, const char *path, df_needed_fn *needed, df_error *err)
{
    const char *slash = strrchr(path, '/');
    c->index_path = path;
    c->folder = slash ? df_arena_printf(&c->arena, "%.*s", (int)(slash - path), path) : ".";
    if (!c->folder)
        return df_out_of_memory(err);
    json_t *index = NULL;
    DF_TRY(df_json_load(path, &index, err));
    json_t *shards = json_object();
    const df_status status =
        shards ? open_shards(c, json_object_get(index, "weight_map"), shards, needed, err)
               : df_out_of_memory(err);
    json_decref(shards);
    json_decref(index);
    return status;
}

static df_status append_file(df_checkpoint *c, const char *path, df_error *err)
{
    df_tensor_file *files = df_arena_new(&c->arena, df_tensor_file, c->file_count + 1);
    if (!files)
        return df_out_of_memory(err);
    for (int i = 0; i < c->file_count; i++)
        files[i] = c->files[i];
    c->files = files;
    return df_tensor_file_open(path, &c->arena, &files[c->file_count++], err);
}

static int64_t split_number(const df_tensor_file *file, const char *key)
{
    return json_integer_value(json_object_get(file->numbers, key));
}

/* The first part of a split GGUF stands for all, which only their names lead to. */
static df_status append_later_parts(df_checkpoint *c, const char *path, df_error *err)
{
    const int64_t count = split_number(c->files, "split.count");
    if (count < 2 || split_number(c->files, "split.no") != 0)
        return DF_OK;
    const df_text end = df_format(SPLIT_SUFFIX, INT64_C(1), count);
    if (!df_ends_with(path, end.text) || count > MAX_SPLIT_PARTS)
        return df_bad_input(err,
                            "%s: it is the first of %" PRId64
                            " parts, so its name must end in %s, and there may be %d at most",
                            path, count, end.text, MAX_SPLIT_PARTS);
    for (int64_t i = 2; i <= count; i++) {
        const char *part = df_arena_printf(&c->arena, "%.*s" SPLIT_SUFFIX,
                                           (int)(strlen(path) - strlen(end.text)), path, i, count);
        if (!part)
            return df_out_of_memory(err);
        if (!df_path_exists(part))
            return df_bad_input(err, "%s: this part of a split GGUF is missing; download it too",
                                part);
        DF_TRY(append_file(c, part, err));
    }
    return DF_OK;
}

static df_status open_single(df_checkpoint *c, const char *path, df_error *err)
{
    DF_TRY(append_file(c, path, err));
    DF_TRY(append_later_parts(c, path, err));
    return merge_files(c, err);
}

static df_status read_descriptors(df_checkpoint *c, df_error *err)
{
    c->scaled_fp8 = df_checkpoint_search(c, "scaled_fp8");
    for (int i = 0; i < c->file_count; i++) {
        const char *text =
            json_string_value(json_object_get(c->files[i].metadata, "_quantization_metadata"));
        json_t *json = NULL;
        if (!text)
            continue;
        DF_TRY_IN(df_json_parse(text, (int64_t)strlen(text), &json, err), err,
                  "%s: _quantization_metadata", c->files[i].path);
        if (!c->descriptors)
            c->descriptors = json_object();
        const int failure = json_object_update(c->descriptors, json_object_get(json, "layers"));
        json_decref(json);
        if (failure)
            return df_bad_input(err, "%s: _quantization_metadata has no `layers` object",
                                c->files[i].path);
    }
    return DF_OK;
}

static bool always(const char *tensor)
{
    (void)tensor;
    return true;
}

df_status df_checkpoint_open(const char *path, const df_observer *observer, df_checkpoint *out,
                             df_error *err)
{
    return df_checkpoint_open_needed(path, always, observer, out, err);
}

df_status df_checkpoint_open_needed(const char *path, df_needed_fn *needed,
                                    const df_observer *observer, df_checkpoint *out, df_error *err)
{
    *out = (df_checkpoint){0};
    const char *chosen = out->path = df_arena_printf(&out->arena, "%s", path);
    out->known = df_arena_new(&out->arena, df_known_digests, 1);
    if (!chosen || !out->known)
        return df_out_of_memory(err);
    if (df_path_is_folder(path))
        DF_TRY(choose_in_folder(out, &chosen, err));
    DF_TRY(df_ends_with(chosen, ".json") ? open_index(out, chosen, needed, err)
                                         : open_single(out, chosen, err));
    for (int i = 0; i < out->file_count; i++)
        if (out->files[i].trailing_bytes > 0)
            df_note(observer, DF_NOTE_WARNING,
                    "%s: ignoring %" PRId64 " trailing bytes after the last tensor",
                    out->files[i].path, out->files[i].trailing_bytes);
    DF_TRY(read_descriptors(out, err));
    return df_quantisation_read(out, err);
}

df_status df_checkpoint_add_file(df_checkpoint *checkpoint, const char *path, df_error *err)
{
    *checkpoint->known = (df_known_digests){0};
    DF_TRY(append_file(checkpoint, path, err));
    DF_TRY(merge_files(checkpoint, err));
    checkpoint->scaled_fp8 = df_checkpoint_search(checkpoint, "scaled_fp8");
    return DF_OK;
}

void df_checkpoint_close(df_checkpoint *checkpoint)
{
    for (int i = 0; i < checkpoint->file_count; i++)
        df_tensor_file_close(&checkpoint->files[i]);
    json_decref(checkpoint->descriptors);
    json_decref(checkpoint->quantisation.quanto_map);
    df_arena_free(&checkpoint->arena);
    *checkpoint = (df_checkpoint){0};
}

const char *df_checkpoint_beside(const df_checkpoint *checkpoint, const char *name, df_arena *arena)
{
    const char *first = checkpoint->files[0].path;
    return df_arena_printf(arena, "%.*s%s", (int)(df_path_name(first) - first), first, name);
}

df_status df_checkpoint_load_json(const df_checkpoint *checkpoint, const char *name, json_t **out,
                                  df_error *err)
{
    if (!checkpoint->folder)
        return DF_OK;
    df_arena arena = {0};
    const char *path = df_arena_printf(&arena, "%s/%s", checkpoint->folder, name);
    df_status status = path ? DF_OK : df_out_of_memory(err);
    if (path && df_path_exists(path))
        status = df_json_load(path, out, err);
    df_arena_free(&arena);
    return status;
}

df_status df_checkpoint_check_whole(const df_checkpoint *checkpoint, df_error *err)
{
    const char *path = checkpoint->files[0].path, *slash = strrchr(path, '/');
    const char *of = strstr(slash ? slash : path, "-of-0");
    char *rest = NULL;
    if (!checkpoint->index_path && of && strtol(of + 4, &rest, 10) > 1 &&
        strcmp(rest, ".safetensors") == 0)
        return df_bad_input(err, "this is one shard of several; name the folder that holds all "
                                 "the shards and their index");
    if (split_number(checkpoint->files, "split.no") != 0)
        return df_bad_input(err, "this is a later part of a split GGUF; name the first");
    return DF_OK;
}

const df_stored *df_checkpoint_find(const df_checkpoint *checkpoint, const char *format, ...)
{
    df_text name;
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(name.text, sizeof name.text, format, args);
    va_end(args);
    if (length < 0 || length >= (int)sizeof name.text)
        return NULL;
    const df_stored key = {.name = name.text};
    return bsearch(&key, checkpoint->tensors, (size_t)checkpoint->count, sizeof key, by_name);
}

const df_stored *df_checkpoint_search(const df_checkpoint *checkpoint, const char *fragment)
{
    for (int64_t i = 0; i < checkpoint->count; i++)
        if (strstr(checkpoint->tensors[i].name, fragment))
            return &checkpoint->tensors[i];
    return NULL;
}

const char *df_checkpoint_metadata(const df_checkpoint *checkpoint, const char *key)
{
    const char *value = NULL;
    for (int i = 0; i < checkpoint->file_count && !value; i++)
        value = json_string_value(json_object_get(checkpoint->files[i].metadata, key));
    return value;
}

/* A long film's latents are larger than the memory that decoding them takes. */
static int64_t find_non_finite(df_array all)
{
    const int64_t size = df_dtype_size(all.dtype), most = DF_MIB / size;
    for (int64_t first = 0; first < all.count; first += most) {
        const df_array piece = {(const char *)all.data + first * size, all.dtype,
                                df_min(most, all.count - first)};
        const int64_t bad = df_array_find_non_finite(piece);
        df_mapping_pass(piece.data, piece.count * size);
        if (bad >= 0)
            return first + bad;
    }
    return -1;
}

df_status df_checkpoint_input(const df_checkpoint *checkpoint, const char *name, int rank,
                              const char *meaning, const df_stored **out, df_error *err)
{
    const df_stored *tensor = df_checkpoint_find(checkpoint, "%s", name);
    if (!tensor)
        return df_bad_input(err, "the tensor %s %s is missing", name, meaning);
    if (!df_dtype_is_plain_float(tensor->array.dtype) || tensor->array.count == 0 ||
        (rank && tensor->shape.rank != rank))
        return df_bad_input(err, "%s is %s, but must be a non-empty F32, F16 or BF16 %s", name,
                            df_stored_text(tensor).text, meaning);
    const int64_t bad = find_non_finite(tensor->array);
    if (bad >= 0)
        return df_bad_input(
            err, "%s holds a non-finite value (NaN or infinity) at element %" PRId64, name, bad);
    *out = tensor;
    return DF_OK;
}

int64_t df_checkpoint_file_bytes(const df_checkpoint *checkpoint)
{
    int64_t bytes = 0;
    for (int i = 0; i < checkpoint->file_count; i++)
        bytes += checkpoint->files[i].mapping.size;
    return bytes;
}

int64_t df_checkpoint_heap_bytes(const df_checkpoint *checkpoint)
{
    /* A parsed header is about ten times its text, and freeing it need not shrink the heap. */
    int64_t bytes = checkpoint->arena.bytes;
    for (int i = 0; i < checkpoint->file_count; i++)
        bytes += 16 * checkpoint->files[i].header_bytes;
    return bytes;
}
