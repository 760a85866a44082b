/* The file maps any names to sections. A section maps kinds of model to folders, one on each line.
 * They are relative to its base_path, and that to the file. Only base_path may have ~ and
 * variables. is_default orders ComfyUI's menus, and means nothing here. */
#include "discovery/extra_paths.h"

#include <string.h>
#include <yaml.h>

#include "base/file.h"
#include "base/file_info.h"
#include "base/host.h"

#define MAX_MERGES 4
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static const char *const file_names[] = {"extra_model_paths.yaml", "extra_models_config.yaml"};

/* download_model_base is the Desktop app's `models`. */
static const char *const kinds[] = {
    "diffusion_models",    "unet",       "unet_gguf",   "text_encoders", "clip",
    "clip_gguf",           "vae",        "checkpoints", "diffusers",     "loras",
    "download_model_base", "embeddings",
};

typedef struct reader {
    df_arena *arena;
    df_error *err;
    df_extra_folder **end;
    const char *root, *path; /* the file's folder, without links, and the file */
    yaml_document_t document;
} reader;

/* Takes out "." and ".." by the text alone, as ComfyUI does. NULL without memory. */
static const char *joined(df_arena *arena, const char *base, const char *path, size_t length)
{
    char *all = df_arena_printf(arena, "%s/%.*s", path[0] == '/' ? "" : base, (int)length, path);
    if (!all)
        return NULL;
    char *end = all;
    for (const char *name = all; *(name += strspn(name, "/"));) {
        const size_t size = strcspn(name, "/");
        if (size == 2 && name[0] == '.' && name[1] == '.') {
            while (end > all && *--end != '/')
                continue;
        } else if (size != 1 || name[0] != '.') {
            *end++ = '/';
            end = (char *)memmove(end, name, size) + size;
        }
        name += size;
    }
    *end = '\0';
    return end == all ? "/" : all;
}

/* ~, ~user, $NAME and ${NAME}. One that is unknown stays. NULL without memory. */
static const char *expanded(df_arena *arena, const char *text)
{
    const char *done = "";
    if (text[0] == '~') {
        const size_t size = strcspn(text, "/");
        const df_text home = df_host_home(df_format("%.*s", (int)size - 1, text + 1).text);
        done = df_arena_printf(arena, "%s", home.text);
        text += home.text[0] ? size : 0;
    }
    for (const char *dollar; done && (dollar = strchr(text, '$')) != NULL;) {
        const int braces = dollar[1] == '{' && strchr(dollar, '}');
        const char *name = dollar + 1 + braces;
        const size_t size = braces ? strcspn(name, "}") : strspn(name, NAME_LETTERS);
        const char *value = df_host_variable(df_format("%.*s", (int)size, name).text);
        const char *after = name + size + braces;
        done = df_arena_printf(arena, "%s%.*s%s", done, (int)((value ? dollar : after) - text),
                               text, value ? value : "");
        text = after;
    }
    return done ? df_arena_printf(arena, "%s%s", done, text) : NULL;
}

static const char *text_of(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static bool is_text(const yaml_node_t *node, const char *text)
{
    return text_of(node) && strcmp(text_of(node), text) == 0;
}

static bool is_null(const yaml_node_t *node)
{
    return is_text(node, "") || is_text(node, "~") || is_text(node, "null");
}

static df_status refuse(const reader *r, const yaml_node_t *node, const char *what)
{
    return df_bad_input(r->err, "%s, line %zu: %s", r->path, node->start_mark.line + 1, what);
}

/* The key's last value, or else that of a mapping merged in with "<<". NULL if there is none. */
static const yaml_node_t *value_of(reader *r, const yaml_node_t *mapping, const char *key,
                                   int depth)
{
    const yaml_node_t *own = NULL, *merged = NULL;
    if (mapping->type != YAML_MAPPING_NODE || depth > MAX_MERGES)
        return NULL;
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *name = yaml_document_get_node(&r->document, pair->key);
        if (is_text(name, key))
            own = yaml_document_get_node(&r->document, pair->value);
        else if (is_text(name, "<<"))
            merged = yaml_document_get_node(&r->document, pair->value);
    }
    return own || !merged ? own : value_of(r, merged, key, depth + 1);
}

static df_status add(reader *r, const yaml_node_t *node, df_extra_folder folder)
{
    df_extra_folder *copy = df_arena_new(r->arena, df_extra_folder, 1);
    const bool is_there = df_path_is_folder(folder.path);
    if (!is_there)
        folder.problem = df_arena_printf(r->arena, "%s, line %zu: there is no folder %s", r->path,
                                         node->start_mark.line + 1, folder.path);
    if (!copy || (!is_there && !folder.problem))
        return df_out_of_memory(r->err);
    *copy = folder;
    *r->end = copy;
    r->end = &copy->next;
    return DF_OK;
}

