#include "formats/writer.h"

#include <stdlib.h>
#include <string.h>

#include "formats/gguf_header.h"

#define PIECE_BYTES (256 * DF_KIB)

struct df_writer_entry {
    df_stored tensor;
    int64_t count, element_size;
    const void *data;
    df_fill_fn *fill;
    void *context;
};

static json_t *header_of(df_writer *writer)
{
    if (!writer->header)
        writer->header = json_object();
    return writer->header;
}

void df_writer_metadata(df_writer *writer, const char *key, const char *value)
{
    json_t *header = header_of(writer);
    if (!json_object_get(header, "__metadata__"))
        json_object_set_new(header, "__metadata__", json_object());
    json_t *metadata = json_object_get(header, "__metadata__");
    writer->failed |= json_object_set_new(metadata, key, df_json_text(value)) != 0;
}

static void add_entry(df_writer *writer, const char *name, df_dtype dtype, df_shape shape,
                      struct df_writer_entry entry)
{
    const int blocks = (int)entry.tensor.blocks;
    entry.count = df_shape_count(&shape);
    if (dtype == DF_BLOCKS)
        entry.count = entry.count / df_gguf_block_values(blocks) * df_gguf_block_bytes(blocks);
    entry.tensor = (df_stored){df_arena_printf(&writer->arena, "%s", name),
                               shape,
                               {NULL, dtype, entry.count},
                               entry.tensor.blocks};
    writer->failed |= !entry.tensor.name;
    entry.element_size = df_dtype_size(dtype);
    json_t *dims = json_array();
    for (int i = 0; i < shape.rank; i++)
        writer->failed |= json_array_append_new(dims, json_integer(shape.dims[i])) != 0;
    const json_int_t begin = writer->data_bytes;
    writer->data_bytes += entry.count * entry.element_size;
    json_t *json = json_pack("{s:s, s:o, s:[I,I]}", "dtype", df_dtype_name(dtype), "shape", dims,
                             "data_offsets", begin, (json_int_t)writer->data_bytes);
    writer->failed |= json_object_set_new(header_of(writer), name, json) != 0;

    void *entries = df_grow(writer->entries, writer->count, &writer->capacity, sizeof entry);
    writer->failed |= !entries;
    if (entries) {
        writer->entries = entries;
        writer->entries[writer->count++] = entry;
    }
}

void df_writer_add(df_writer *writer, const char *name, df_dtype dtype, df_shape shape,
                   const void *data)
{
    add_entry(writer, name, dtype, shape, (struct df_writer_entry){.data = data});
}

static struct df_writer_entry filled(df_writer *writer, df_fill_fn *fill, const void *context,
                                     size_t size)
{
    void *copy = df_arena_alloc(&writer->arena, 1, size);
    writer->failed |= !copy;
    return (struct df_writer_entry){.fill = fill,
                                    .context = copy ? memcpy(copy, context, size) : NULL};
}

void df_writer_add_filled(df_writer *writer, const char *name, df_dtype dtype, df_shape shape,
                          df_fill_fn *fill, const void *context, size_t context_size)
{
    add_entry(writer, name, dtype, shape, filled(writer, fill, context, context_size));
}

void df_writer_add_blocks(df_writer *writer, const char *name, df_format_id format, df_shape shape,
                          df_fill_fn *fill, const void *context, size_t context_size)
{
    struct df_writer_entry entry = filled(writer, fill, context, context_size);
    entry.tensor.blocks = format;
    writer->is_gguf = true;
    add_entry(writer, name, DF_BLOCKS, shape, entry);
}

void df_writer_add_text(df_writer *writer, const char *name, const char *text)
{
    const char *copy = df_arena_printf(&writer->arena, "%s", text);
    writer->failed |= !copy;
    df_writer_add(writer, name, DF_U8, DF_SHAPE((int64_t)strlen(text)), copy);
}

