#include "discovery/model_scan.h"
#include "models/text/encoder.h"

#include <limits.h>
#include <string.h>

#include "base/folder.h"
#include "discovery/extra_paths.h"
#include "discovery/tokenizer_search.h"

#define MAX_DEPTH 8
#define MAX_FOLDERS 20000
#define INDEX_SUFFIX ".safetensors.index.json"

typedef struct visited {
    const struct visited *next;
    df_file_id id;
} visited;

typedef struct scan {
    df_arena *arena;
    df_error *err;
    const char *name; /* the one that is looked up; NULL to list the models */
    df_found *first, **end;
    int folders;
    const visited *visited;
    bool in_extra_folder; /* these often repeat folders that were read already */
} scan;

/* The chain of folders being read, to notice a link back into it. */
typedef struct level {
    const struct level *parent;
    const char *path;
    int depth;
    df_file_info info;
    df_listing listing;
} level;

static bool ends_with_any(const char *name, const char *const *suffixes)
{
    while (*suffixes && !df_ends_with(name, *suffixes))
        suffixes++;
    return *suffixes;
}

static bool is_partial(const char *name)
{
    static const char *const suffixes[] = {".incomplete", ".part",     ".partial",
                                           ".crdownload", ".download", NULL};
    return ends_with_any(name, suffixes);
}

static bool is_weights(const char *name)
{
    static const char *const suffixes[] = {".safetensors", ".sft", ".gguf", NULL};
    return name[0] != '.' && strcmp(name, DF_HEADS_FILE) != 0 && !df_is_later_part(name) &&
           ends_with_any(name, suffixes);
}

static bool is_shard(const char *name)
{
    return df_ends_with(name, ".safetensors") && strstr(name, "-of-0");
}

/* The names that a folder with a config.json gives its one file. */
static bool is_folders_own(const char *name)
{
    return strcmp(name, "model.safetensors") == 0 ||
           strcmp(name, "diffusion_pytorch_model.safetensors") == 0;
}

/* Folders that hold thousands of files, and no part of H3. `hf download` keeps what it has not
 * finished in .cache. */