static df_status read_kind(reader *r, const yaml_node_t *section, const char *kind,
                           const char *base)
{
    const yaml_node_t *node = value_of(r, section, kind, 0);
    if (!node || is_null(node))
        return DF_OK;
    if (!text_of(node))
        return refuse(
            r, node,
            df_format("%s must be a folder, or `|` and then one folder on each line", kind).text);
    for (const char *line = text_of(node); *(line += strspn(line, "\n"));) {
        const size_t length = strcspn(line, "\n");
        const char *path = joined(r->arena, base, line, length);
        if (!path)
            return df_out_of_memory(r->err);
        if (line[0] == '/' || df_path_is_folder(path))
            DF_TRY(add(r, node, (df_extra_folder){.path = path, .kind = kind}));
        line += length;
    }
    return DF_OK;
}

static df_status read_section(reader *r, const yaml_node_t *section)
{
    if (is_null(section))
        return DF_OK;
    if (section->type != YAML_MAPPING_NODE)
        return refuse(r, section,
                      "this must be indented under a section's name, such as `comfyui:`");
    const yaml_node_t *node = value_of(r, section, "base_path", 0);
    if (node && !text_of(node))
        return refuse(r, node, "base_path must be one folder");
    const char *base = expanded(r->arena, node ? text_of(node) : "");
    base = base ? joined(r->arena, r->root, base, strlen(base)) : NULL;
    if (!base)
        return df_out_of_memory(r->err);
    if (node && !df_path_is_folder(base))
        DF_TRY(add(r, node, (df_extra_folder){.path = base, .kind = "base_path"}));
    for (size_t i = 0; i < DF_COUNT(kinds); i++)
        DF_TRY(read_kind(r, section, kinds[i], base));
    return DF_OK;
}

static df_status read_sections(reader *r)
{
    const yaml_node_t *top = yaml_document_get_root_node(&r->document);
    if (!top || is_null(top))
        return DF_OK;
    if (top->type != YAML_MAPPING_NODE)
        return refuse(r, top, "the file must start with a section's name, such as `comfyui:`");
    for (const yaml_node_pair_t *pair = top->data.mapping.pairs.start;
         pair < top->data.mapping.pairs.top; pair++)
        DF_TRY(read_section(r, yaml_document_get_node(&r->document, pair->value)));
    return DF_OK;
}

/* Of a fault in the encoding, libyaml gives only the offset. */
static size_t line_of_fault(const yaml_parser_t *parser, FILE *file)
{
    if (parser->error != YAML_READER_ERROR || fseek(file, 0, SEEK_SET) != 0)
        return parser->problem_mark.line + 1;
    size_t line = 1;
    int c = 0;
    for (size_t i = 0; i < parser->problem_offset && (c = fgetc(file)) != EOF; i++)
        line += c == '\n';
    return line;
}

static df_status load(reader *r, FILE *file)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return df_out_of_memory(r->err);
    yaml_parser_set_input_file(&parser, file);
    df_status status = DF_OK;
    if (!yaml_parser_load(&parser, &r->document))
        status = parser.error == YAML_MEMORY_ERROR
                     ? df_out_of_memory(r->err)
                     : df_bad_input(r->err, "%s, line %zu: this is not valid YAML (%s); correct it",
                                    r->path, line_of_fault(&parser, file), parser.problem);
    yaml_parser_delete(&parser);
    return status;
}

static df_status read_file(reader *r)
{
    FILE *file = NULL;
    DF_TRY_IN(df_input_open(r->path, &file, r->err), r->err, "%s", r->path);
    df_status status = load(r, file);
    fclose(file);
    DF_TRY(status);
    status = read_sections(r);
    yaml_document_delete(&r->document);
    return status;
}

static df_status read_root(reader *r, const char *folder)
{
    char root[PATH_MAX];
    if (!df_path_resolve(folder, root))
        return DF_OK;
    r->root = df_arena_printf(r->arena, "%s", root);
    for (size_t i = 0; i < DF_COUNT(file_names); i++) {
        r->path = df_arena_printf(r->arena, "%s/%s", root, file_names[i]);
        if (!r->root || !r->path)
            return df_out_of_memory(r->err);
        if (df_path_exists(r->path))
            DF_TRY(read_file(r));
    }
    return DF_OK;
}

static bool is_models_of(const char *root, const char *folder)
{
    char models[PATH_MAX];
    df_file_info a, b;
    snprintf(models, sizeof models, "%s/models", root);
    return df_file_info_read(models, &a, NULL) == DF_OK &&
           df_file_info_read(folder, &b, NULL) == DF_OK && df_file_id_equal(a.id, b.id);
}

df_status df_read_extra_paths(const char *folder, df_arena *arena, df_extra_folder **out,
                              df_error *err)
{
    df_extra_folder *first = NULL;
    reader r = {arena, err, &first};
    /* `models` is often a link out of the install, so the parent as written comes first. */
    const char *slash = strrchr(folder, '/');
    const char *written =
        slash ? df_arena_printf(arena, "%.*s/", (int)(slash - folder), folder) : ".";
    const char *real = df_arena_printf(arena, "%s/..", folder);
    if (!written || !real)
        return df_out_of_memory(err);
    DF_TRY(read_root(&r, folder));
    if (is_models_of(written, folder))
        DF_TRY(read_root(&r, written));
    else if (is_models_of(real, folder))
        DF_TRY(read_root(&r, real));
    *out = first;
    return DF_OK;
}
