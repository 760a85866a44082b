#include "server/request/body.h"

#include <stdlib.h>
#include <string.h>

#define MOST_PARTS 64
/* Of the characters that start a value. A parsed value takes far more memory than its text. */
#define MOST_SEPARATORS 100000
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
/* It is not UTF-8, so no JSON text and no part's name can have it as a key. */
#define UPLOAD_KEY "\xff"

static size_t mark_bytes(const char *text, size_t size)
{
    return size >= 3 && memcmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
}

bool server_parse_json(const char *text, size_t size, const char *name, json_t **out,
                       server_refusal *refusal)
{
    const char *what = name[0] ? name : "the body";
    size_t separators = 0;
    for (size_t i = 0; i < size; i++)
        separators += text[i] == ',' || text[i] == '[' || text[i] == '{';
    if (separators > MOST_SEPARATORS)
        return server_refuse(refusal, 400, "invalid_json", name, "%s has too many values", what);
    json_error_t problem;
    const size_t mark = mark_bytes(text, size);
    *out = json_loadb(text + mark, size - mark, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &problem);
    return *out || server_refuse(refusal, 400, "invalid_json", name,
                                 "%s is not valid JSON: %s, at line %d, column %d", what,
                                 problem.text, problem.line, problem.column);
}

const json_t *server_upload_in(const json_t *value)
{
    return json_object_get(value, UPLOAD_KEY);
}

static bool append(server_body *b, const char *bytes, size_t size, server_refusal *refusal)
{
    if (!b->stream)
        b->stream = open_memstream(&b->bytes, &b->size);
    b->has_bytes |= size > 0;
    return (b->stream && (size == 0 || fwrite(bytes, size, 1, b->stream) == 1)) ||
           server_lacks_memory(refusal);
}

bool server_body_add_json(server_body *body, const char *bytes, size_t size,
                          server_refusal *refusal)
{
    return append(body, bytes, size, refusal);
}

static void drop_part(server_body *b)
{
    if (b->stream)
        fclose(b->stream);
    free(b->bytes);
    free(b->name);
    free(b->file_name);
    *b = (server_body){b->fields, b->parts};
}

/* A browser sends a text area's line ends as CR LF. Text from a file also loses what --prompt-file
 * takes off. */
static size_t clean_text(char *text, size_t size, bool is_from_file)
{
    size_t kept = 0;
    for (size_t i = mark_bytes(text, size); i < size; i++)
        if (text[i] != '\r' || i + 1 == size || text[i + 1] != '\n')
            text[kept++] = (char)(text[i] == '\r' ? '\n' : text[i]);
    while (is_from_file && kept > 0 && text[kept - 1] == '\n')
        kept--;
    return kept;
}

/* Those of other fields, such as a prompt, are text. */
static bool is_media_file(const server_body *b)
{
    return b->file_name && strstr(b->name, "_reference");
}

static bool make_value(server_body *b, json_t **out, server_refusal *refusal)
{
    if (is_media_file(b)) {
        *out = json_object();
        return json_object_set_new_nocheck(*out, UPLOAD_KEY,
                                           json_stringn_nocheck(b->bytes, b->size)) == 0 ||
               server_lacks_memory(refusal);
    }
    const size_t size = clean_text(b->bytes, b->size, b->file_name);
    *out = memchr(b->bytes, 0, size) ? NULL : json_stringn(b->bytes, size);
    return *out || server_refuse_field(refusal, b->name, "%s is not text in UTF-8%s", b->name,
                                       strstr(b->name, "_reference")
                                           ? "; a part that holds a file needs a filename"
                                           : "");
}

static bool refuse_name(const char *name, server_refusal *refusal)
{
    return server_refuse_field(refusal, name,
                               "a part cannot be named %s here; send a list of objects, or any "
                               "other structure, as JSON text in one part",
                               name);
}

