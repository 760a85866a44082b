#include "formats/tensor_file.h"

#include <stdlib.h>
#include <string.h>

#include "formats/gguf.h"
#include "formats/safetensors.h"

const char *df_stored_type(const df_stored *tensor)
{
    return tensor->array.dtype == DF_BLOCKS ? df_gguf_type_of(DF_BLOCKS, tensor->blocks)->name
                                            : df_dtype_name(tensor->array.dtype);
}

df_text df_stored_text(const df_stored *tensor)
{
    return df_format("%s %s", df_stored_type(tensor), df_shape_text(&tensor->shape).text);
}

static int by_position(const void *a, const void *b)
{
    const char *x = ((const df_stored *)a)->array.data, *y = ((const df_stored *)b)->array.data;
    return (x > y) - (x < y);
}

/* Overlapping tensors come only from a damaged header, and would load as plausible numbers. */
df_status df_tensor_file_check_extents(df_tensor_file *file, const uint8_t *data, df_error *err)
{
    qsort(file->tensors, (size_t)file->count, sizeof *file->tensors, by_position);
    const uint8_t *end = data;
    const char *previous = "";
    for (const df_stored *t = file->tensors; t < file->tensors + file->count; t++) {
        if (t->array.count == 0)
            continue;
        if ((const uint8_t *)t->array.data < end)
            return df_bad_input(err, "tensors %s and %s overlap: the header is damaged", previous,
                                t->name);
        end = (const uint8_t *)t->array.data + df_stored_bytes(t);
        previous = t->name;
    }
    file->trailing_bytes = file->mapping.data + file->mapping.size - end;
    return DF_OK;
}

/* These downloaders give a file its full size first, and keep their progress beside it. */
static df_status check_finished(const char *path, df_error *err)
{
    static const char *const controls[][2] = {
        {".aria2", "aria2"}, {".st", "axel"}, {".lftp-pget-status", "lftp"}};
    char real[PATH_MAX], control[PATH_MAX + 32];
    const char *const names[] = {path, df_path_resolve(path, real) ? real : path};
    for (size_t i = 0; i < DF_COUNT(controls); i++)
        for (size_t n = 0; n < DF_COUNT(names); n++) {
            snprintf(control, sizeof control, "%s%s", names[n], controls[i][0]);
            if (df_path_exists(control))
                return df_bad_input(err, "%s: %s has not finished downloading it, as %s shows",
                                    path, controls[i][1], control);
        }
    return DF_OK;
}

/* Resuming from a server that starts again leaves a part of the file, and then all of it. */
static bool starts_twice(const df_tensor_file *file)
{
    enum { COMPARED_BYTES = 64 };
    const df_mapping *m = &file->mapping;
    return file->trailing_bytes > 0 && m->size - file->trailing_bytes >= COMPARED_BYTES &&
           memcmp(m->data, m->data + file->trailing_bytes, COMPARED_BYTES) == 0;
}

df_status df_tensor_file_open(const char *path, df_arena *arena, df_tensor_file *out, df_error *err)
{
    *out = (df_tensor_file){.path = df_arena_printf(arena, "%s", path)};
    if (!out->path)
        return df_out_of_memory(err);
    DF_TRY(df_mapping_open(path, &out->mapping, err));
    DF_TRY(check_finished(path, err));
    DF_TRY_IN(df_is_gguf(&out->mapping) ? df_gguf_read(arena, out, err)
                                        : df_safetensors_read(arena, out, err),
              err, "%s", path);
    return starts_twice(out)
               ? df_bad_input(err, "%s: it starts again in its middle; " DF_REDOWNLOAD, path)
               : DF_OK;
}

void df_tensor_file_close(df_tensor_file *file)
{
    json_decref(file->metadata);
    json_decref(file->numbers);
    df_mapping_close(&file->mapping);
    *file = (df_tensor_file){0};
}
