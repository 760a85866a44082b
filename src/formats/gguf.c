#include "formats/gguf.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define MAX_NAME_BYTES 1024
#define MAX_KEYS (INT64_C(2) * DF_MAX_TENSORS)
#define MAX_ALIGNMENT DF_MIB
#define MAX_LISTED 256       /* numbers in an array that is kept */
#define MAX_NUMBERS MAX_KEYS /* that are kept of all arrays */

/* By type of value; 0 for strings and arrays. */
static const uint8_t value_sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

/* clang-format off */
static const df_gguf_type types[] = {
    {"F32", 0, DF_F32}, {"F16", 1, DF_F16}, {"BF16", 30, DF_BF16}, {"F64", 28, DF_F64},
    {"I8", 24, DF_I8}, {"I16", 25, DF_I16}, {"I32", 26, DF_I32}, {"I64", 27, DF_I64},
    {"Q8_0", 8, DF_BLOCKS, DF_FORMAT_Q8_0},
    {"Q4_0", 2, DF_BLOCKS, DF_FORMAT_Q4_0}, {"Q4_1", 3, DF_BLOCKS, DF_FORMAT_Q4_1},
    {"Q5_0", 6, DF_BLOCKS, DF_FORMAT_Q5_0}, {"Q5_1", 7, DF_BLOCKS, DF_FORMAT_Q5_1},
    {"Q2_K", 10, DF_BLOCKS, DF_FORMAT_Q2_K}, {"Q3_K", 11, DF_BLOCKS, DF_FORMAT_Q3_K},
    {"Q4_K", 12, DF_BLOCKS, DF_FORMAT_Q4_K}, {"Q5_K", 13, DF_BLOCKS, DF_FORMAT_Q5_K},
    {"Q6_K", 14, DF_BLOCKS, DF_FORMAT_Q6_K},
};
/* clang-format on */

const df_gguf_type *df_gguf_type_of(df_dtype dtype, df_format_id format)
{
    for (const df_gguf_type *t = types; t < types + DF_COUNT(types); t++)
        if (t->dtype == dtype && (dtype != DF_BLOCKS || t->format == format))
            return t;
    return NULL;
}

bool df_is_gguf(const df_mapping *file)
{
    return file->size >= 4 && memcmp(file->data, "GGUF", 4) == 0;
}

typedef struct reader {
    df_tensor_file *file;
    df_arena *arena;
    df_error *err;
    int64_t at, alignment;
    json_t *shapes; /* by tensor: the place in the file of its true shape's length */
    json_t *names;
    int64_t listed; /* numbers in the arrays kept so far */
} reader;

static df_status take(reader *r, uint64_t count, uint64_t size, const uint8_t **out)
{
    if (count > (uint64_t)(r->file->mapping.size - r->at) / size)
        return df_bad_input(r->err, "is truncated within its header: " DF_REDOWNLOAD);
    *out = r->file->mapping.data + r->at;
    r->at += (int64_t)(count * size);
    if (r->at > DF_MAX_HEADER_BYTES)
        return df_bad_input(r->err, "its header is beyond the limit of %d bytes",
                            DF_MAX_HEADER_BYTES);
    return DF_OK;
}

static df_status take_number(reader *r, size_t size, uint64_t *out)
{
    const uint8_t *bytes = NULL;
    DF_TRY(take(r, 1, size, &bytes));
    *out = 0;
    memcpy(out, bytes, size);
    return DF_OK;
}

static df_status take_string(reader *r, const uint8_t **text, uint64_t *length)
{
    DF_TRY(take_number(r, 8, length));
    return take(r, *length, 1, text);
}

/* `out` has room for MAX_NAME_BYTES and a NUL. */
static df_status take_name(reader *r, char *out)
{
    const uint8_t *text = NULL;
    uint64_t length = 0;
    DF_TRY(take_string(r, &text, &length));
    json_t *valid = length <= MAX_NAME_BYTES && !memchr(text, 0, length)
                        ? json_stringn((const char *)text, length)
                        : NULL;
    if (!valid)
        return df_bad_input(r->err, "its header is damaged: a name is not text of at most %d bytes",
                            MAX_NAME_BYTES);
    memcpy(out, json_string_value(valid), length + 1);
    json_decref(valid);
    return DF_OK;
}

static df_status skip_values(reader *r, uint64_t type, uint64_t count, int depth)
{
    const uint8_t *bytes = NULL;
    if (type >= DF_COUNT(value_sizes) || depth > DF_MAX_JSON_DEPTH)
        return df_bad_input(r->err, "its value has an unknown type, or is nested too deeply");
    if (value_sizes[type])
        return take(r, count, value_sizes[type], &bytes);
    for (uint64_t i = 0, inner = 0, length = 0; i < count; i++) {
        if (type == DF_GGUF_STRING) {
            DF_TRY(take_string(r, &bytes, &length));
            continue;
        }
        DF_TRY(take_number(r, 4, &inner));
        DF_TRY(take_number(r, 8, &length));
        DF_TRY(skip_values(r, inner, length, depth + 1));
    }
    return DF_OK;
}