static bool is_skipped(const char *name)
{
    static const char *const names[] = {"embeddings", "controlnet", "custom_nodes", "site-packages",
                                        "node_modules"};
    for (size_t i = 0; i < DF_COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return name[0] == '.' && strcmp(name, ".cache") != 0;
}

static df_status add(scan *s, df_found found, const char *problem)
{
    df_found *copy = df_arena_new(s->arena, df_found, 1);
    found.problem = problem ? df_arena_printf(s->arena, "%s", problem) : NULL;
    if (!copy || (problem && !found.problem))
        return df_out_of_memory(s->err);
    *copy = found;
    *s->end = copy;
    s->end = &copy->next;
    return DF_OK;
}

static df_status add_problem(scan *s, const char *path, const char *problem)
{
    df_error text;
    df_error_set(&text, "%s: %s", path, problem);
    return add(s, (df_found){.path = path}, text.message);
}

static df_status describe(const df_checkpoint *c, df_found *found, df_error *problem)
{
    DF_TRY_IN(df_checkpoint_check_whole(c, problem), problem, "%s", c->path);
    df_file_info info;
    DF_TRY_IN(df_file_info_read(c->files[0].path, &info, problem), problem, "%s", c->files[0].path);
    found->part = df_identify(c).part;
    found->is_h3 = df_part_is_h3(c, found->part);
    found->purpose = df_purpose_of(c);
    found->lacks_tower = found->part == DF_PART_TEXT_ENCODER && !df_text_has_tower(c);
    found->bytes = df_checkpoint_file_bytes(c);
    found->file = info.id;
    return DF_OK;
}

static df_status add_checkpoint(scan *s, const char *path)
{
    df_checkpoint checkpoint;
    df_found found = {.path = path};
    df_error problem;
    df_status status =
        df_checkpoint_open_needed(path, df_text_encoder_needs, NULL, &checkpoint, &problem);
    if (status == DF_OK)
        status = describe(&checkpoint, &found, &problem);
    df_checkpoint_close(&checkpoint);
    return add(s, found, status == DF_OK ? NULL : problem.message);
}

static df_status scan_folder(scan *s, const char *path, const level *parent);

static const char *joined(df_arena *arena, const char *folder, const char *name)
{
    return df_arena_printf(arena, "%s%s%s", folder, df_ends_with(folder, "/") ? "" : "/", name);
}

static bool ends_with_name(const char *path, const char *name)
{
    return df_ends_with(path, name) && strlen(path) > strlen(name) &&
           path[strlen(path) - strlen(name) - 1] == '/';
}

static df_status add_match(scan *s, const char *path)
{
    df_file_info info;
    if (df_file_info_read(path, &info, NULL) != DF_OK)
        return DF_OK;
    for (const df_found *f = s->first; f; f = f->next)
        if (df_file_id_equal(f->file, info.id))
            return DF_OK;
    return add(s, (df_found){.path = path, .file = info.id}, NULL);
}

static df_status match_entries(scan *s, const level *here)
{
    for (int i = 0; i < here->listing.count; i++) {
        const df_folder_entry *entry = &here->listing.entries[i];
        if (is_skipped(entry->name) ||
            (entry->is_plain_file && !df_ends_with(s->name, entry->name)))
            continue;
        const char *path = joined(s->arena, here->path, entry->name);
        if (!path)
            return df_out_of_memory(s->err);
        if (ends_with_name(path, s->name))
            DF_TRY(add_match(s, path));
        else if (df_path_is_folder(path))
            DF_TRY(scan_folder(s, path, here));
    }
    return DF_OK;
}

static df_status scan_entries(scan *s, const level *here)
{
    int indexes = 0, shards = 0, files = 0, own = 0;
    for (int i = 0; i < here->listing.count; i++) {
        const char *name = here->listing.entries[i].name;
        if (name[0] == '.')
            continue;
        indexes += df_ends_with(name, INDEX_SUFFIX);
        files += df_ends_with(name, ".safetensors");
        shards += is_shard(name);
        own += is_folders_own(name);
    }
    const bool is_one = indexes == 1 || (indexes == 0 && (shards > 0 || (files == 1 && own == 1)));
    if (is_one)
        DF_TRY(add_checkpoint(s, here->path));
    const df_tokenizer_kind tokenizer = df_tokenizer_kind_of(here->path);
    if (tokenizer != DF_TOKENIZER_NONE)
        DF_TRY(add(s,
                   (df_found){.path = here->path,
                              .is_tokenizer = true,
                              .is_h3 = tokenizer >= DF_TOKENIZER_QWEN},
                   NULL));

    for (int i = 0; i < here->listing.count; i++) {
        const df_folder_entry *entry = &here->listing.entries[i];
        const char *name = entry->name;
        const bool is_checkpoint =
            (is_weights(name) && !is_shard(name) && !(is_one && is_folders_own(name))) ||
            (indexes > 1 && df_ends_with(name, INDEX_SUFFIX));
        if (is_skipped(name) || strcmp(name, "loras") == 0 ||
            (entry->is_plain_file && !is_checkpoint && !is_partial(name)))
            continue;
        const char *path = joined(s->arena, here->path, name);
        if (!path)
            return df_out_of_memory(s->err);
        if (df_path_is_folder(path))
            DF_TRY(scan_folder(s, path, here));
        else if (is_checkpoint)
            DF_TRY(add_checkpoint(s, path));
        else if (is_partial(name))
            DF_TRY(add_problem(s, path, "is a download that has not finished"));
    }
    return DF_OK;
}

static df_status scan_folder(scan *s, const char *path, const level *parent)
{
    level here = {parent, path, parent ? parent->depth + 1 : 0};
    if (here.depth > MAX_DEPTH || df_file_info_read(path, &here.info, NULL) != DF_OK)
        return DF_OK;
    for (const level *above = parent; above; above = above->parent)
        if (df_file_id_equal(above->info.id, here.info.id))
            return DF_OK;
    for (const visited *v = s->visited; v && s->in_extra_folder; v = v->next)
        if (df_file_id_equal(v->id, here.info.id))
            return DF_OK;
    visited *now = df_arena_new(s->arena, visited, 1);
    if (!now)
        return df_out_of_memory(s->err);
    *now = (visited){s->visited, here.info.id};
    s->visited = now;
    if (++s->folders > MAX_FOLDERS)
        return df_bad_input(s->err, "holds more than %d folders; name the one with the models",
                            MAX_FOLDERS);
    df_error problem;
    if (df_folder_list(path, &here.listing, &problem) != DF_OK)
        return s->name ? DF_OK : add_problem(s, path, problem.message);
    const df_status status = s->name ? match_entries(s, &here) : scan_entries(s, &here);
    df_listing_free(&here.listing);
    return status;
}

static df_status scan_root(scan *s, const char *folder)
{
    df_error *err = s->err;
    if (!df_path_is_folder(folder))
        return df_bad_input(err, "%s: %s", folder,
                            df_path_exists(folder)
                                ? "is a file; name the folder that holds the models"
                                : "there is no such folder");
    size_t length = strlen(folder);
    while (length > 1 && folder[length - 1] == '/')
        length--;
    const char *path = df_arena_printf(s->arena, "%.*s", (int)length, folder);
    if (!path)
        return df_out_of_memory(err);
    df_extra_folder *extra = NULL;
    DF_TRY(df_read_extra_paths(path, s->arena, &extra, err));
    DF_TRY_IN(scan_folder(s, path, NULL), err, "%s", path);
    s->in_extra_folder = true;
    for (; extra; extra = extra->next) {
        if (is_skipped(extra->kind) || (strcmp(extra->kind, "loras") == 0 && !s->name))
            continue;
        if (!extra->problem)
            DF_TRY_IN(scan_folder(s, extra->path, NULL), err, "%s", extra->path);
        else if (!s->name)
            DF_TRY(add(s, (df_found){.path = extra->path}, extra->problem));
    }
    return DF_OK;
}

df_status df_scan_models(const char *folder, df_arena *arena, df_found **out, df_error *err)
{
    scan s = {arena, err, .end = &s.first};
    DF_TRY(scan_root(&s, folder));
    *out = s.first;
    return DF_OK;
}

df_status df_look_up(const char *folder, const char *name, df_arena *arena, df_found **out,
                     df_error *err)
{
    scan s = {arena, err, name, .end = &s.first};
    const bool as_given = !folder || name[0] == '/' || df_starts_with(name, "./") ||
                          df_starts_with(name, "../") || df_path_exists(name);
    const char *path = as_given ? name : joined(arena, folder, name);
    if (!path)
        return df_out_of_memory(err);
    if (as_given || df_path_exists(path))
        DF_TRY(add(&s, (df_found){.path = path}, NULL));
    else
        DF_TRY(scan_root(&s, folder));
    *out = s.first;
    return DF_OK;
}

df_status df_look_up_one(const char *folder, const char *name, df_arena *arena, const char **out,
                         df_error *err)
{
    df_found *found = NULL;
    DF_TRY(df_look_up(folder, name, arena, &found, err));
    if (!found)
        return df_bad_input(err, "%s: there is no such file, here or under %s", name, folder);
    if (found->next)
        return df_bad_input(err, "%s can be %s or %s; give its path", name, found->path,
                            found->next->path);
    *out = found->path;
    return DF_OK;
}