static df_status write_json(const char *json, df_output *output, df_error *err)
{
    const int64_t length = (int64_t)strlen(json), padded = df_round_up(length, 8);
    DF_TRY(df_output_write(output, &padded, sizeof padded, err));
    DF_TRY(df_output_write(output, json, length, err));
    return df_output_write(output, "       ", padded - length, err);
}

static df_status write_gguf_header(df_writer *writer, df_output *output, df_error *err)
{
    df_stored *tensors = df_arena_new(&writer->arena, df_stored, writer->count);
    if (!tensors)
        return df_out_of_memory(err);
    for (int i = 0; i < writer->count; i++)
        tensors[i] = writer->entries[i].tensor;
    df_buffer header;
    DF_TRY(df_gguf_make_header(tensors, writer->count,
                               json_object_get(writer->header, "__metadata__"), &header, err));
    const df_status status = df_output_write(output, header.data, (int64_t)header.size, err);
    df_buffer_free(&header);
    return status;
}

df_status df_writer_write_header(df_writer *writer, df_output *output, df_error *err)
{
    if (writer->is_gguf && !writer->failed)
        return write_gguf_header(writer, output, err);
    char *json = writer->failed ? NULL : json_dumps(header_of(writer), JSON_COMPACT);
    const df_status status = json ? write_json(json, output, err) : df_out_of_memory(err);
    free(json);
    return status;
}

static df_status write_data(const df_writer *writer, int tensors, void *piece, df_output *output,
                            const df_observer *observer, df_error *err)
{
    int64_t written = 0;
    for (int i = 0; i < tensors; i++) {
        const struct df_writer_entry *entry = &writer->entries[i];
        const int64_t step = PIECE_BYTES / entry->element_size;
        for (int64_t first = 0; first < entry->count; first += step) {
            const int64_t count = df_min(step, entry->count - first);
            const void *source = piece;
            if (entry->fill)
                entry->fill(entry->context, first, count, piece);
            else
                source = (const char *)entry->data + first * entry->element_size;
            DF_TRY(df_output_write(output, source, count * entry->element_size, err));
            df_mapping_pass(source, count * entry->element_size);
            written += count * entry->element_size;
            const double fraction = (double)written / (double)writer->data_bytes;
            DF_TRY(df_report_progress(observer, (df_progress){"writing", 0, 0, fraction}, err));
        }
        static const char zeros[DF_GGUF_ALIGNMENT];
        if (writer->is_gguf)
            DF_TRY(df_output_write(
                output, zeros, -df_stored_bytes(&entry->tensor) & (DF_GGUF_ALIGNMENT - 1), err));
    }
    return DF_OK;
}

static df_status write_start(df_writer *writer, int tensors, df_output *output,
                             const df_observer *observer, df_error *err)
{
    DF_TRY(df_writer_write_header(writer, output, err));
    void *piece = malloc(PIECE_BYTES);
    const df_status status =
        piece ? write_data(writer, tensors, piece, output, observer, err) : df_out_of_memory(err);
    free(piece);
    return status;
}

df_status df_writer_save(df_writer *writer, df_output *output, const df_observer *observer,
                         df_error *err)
{
    DF_TRY(write_start(writer, writer->count, output, observer, err));
    return df_output_commit(output, err);
}

df_status df_writer_begin(df_writer *writer, df_output *output, df_error *err)
{
    return write_start(writer, writer->count - 1, output, NULL, err);
}

df_status df_writer_save_as(df_writer *writer, const char *path, const df_observer *observer,
                            df_error *err)
{
    df_output output = {0};
    DF_TRY(df_output_open(path, &output, err));
    const df_status status = df_writer_save(writer, &output, observer, err);
    df_output_close(&output);
    return status;
}

void df_writer_free(df_writer *writer)
{
    json_decref(writer->header);
    free(writer->entries);
    df_arena_free(&writer->arena);
    *writer = (df_writer){0};
}
