/* Tensors from a caller's memory as a checkpoint, so that they pass the checks that a file's do. */
#ifndef DF_FORMATS_IN_MEMORY_H
#define DF_FORMATS_IN_MEMORY_H

#include "formats/checkpoint.h"
#include "formats/writer.h"

/* Copies the writer's tensors. `name` stands for the path in messages, and must outlive `out`.
 * Close that after a failure too. */
df_status df_checkpoint_in_memory(df_writer *writer, const char *name, df_checkpoint *out,
                                  df_error *err);

#endif