static json_t *number_at(uint64_t type, const uint8_t *bytes)
{
    union {
        uint64_t bits;
        float single;
        double wide;
    } value = {0};
    memcpy(&value, bytes, value_sizes[type]);
    if (type == DF_GGUF_BOOL)
        return json_boolean(value.bits);
    if (type == DF_GGUF_F32 || type == DF_GGUF_F64) {
        const double real = type == DF_GGUF_F32 ? value.single : value.wide;
        return isfinite(real) ? json_real(real) : json_null();
    }
    /* The odd types are signed. */
    const uint64_t sign = (type % 2) << (8 * value_sizes[type] - 1);
    return json_integer((json_int_t)((value.bits ^ sign) - sign));
}

/* Of a value that skip_values has passed. NULL without memory. */
static json_t *numbers_at(reader *r, uint64_t type, const uint8_t *value)
{
    if (type != DF_GGUF_ARRAY)
        return number_at(type, value);
    uint32_t inner = 0;
    uint64_t count = 0;
    memcpy(&inner, value, sizeof inner);
    memcpy(&count, value + sizeof inner, sizeof count);
    if (!value_sizes[inner] || count > MAX_LISTED || r->listed > MAX_NUMBERS)
        return json_null();
    r->listed += (int64_t)count;
    json_t *list = json_array();
    value += sizeof inner + sizeof count;
    for (uint64_t i = 0; i < count; i++)
        if (json_array_append_new(list, number_at(inner, value + i * value_sizes[inner]))) {
            json_decref(list);
            return NULL;
        }
    return list;
}

static df_status read_value(reader *r, const char *key)
{
    uint64_t type = 0;
    DF_TRY(take_number(r, 4, &type));
    const int64_t start = r->at;
    const uint8_t *value = r->file->mapping.data + start;
    DF_TRY(skip_values(r, type, 1, 0));
    uint32_t word = 0;
    memcpy(&word, value, (size_t)df_min(sizeof word, r->at - start));
    if (strcmp(key, "general.alignment") == 0) {
        r->alignment = word;
        if (type != DF_GGUF_U32 || word == 0 || word > MAX_ALIGNMENT)
            return df_bad_input(r->err, "it must be a u32 from 1 to 2^20");
    } else if (df_starts_with(key, DF_GGUF_SHAPE_KEY)) {
        if (type != DF_GGUF_ARRAY || (word != DF_GGUF_I32 && word != DF_GGUF_U32))
            return df_bad_input(r->err, "it must be an array of i32");
        if (json_object_set_new(r->shapes, key + strlen(DF_GGUF_SHAPE_KEY),
                                json_integer(start + 4)))
            return df_out_of_memory(r->err);
    } else if (type == DF_GGUF_STRING) { /* one that is not UTF-8 is no use, and is left out */
        json_object_set_new(r->file->metadata, key,
                            json_stringn((const char *)value + 8, (size_t)(r->at - start - 8)));
    } else if (json_object_set_new(r->file->numbers, key, numbers_at(r, type, value))) {
        return df_out_of_memory(r->err);
    }
    return DF_OK;
}

/* The stored shape has its fastest axis first, in 64 bits; the true one has it last, in 32. */
static df_status read_shape(reader *r, bool stored, df_shape *out)
{
    uint64_t rank = 0, extent = 0;
    DF_TRY(take_number(r, stored ? 4 : 8, &rank));
    if (rank > DF_MAX_STORED_RANK)
        return df_bad_input(r->err, "it has %" PRIu64 " axes, but the limit is %d", rank,
                            DF_MAX_STORED_RANK);
    out->rank = (int)rank;
    for (int i = 0; i < out->rank; i++) {
        DF_TRY(take_number(r, stored ? 8 : 4, &extent));
        out->dims[stored ? out->rank - 1 - i : i] = (int64_t)extent;
    }
    if (df_shape_count(out) < 0)
        return df_bad_input(r->err, "its shape %s is too large", df_shape_text(out).text);
    return DF_OK;
}

static df_status set_type(reader *r, uint64_t number, df_stored *t)
{
    const df_gguf_type *type = types;
    while (type < types + DF_COUNT(types) && type->number != number)
        type++;
    if (type == types + DF_COUNT(types))
        return df_bad_input(r->err,
                            "its GGUF type %" PRIu64 " is not supported; use a file of Q8_0, Q4_0, "
                            "Q4_1, Q5_0, Q5_1 or Q2_K to Q6_K",
                            number);
    t->array = (df_array){NULL, type->dtype, df_shape_count(&t->shape)};
    t->blocks = type->format;
    if (type->dtype != DF_BLOCKS)
        return DF_OK;
    const int64_t values = df_gguf_block_values((int)t->blocks);
    if (df_shape_last(&t->shape) % values != 0)
        return df_bad_input(r->err, "its rows are not whole %s blocks of %" PRId64, type->name,
                            values);
    t->array.count = t->array.count / values * df_gguf_block_bytes((int)t->blocks);
    return DF_OK;
}

