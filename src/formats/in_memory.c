#include "formats/in_memory.h"

df_status df_checkpoint_in_memory(df_writer *writer, const char *name, df_checkpoint *out,
                                  df_error *err)
{
    df_output file = {0};
    *out = (df_checkpoint){0};
    df_status status = df_output_open_in_memory(&file, err);
    if (status == DF_OK)
        status = df_writer_save(writer, &file, NULL, err);
    if (status == DF_OK)
        status = df_checkpoint_open(file.path, NULL, out, err);
    df_output_close(&file);
    out->path = name;
    return status;
}
