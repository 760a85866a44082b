#include "base/buffer.h"

#include <stdlib.h>
#include <string.h>

df_status df_buffer_open(df_buffer *buffer, df_error *err)
{
    *buffer = (df_buffer){0};
    buffer->stream = open_memstream(&buffer->data, &buffer->size);
    return buffer->stream ? DF_OK : df_out_of_memory(err);
}

df_status df_buffer_finish(df_buffer *buffer, df_status status, df_error *err)
{
    const bool failed = ferror(buffer->stream);
    if ((fclose(buffer->stream) != 0 || failed) && status == DF_OK)
        status = df_out_of_memory(err);
    buffer->stream = NULL;
    if (status != DF_OK)
        df_buffer_free(buffer);
    return status;
}

df_status df_buffer_read(const char *path, df_buffer *out, df_error *err)
{
    df_mapping file = {0};
    DF_TRY(df_mapping_open(path, &file, err));
    *out = (df_buffer){calloc((size_t)file.size + 1, 1), (size_t)file.size, NULL};
    if (out->data && file.data)
        memcpy(out->data, file.data, out->size);
    const bool spoiled = df_mapping_is_spoiled(&file);
    df_mapping_close(&file);
    if (!out->data || !spoiled)
        return out->data ? DF_OK : df_out_of_memory(err);
    df_buffer_free(out);
    return df_failed(err, "%s changed while it was read", path);
}

df_status df_buffer_as_file(const df_buffer *buffer, df_output *out, df_error *err)
{
    DF_TRY(df_output_open_in_memory(out, err));
    df_status status = df_output_write(out, buffer->data, (int64_t)buffer->size, err);
    if (status == DF_OK)
        status = df_output_commit(out, err);
    if (status == DF_OK)
        rewind(out->file);
    else
        df_output_close(out);
    return status;
}

df_status df_buffer_save(const df_buffer *buffer, const char *path, df_error *err)
{
    df_output file = {0};
    df_status status = df_output_open(path, &file, err);
    if (status == DF_OK)
        status = df_output_write(&file, buffer->data, (int64_t)buffer->size, err);
    if (status == DF_OK)
        status = df_output_commit(&file, err);
    df_output_close(&file);
    return status;
}

void df_buffer_free(df_buffer *buffer)
{
    free(buffer->data);
    *buffer = (df_buffer){0};
}