static df_status read_tensor(reader *r, df_stored *t, uint64_t *offset)
{
    uint64_t type = 0;
    if (json_object_get(r->names, t->name))
        return df_bad_input(r->err, "the header lists it twice");
    if (json_object_set(r->names, t->name, json_null()))
        return df_out_of_memory(r->err);
    DF_TRY(read_shape(r, true, &t->shape));
    DF_TRY(take_number(r, 4, &type));
    DF_TRY(take_number(r, 8, offset));
    DF_TRY(set_type(r, type, t));

    reader reshaped = *r;
    const df_shape stored = t->shape;
    reshaped.at = json_integer_value(json_object_get(r->shapes, t->name));
    if (reshaped.at)
        DF_TRY(read_shape(&reshaped, false, &t->shape));
    if (df_shape_count(&t->shape) != df_shape_count(&stored))
        return df_bad_input(r->err, "it is stored as %s, which cannot hold its orig_shape %s",
                            df_shape_text(&stored).text, df_shape_text(&t->shape).text);
    return DF_OK;
}

static df_status read_tensors(reader *r, int64_t count)
{
    df_tensor_file *f = r->file;
    char name[MAX_NAME_BYTES + 1];
    uint64_t *offsets = df_arena_new(r->arena, uint64_t, count);
    f->tensors = df_arena_new(r->arena, df_stored, count);
    if (!offsets || !f->tensors)
        return df_out_of_memory(r->err);
    for (int64_t i = 0; i < count; i++) {
        DF_TRY(take_name(r, name));
        f->tensors[i].name = df_arena_printf(r->arena, "%s", name);
        if (!f->tensors[i].name)
            return df_out_of_memory(r->err);
        DF_TRY_IN(read_tensor(r, &f->tensors[i], &offsets[i]), r->err, "tensor %s", name);
    }
    f->header_bytes = r->at;
    const int64_t start = df_min(df_round_up(r->at, r->alignment), f->mapping.size);
    const uint64_t room = (uint64_t)(f->mapping.size - start);
    for (; f->count < count; f->count++) {
        df_stored *t = &f->tensors[f->count];
        if (offsets[f->count] > room || (uint64_t)df_stored_bytes(t) > room - offsets[f->count])
            return df_bad_input(
                r->err,
                "tensor %s: it ends past the end of the file, which is truncated: " DF_REDOWNLOAD,
                t->name);
        t->array.data = f->mapping.data + start + offsets[f->count];
    }
    DF_TRY(df_tensor_file_check_extents(f, f->mapping.data + start, r->err));
    const int64_t end = f->mapping.size - f->trailing_bytes;
    f->trailing_bytes = df_max(f->mapping.size - df_round_up(end, r->alignment), 0);
    return DF_OK;
}

static df_status read_header(reader *r)
{
    uint64_t version = 0, tensors = 0, keys = 0;
    char key[MAX_NAME_BYTES + 1];
    DF_TRY(take_number(r, 4, &version));
    if (version != 2 && version != 3)
        return df_bad_input(r->err,
                            "is GGUF version %" PRIu64 ", but only little-endian versions 2 and 3 "
                            "are supported",
                            version);
    DF_TRY(take_number(r, 8, &tensors));
    DF_TRY(take_number(r, 8, &keys));
    if (tensors > DF_MAX_TENSORS || keys > MAX_KEYS)
        return df_bad_input(r->err,
                            "it lists %" PRIu64 " tensors and %" PRIu64
                            " keys, but the limits are %d and %" PRId64,
                            tensors, keys, DF_MAX_TENSORS, MAX_KEYS);
    for (uint64_t i = 0; i < keys; i++) {
        DF_TRY(take_name(r, key));
        DF_TRY_IN(read_value(r, key), r->err, "key %s", key);
    }
    return read_tensors(r, (int64_t)tensors);
}

df_status df_gguf_read(df_arena *arena, df_tensor_file *file, df_error *err)
{
    reader r = {file, arena, err, 4, DF_GGUF_ALIGNMENT, json_object(), json_object()};
    file->is_gguf = true;
    file->metadata = json_object();
    file->numbers = json_object();
    const df_status status = r.shapes && r.names && file->metadata && file->numbers
                                 ? read_header(&r)
                                 : df_out_of_memory(err);
    json_decref(r.shapes);
    json_decref(r.names);
    return status;
}