/* Puts `value` where the part's name says. `path` is a copy of that name, which is cut up. */
static bool place(const server_body *b, char *path, json_t *value, server_refusal *refusal)
{
    json_t *object = b->fields;
    char *key = path, *rest = path + strcspn(path, "[");
    while (rest[0] == '[' && rest[1] != ']') {
        char *end = strchr(rest, ']');
        *rest = '\0';
        if (end && !json_object_get(object, key))
            json_object_set_new(object, key, json_object());
        object = json_object_get(object, key);
        if (!end || !json_is_object(object) || server_upload_in(object))
            return refuse_name(b->name, refusal);
        key = rest + 1;
        *end = '\0';
        rest = end + 1;
    }
    if (rest[0] && strcmp(rest, "[]") != 0)
        return refuse_name(b->name, refusal);
    const bool is_listed = rest[0] || is_media_file(b) || strcmp(key, "input_references") == 0;
    *rest = '\0';
    json_t *earlier = json_object_get(object, key);
    if (earlier && !(is_listed && json_is_array(earlier)))
        return server_refuse_field(refusal, b->name, "%s is given twice", b->name);
    const int failed = earlier     ? json_array_append(earlier, value)
                       : is_listed ? json_object_set_new(object, key, json_pack("[O]", value))
                                   : json_object_set(object, key, value);
    return !failed || refuse_name(b->name, refusal);
}

static bool end_part(server_body *b, server_refusal *refusal)
{
    char path[SERVER_NAME_BYTES];
    json_t *value = NULL;
    if (fflush(b->stream) != 0)
        return server_lacks_memory(refusal);
    snprintf(path, sizeof path, "%s", b->name);
    /* What a browser sends for a file that was not chosen. */
    const bool is_unused = b->file_name && !b->file_name[0] && b->size == 0;
    const bool placed =
        is_unused || (make_value(b, &value, refusal) && place(b, path, value, refusal));
    json_decref(value);
    drop_part(b);
    return placed;
}

static bool are_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool begin_part(server_body *b, const char *name, const char *file_name,
                       server_refusal *refusal)
{
    if (++b->parts > MOST_PARTS)
        return server_refuse_field(refusal, "", "a form has at most %d parts", MOST_PARTS);
    if (strlen(name) >= SERVER_NAME_BYTES)
        return server_refuse_field(refusal, name, "no field has a name as long as %.40s...", name);
    b->fields = b->fields ? b->fields : json_object();
    b->name = strdup(name);
    b->file_name = file_name ? strdup(file_name) : NULL;
    return (b->fields && b->name && !b->file_name == !file_name) || server_lacks_memory(refusal);
}

bool server_body_add_part(server_body *b, const char *name, const char *file_name, uint64_t offset,
                          const char *bytes, size_t size, server_refusal *refusal)
{
    if (!name)
        return server_refuse(refusal, 400, "invalid_form", "",
                             "a part has no name, or one without quotes; write name=\"prompt\"");
    /* A part may come twice at offset 0, first with no bytes. */
    const bool goes_on = are_equal(name, b->name) &&
                         (offset > 0 || (!b->has_bytes && are_equal(file_name, b->file_name)));
    if (!goes_on &&
        ((b->name && !end_part(b, refusal)) || !begin_part(b, name, file_name, refusal)))
        return false;
    return append(b, bytes, size, refusal);
}

bool server_body_finish(server_body *b, server_refusal *refusal)
{
    if (b->name)
        return end_part(b, refusal);
    if (!b->has_bytes)
        return server_refuse(refusal, 400, "missing_field", "prompt",
                             "the body is empty, and needs a prompt");
    if (fflush(b->stream) != 0)
        return server_lacks_memory(refusal);
    const bool parsed = server_parse_json(b->bytes, b->size, "", &b->fields, refusal);
    drop_part(b);
    return parsed && (json_is_object(b->fields) || server_refuse(refusal, 400, "invalid_json", "",
                                                                 "the body must be an object"));
}

void server_body_free(server_body *body)
{
    drop_part(body);
    json_decref(body->fields);
    *body = (server_body){0};
}
